"""Graph in, program out."""
