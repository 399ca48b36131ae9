"""All that differs between TensorFlow, JAX and torch. The rest of the package asks `backend`."""

import importlib

import keras

from keras_vda.backends.base import Backend

backend: Backend = importlib.import_module(f"{__name__}.{keras.backend.backend()}").BACKEND
