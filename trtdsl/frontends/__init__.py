"""Another tool's model in, Network out."""
