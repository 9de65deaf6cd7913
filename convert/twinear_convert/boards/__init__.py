"""Packages a model and its runtime for a board."""
