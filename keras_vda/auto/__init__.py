"""What `--method auto` concludes from features. Only `pipeline.py` trains or reads images."""
