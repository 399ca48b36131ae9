"""The parts of compare_with_torch.py."""
