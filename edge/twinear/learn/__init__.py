"""Labelled audio, as people store it."""
