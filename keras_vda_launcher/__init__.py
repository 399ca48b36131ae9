"""What works without Keras: the settings, and the command line's front door.

Importing `keras_vda` imports Keras, which takes seconds and fixes the backend. So flags are parsed
here, beside the package, and `keras_vda.cli` is imported only once they are known to be good.
"""

from keras_vda_launcher.commands import main, search, train

__all__ = ["main", "search", "train"]
