"""Stores a trained kernel in the order that torch's convolution reads. Its shape and values stay.

Otherwise every pass would transpose the kernel, and then its gradient.
"""

import keras

from keras_vda.common import Tensor


def store_by_filter(kernel: Tensor) -> None:
    """Give a kernel of Keras's shape the memory of a channels-last one of torch's."""
    by_filter = kernel.data.permute(3, 0, 1, 2)
    if not by_filter.is_contiguous():
        kernel.data = by_filter.contiguous().permute(1, 2, 3, 0)


def match_layouts(optimizer: keras.Optimizer, weights: list[keras.Variable]) -> None:
    """An update is slow unless the optimiser's state lies in memory as its weight does."""
    shapes = {w.shape for w in weights if w.ndim == 4 and not w.value.is_contiguous()}
    for variable in optimizer.variables if shapes else ():
        if variable.shape in shapes:
            store_by_filter(variable.value)
