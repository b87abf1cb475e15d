"""Giving an engine's recurring shapes plans of their own, and picking a program for each call."""
