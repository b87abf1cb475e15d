"""Predicting as the plans of nnU-Net v2 say."""
