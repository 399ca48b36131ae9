"""The shifts and class mixes on which `auto_accuracy.py` measures `--method auto`."""
