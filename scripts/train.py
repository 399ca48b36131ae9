"""`python scripts/train.py` is `keras-vda train`."""

from keras_vda_launcher import train

if __name__ == "__main__":
    train()
