"""The commands: printing and exit statuses. Their flags are in `keras_vda_launcher`."""
