"""What `--method auto` concludes from features and predictions. `runs/auto.py` trains for it."""
