"""Beliefs to timed events, with their levels and thresholds."""
