"""The checks that `check_gpu.py` runs, each in a process of its own."""
