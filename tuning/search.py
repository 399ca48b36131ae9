"""`python tuning/search.py` is `keras-vda search`."""

from keras_vda_launcher import search

if __name__ == "__main__":
    search()
