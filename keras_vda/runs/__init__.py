"""Recipes, stages, the run directory, resuming and export."""
