"""Engines in the forms that other programs serve them in."""
