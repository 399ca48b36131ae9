"""How long a model takes on this machine."""

import statistics
import time
from collections.abc import Callable

import numpy as np

from keras_vda.common import Array


def one_by_one(predict: Callable[[Array], Array], pixels: Array) -> tuple[Array, float]:
    """The outputs, and the milliseconds an image. Their median leaves out the warm-up."""
    outputs, seconds = [], []
    for image in pixels:
        started = time.perf_counter()
        outputs.append(predict(image[None]))
        seconds.append(time.perf_counter() - started)
    return np.concatenate(outputs), round(1000 * statistics.median_low(seconds), 2)
