"""`AutoClassifier` and its parts: arrays in, arrays out, and no Keras."""
