"""Samples to frames and windows of features."""
