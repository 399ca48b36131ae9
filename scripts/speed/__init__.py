"""The contenders of `benchmark.py`, and the work that they are given."""
