"""Makes NumPy arrays of what other libraries hold: tensors, data frames, sparse matrices, lists."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import keras
import numpy as np

from keras_vda.common import Array
from keras_vda.errors import InputError


def to_array(value: Any) -> Array:
    """Rows of different shapes, or of mixed content, give an array of objects."""
    if hasattr(value, "toarray"):  # SciPy's
        return value.toarray()
    if hasattr(value, "dense_shape"):  # TensorFlow's sparse tensor
        import tensorflow as tf

        value = tf.sparse.to_dense(tf.sparse.reorder(value))
    elif hasattr(value, "row_splits"):  # and its ragged one
        value = value.to_list()
    elif hasattr(value, "detach"):  # torch's, on any backend
        value = value.detach().cpu().to_dense()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    try:
        array = keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else value
        array = np.asarray(array)
    except ValueError:
        return np.fromiter(value, object)
    if array.dtype == object:  # as from a data frame with several dtypes
        with suppress(ValueError):
            if (typed := np.array(array.tolist())).dtype.kind in "biufU":
                return typed
    return array


def map_inputs(function: Any, inputs: Any) -> Any:
    """As `keras.tree.map_structure`, but a list of plain values is one input."""
    if isinstance(inputs, Mapping):
        return {key: map_inputs(function, value) for key, value in inputs.items()}
    if isinstance(inputs, tuple | list) and inputs and _holds_arrays(inputs):
        return tuple(map_inputs(function, each) for each in inputs)
    return function(inputs)


def _holds_arrays(items: Any) -> bool:
    if isinstance(items, list | tuple):
        return any(map(_holds_arrays, items[:1])) or isinstance(items, tuple)
    return isinstance(items, Mapping) or hasattr(items, "shape")


def stacked_if_samples(inputs: Any, labels: Any = None) -> Any:
    """A list of arrays holds a model's several inputs, as in Keras, or else one's samples."""
    if not isinstance(inputs, list):
        return inputs
    shapes = [tuple(getattr(each, "shape", ())) for each in inputs]
    lengths = {shape[:1] for shape in shapes}
    if labels is not None:
        lengths.add((len(labels),))
    is_several = len(lengths) == 1 and () not in lengths
    if is_several and all(len(shape) == 1 for shape in shapes):
        is_several = labels is not None and len(labels) != len(inputs)
    return tuple(inputs) if is_several else to_array(inputs)


def is_text(array: Array) -> bool:
    return array.dtype.kind in "USO" and isinstance(array.flat[0], str | bytes)


def check_content(array: Array) -> None:
    if is_text(array) or not (array.dtype.kind in "OMmc" or array.dtype.names):
        return
    if array.dtype == object and np.ndim(array.flat[0]):
        raise InputError(
            "The samples differ in shape. Resize images to one size, and pad sequences to one "
            "length, as with keras.utils.pad_sequences."
        )
    raise InputError(
        f"Inputs must be real numbers or text; got {array[0]!r:.80}. Fill in missing values, and "
        "encode dates and categories as numbers."
    )
