"""The papers' benchmarks, and the demo's digits."""
