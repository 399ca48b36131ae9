"""The real shifts on which the scripts fit and measure `--method auto`."""
