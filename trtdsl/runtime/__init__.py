"""Program in, results out. Nothing here builds."""
