"""Names that every part of the package shares. They need no Keras."""

from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

Tensor: TypeAlias = Any  # a tensor of the current backend, or a nest of them
Array: TypeAlias = npt.NDArray[Any]
Config: TypeAlias = dict[str, Any]
T = TypeVar("T")

UNLABELLED = -1
MAX_ROWS = 10_000  # of each domain; bounds the time and memory of `auto` and of every score


def evenly_spaced(count: int, limit: int) -> Array:
    """The indices of all of `count` rows, or of `limit` rows from all over."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(int)


def sample_with(kept: Array, count: int, limit: int = MAX_ROWS) -> Array:
    """The rows `kept` among `count`, and others from all over, to make up `limit`."""
    others = np.delete(np.arange(count), kept)
    wanted = max(limit - len(kept), limit // 2)
    return np.union1d(kept, others[evenly_spaced(len(others), wanted)]).astype(int)
