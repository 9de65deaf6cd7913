"""Scores a model, a run or a recipe, and reports on it."""
