"""Domains, benchmarks, paired batches, image views and the feature cache."""
