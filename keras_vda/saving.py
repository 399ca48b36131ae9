"""Registers our classes with Keras."""

import keras

from keras_vda.common import T


def serializable(definition: T) -> T:
    """Let `keras.saving.load_model` find a class or function once `keras_vda` is imported."""
    return keras.saving.register_keras_serializable("keras_vda")(definition)
