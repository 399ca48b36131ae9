"""Data parallelism on `keras.distribution` (JAX) and `tf.distribute` (TensorFlow)."""
