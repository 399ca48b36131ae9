"""Metrics, plots and the report page. The only package that reads target labels."""
