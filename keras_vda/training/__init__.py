"""Recipes, the plan of stages, the runner that trains them, and checkpoints."""
