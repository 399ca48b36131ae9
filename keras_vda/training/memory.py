"""Keeps a process that trains many models from growing."""

import gc

import keras

from keras_vda.backends import backend


def release_memory() -> None:
    """Each backend holds on to the compiled steps of models that are gone."""
    policy = keras.config.dtype_policy()
    keras.utils.clear_session(free_memory=False)
    keras.config.set_dtype_policy(policy)
    backend.forget_compiled_steps()
    gc.collect()
