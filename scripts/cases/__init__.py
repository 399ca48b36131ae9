"""The real shifts on which `auto_accuracy.py` fits and measures `--method auto`."""
