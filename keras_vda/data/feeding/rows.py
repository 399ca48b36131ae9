"""The rows of one domain, from arrays, files or another library's data set."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import keras
import numpy as np

from keras_vda.common import Array
from keras_vda.data.feeding.arrays import map_inputs, to_array
from keras_vda.data.images.reading import ImagePath
from keras_vda.data.images.views import UNAUGMENTED, PixelReader
from keras_vda.errors import InputError

KEPT_IMAGES_BYTES = 2**30  # for each domain: 4,096 images for crops of 224 px
TF_ENDLESS = -1  # tf.data.INFINITE_CARDINALITY

Row = tuple[Any, Any]  # inputs, and a label or None
Seed = tuple[int, ...]
Labelling = Callable[[Any], Any]


class Weighted(NamedTuple):
    """Takes the place of the label in rows that have sample weights."""

    labels: Array
    weights: Array


def without_weight(label: Any) -> Any:
    return label.labels if isinstance(label, Weighted) else label


@runtime_checkable
class Table(Protocol):
    """Rows that can be read in any order."""

    labels: Array | None  # if known without reading the rows

    def __len__(self) -> int: ...

    def take(self, indices: Array, seed: Seed) -> Row:
        """The rows, stacked. `seed` drives any augmentation."""


class ArrayTable:
    def __init__(self, inputs: Any, labels: Any = None) -> None:
        labels, weights = labels if isinstance(labels, Weighted) else (labels, None)
        # A sparse matrix becomes dense only batch by batch.
        self.inputs = map_inputs(
            lambda x: x.tocsr() if hasattr(x, "tocsr") else to_array(x), inputs
        )
        self.labels = None if labels is None else to_array(labels)
        self.weights = None if weights is None else to_array(weights)
        parts = keras.tree.flatten([self.inputs, self.labels, self.weights])
        arrays = [part for part in parts if part is not None]
        if any(array.ndim == 0 for array in arrays):
            raise InputError(f"Expected arrays with a row for each sample; got {inputs!r:.80}.")
        lengths = [array.shape[0] for array in arrays]
        if len(set(lengths)) != 1:
            raise InputError(f"A domain's inputs and labels differ in length: {lengths}.")
        self._length = lengths[0]
        if self.weights is not None:
            if self.weights.size != self._length or self.weights.dtype.kind not in "biuf":
                raise InputError(
                    "The third part of (x, y, weights) must hold one number for each sample. Give "
                    "several inputs as ([x1, x2], y)."
                )
            self.weights = self.weights.ravel()

    def __len__(self) -> int:
        return self._length

    def take(self, indices: Array, seed: Seed) -> Row:
        inputs = keras.tree.map_structure(lambda array: _dense(array[indices]), self.inputs)
        if self.labels is None or self.weights is None:
            return inputs, None if self.labels is None else self.labels[indices]
        return inputs, Weighted(self.labels[indices], self.weights[indices])

    def subset(self, indices: Array) -> "ArrayTable":
        return ArrayTable(*self.take(indices, (0,)))


class FileTable:
    def __init__(
        self, paths: Sequence[ImagePath], labels: Array | None, size: int, view: str
    ) -> None:
        self.paths, self.labels, self.size, self.view = paths, labels, size, view
        self._reader = PixelReader(size, view, KEPT_IMAGES_BYTES)

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, indices: Array, seed: Seed) -> Row:
        pixels, labels = self.take_bytes(indices, seed)
        return pixels.astype("float32"), labels

    def take_bytes(self, indices: Array, seed: Seed, first_row: int = 0) -> Row:
        pixels = self._reader.read([self.paths[i] for i in indices], seed, first_row)
        return pixels, None if self.labels is None else self.labels[indices]

    def subset(self, indices: Array) -> "FileTable":
        labels = None if self.labels is None else self.labels[indices]
        return FileTable([self.paths[i] for i in indices], labels, self.size, self.view)

    def unaugmented(self) -> "FileTable":
        return FileTable(self.paths, self.labels, self.size, UNAUGMENTED.get(self.view, self.view))

    @staticmethod
    def joined(tables: Sequence["FileTable"]) -> "FileTable":
        labels = [table.labels for table in tables if table.labels is not None]
        paths = [path for table in tables for path in table.paths]
        return FileTable(
            paths, np.concatenate(labels) if labels else None, tables[0].size, tables[0].view
        )


class ItemTable:
    """A map-style data set, such as torch's, whose items are `x` or `(x, y)`.

    Args:
        label: As in `Stream`.
    """

    labels: Array | None = None

    def __init__(self, dataset: Any, label: Labelling = without_weight) -> None:
        self.dataset, self.label = dataset, label

    def __len__(self) -> int:
        return len(self.dataset)

    def take(self, indices: Array, seed: Seed) -> Row:
        rows = (_weighted_row(self.dataset[int(i)]) for i in indices)
        return stack([(inputs, self.label(label)) for inputs, label in rows])


class Stream:
    """Rows that come only in their own order: `tf.data`, `PyDataset`s and torch's iterables.

    Args:
        data: The data set, batched or not.
        sample_rank: The rank of one unbatched input. Without it, the labels tell.
        label: Makes a row's label from the data set's own, which may be `Weighted` or None.
    """

    labels = None

    def __init__(
        self, data: Any, sample_rank: int | None = None, label: Labelling = without_weight
    ) -> None:
        self.data, self.label = data, label
        self.first = next(iter(self._elements()), None)
        if self.first is None:
            raise InputError(f"This {type(data).__name__} yields nothing.")
        self.batched = _is_batch(as_row(self.first), sample_rank)

    def __iter__(self) -> Iterator[Row]:
        for element in self._elements():
            yield from self.rows_of(element)

    def rows_of(self, element: Any) -> list[Row]:
        row = _weighted_row(element, self.batched)
        return [(x, self.label(y)) for x, y in (unstack(row) if self.batched else [row])]

    def skip_pass(self) -> None:
        """Let a data set that reshuffles itself do so, as if it had been read."""
        if isinstance(self.data, keras.utils.PyDataset):
            self.data.on_epoch_begin()
            self.data.on_epoch_end()
        else:
            next(iter(self.data))

    @property
    def is_endless(self) -> bool:
        if isinstance(self.data, keras.utils.PyDataset):
            return self.data.num_batches is None
        return hasattr(self.data, "cardinality") and int(self.data.cardinality()) == TF_ENDLESS

    def count(self) -> int | None:
        """The number of rows, or None if there is no end. May take a pass over the data."""
        if self.is_endless:
            return None
        if isinstance(self.data, keras.utils.PyDataset):
            batches = self.data.num_batches
            return (batches - 1) * length(as_row(self.data[0])) + length(
                as_row(self.data[batches - 1])
            )
        if hasattr(self.data, "cardinality"):
            elements = int(self.data.cardinality())
            if elements >= 0 and not self.batched:
                return elements
        return sum(1 for _ in self)

    def _elements(self) -> Iterable[Any]:
        if not isinstance(self.data, keras.utils.PyDataset):
            yield from self.data
            return
        batches = self.data.num_batches
        self.data.on_epoch_begin()
        yield from (
            self.data[i] for i in (itertools.count() if batches is None else range(batches))
        )
        self.data.on_epoch_end()


def rows_at(table: Table, indices: Iterable[int]) -> Iterator[Row]:
    """Each is read by itself, so they may differ in shape."""
    for index in indices:
        yield from unstack(table.take(np.array([index]), (0,)))


def as_row(element: Any) -> Row:
    """`x`, `(x,)`, `(x, y)` or `(x, y, weight)` as NumPy inputs and a label or None."""
    inputs, *rest = element if isinstance(element, tuple | list) else (element,)
    return map_inputs(to_array, inputs), to_array(rest[0]) if rest else None


def _weighted_row(element: Any, batched: bool = False) -> Row:
    """As in Keras, a third part is the weight, unless it cannot be: a path, say, or a vector."""
    inputs, label = as_row(element)
    if isinstance(element, tuple | list) and len(element) == 3:
        weight, shape = to_array(element[2]), (length((inputs, label)),) if batched else ()
        if weight.dtype.kind in "biuf" and weight.shape in (shape, (*shape, 1)):
            return inputs, Weighted(label, weight.reshape(shape))
    return inputs, label


def length(batch: Row) -> int:
    return len(keras.tree.flatten(batch[0])[0])


def stack(rows: Sequence[Row]) -> Row:
    return join(rows, np.stack)


def unstack(batch: Row) -> Iterator[Row]:
    for i in range(length(batch)):
        yield keras.tree.map_structure(lambda x, i=i: None if x is None else x[i], batch)


def join(rows: Sequence[Row], how: Callable[[Any], Array]) -> Row:
    """Rows or batches as one. Beside those that have weights, others get a weight of 1."""
    inputs, labels = zip(*rows, strict=True)
    try:
        joined = keras.tree.map_structure(lambda *arrays: how(arrays), *inputs)
        if any(label is None for label in labels):
            return joined, None
        plain = how([without_weight(label) for label in labels])
    except ValueError as error:
        raise InputError(
            f"The samples of one side must have one shape, and so must its labels: {error}. Resize "
            "images to one size, and pad sequences to one length."
        ) from error
    if not any(isinstance(label, Weighted) for label in labels):
        return joined, plain
    rank = int(how is not np.stack)
    weights = [
        y.weights if isinstance(y, Weighted) else np.ones(np.shape(y)[:rank]) for y in labels
    ]
    return joined, Weighted(plain, how(weights))


def _dense(rows: Any) -> Array:
    return rows.toarray() if hasattr(rows, "toarray") else rows


def _is_batch(row: Row, sample_rank: int | None) -> bool:
    inputs, label = keras.tree.flatten(row[0])[0], row[1]
    if sample_rank is not None:
        return bool(inputs.ndim > sample_rank)
    if label is None or label.ndim == 0 or inputs.ndim == 0 or len(label) != len(inputs):
        return False
    # One vector with a one-hot label of the same length is not a batch.
    return bool(label.ndim > 1 or inputs.ndim > 1 or label.sum() != 1)
