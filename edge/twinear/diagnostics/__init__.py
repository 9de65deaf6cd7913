"""Checks that a machine runs a model correctly and fast enough."""
