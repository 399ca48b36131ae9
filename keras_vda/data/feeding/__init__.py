"""Feeding `fit`: any kind of input as paired batches of both domains."""
