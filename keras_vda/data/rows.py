"""One side of a pair, as an endless supply of rows from arrays, files or another library's data."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import keras
import numpy as np

from keras_vda.common import Array
from keras_vda.data.views import UNAUGMENTED, PixelReader
from keras_vda.distribution.feeding import WHOLE, Share
from keras_vda.errors import InputError

KEPT_IMAGES_BYTES = 2**30  # for each domain: 4,096 images for crops of 224 px
TF_ENDLESS = -1  # tf.data.INFINITE_CARDINALITY
SHUFFLE_BUFFER = 512  # rows; a stream cannot be shuffled whole

Row = tuple[Any, Any]  # inputs, and a label or None
Seed = tuple[int, ...]


class Table(Protocol):
    """Rows that can be read in any order."""

    labels: Array | None  # if known without reading the rows

    def __len__(self) -> int: ...

    def take(self, indices: Array, seed: Seed) -> Row:
        """The rows, stacked. `seed` drives any augmentation."""


class ArrayTable:
    def __init__(self, inputs: Any, labels: Any = None) -> None:
        self.inputs = keras.tree.map_structure(to_array, inputs)
        self.labels = None if labels is None else to_array(labels)
        arrays = keras.tree.flatten(self.inputs) + ([] if labels is None else [self.labels])
        if any(array.ndim == 0 for array in arrays):
            raise InputError(f"Expected arrays with a row for each sample; got {inputs!r:.80}.")
        lengths = [len(array) for array in arrays]
        if len(set(lengths)) != 1:
            raise InputError(f"A domain's inputs and labels differ in length: {lengths}.")
        self._length = lengths[0]

    def __len__(self) -> int:
        return self._length

    def take(self, indices: Array, seed: Seed) -> Row:
        inputs = keras.tree.map_structure(lambda array: array[indices], self.inputs)
        return inputs, None if self.labels is None else self.labels[indices]

    def subset(self, indices: Array) -> "ArrayTable":
        return ArrayTable(*self.take(indices, (0,)))


class FileTable:
    def __init__(self, paths: Sequence[Path], labels: Array | None, size: int, view: str) -> None:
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
    """A map-style data set, such as torch's, whose items are `x` or `(x, y)`."""

    labels: Array | None = None

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def take(self, indices: Array, seed: Seed) -> Row:
        return stack([as_row(self.dataset[int(i)]) for i in indices])


class Stream:
    """Rows that come only in their own order: `tf.data`, `PyDataset`s and torch's iterables.

    Args:
        data: The data set, batched or not.
        sample_rank: The rank of one unbatched input. Without it, the labels tell.
    """

    labels = None

    def __init__(self, data: Any, sample_rank: int | None = None) -> None:
        self.data = data
        first = next(iter(self._elements()), None)
        if first is None:
            raise InputError(f"This {type(data).__name__} yields nothing.")
        self.batched = _is_batch(as_row(first), sample_rank)

    def __iter__(self) -> Iterator[Row]:
        for element in self._elements():
            row = as_row(element)
            yield from unstack(row) if self.batched else [row]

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


class Side:
    """The pooled domains of one side, each sample drawn once in every pass."""

    def __init__(self, parts: Sequence[Table | Stream], shuffle: bool, seed: Seed) -> None:
        self.parts, self.shuffle, self.seed = parts, shuffle, seed
        self._sizes = [p.count() if isinstance(p, Stream) else len(p) for p in parts]
        if 0 in self._sizes:
            raise InputError("A domain is empty.")
        if None in self._sizes and len(parts) > 1:
            raise InputError("An endless data set cannot be pooled with others: drop its repeat().")
        self._ends = np.cumsum([size or 0 for size in self._sizes])
        self.size = int(self._ends[-1]) or None
        self._order = lru_cache(maxsize=2)(self._new_order)
        self._streams: dict[int, Iterator[Row]] = {}

    def batch(self, step: int, batch_size: int, share: Share = WHOLE) -> Row:
        """The batch of this step. A table always gives the same rows; a stream gives its next."""
        if step == 0 or not self._streams:
            parts = enumerate(self.parts)
            self._streams = {i: self._cycle(p) for i, p in parts if isinstance(p, Stream)}
        own = share.rows(batch_size)
        if self.size is None:
            return stack(list(itertools.islice(self._streams[0], batch_size))[own])
        passes, places = np.divmod(np.arange(step * batch_size, (step + 1) * batch_size), self.size)
        spanned = range(passes[0], passes[-1] + 1)
        indices = np.concatenate([self._order(each)[places[passes == each]] for each in spanned])
        owners = np.searchsorted(self._ends, indices, side="right")
        pieces, before = [], 0
        for owner in np.unique(owners).tolist():
            part, wanted = self.parts[owner], indices[owners == owner]
            kept = slice(max(own.start - before, 0), max(own.stop - before, 0))
            before += len(wanted)
            if isinstance(part, Stream):
                rows = list(itertools.islice(self._streams[owner], len(wanted)))[kept]
                pieces += [stack(rows)] if rows else []
            elif len(wanted[kept]):
                wanted, seed = (
                    wanted[kept] - self._ends[owner] + len(part),
                    (*self.seed, step, owner),
                )
                pieces.append(
                    part.take_bytes(wanted, seed, kept.start)
                    if isinstance(part, FileTable)
                    else part.take(wanted, seed)
                )
        return pieces[0] if len(pieces) == 1 else _join(pieces, np.concatenate)

    def _new_order(self, passes: int) -> Array:
        size = int(self._ends[-1])
        rng = np.random.default_rng([*self.seed, passes])
        return rng.permutation(size) if self.shuffle else np.arange(size)

    def _cycle(self, stream: Stream) -> Iterator[Row]:
        rng = np.random.default_rng(self.seed)
        while True:
            buffer: list[Row] = []
            for row in stream:
                buffer.append(row)
                if not self.shuffle or len(buffer) == SHUFFLE_BUFFER:
                    yield buffer.pop(int(rng.integers(len(buffer))))
            yield from (buffer[i] for i in rng.permutation(len(buffer)))


def evenly_spaced(count: int, limit: int) -> Array:
    """The indices of all of `count` rows, or of `limit` rows from all over."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(int)


def shuffled_rows(table: Table) -> Iterator[Row]:
    for index in np.random.default_rng(0).permutation(len(table)):
        yield from unstack(table.take(np.array([index]), (0,)))


def to_array(value: Any) -> Array:
    if keras.ops.is_tensor(value):
        return keras.ops.convert_to_numpy(value)
    return np.asarray(value)


def as_row(element: Any) -> Row:
    """`x`, `(x,)`, `(x, y)` or `(x, y, weight)` as NumPy inputs and a label or None."""
    inputs, *rest = element if isinstance(element, tuple | list) else (element,)
    return keras.tree.map_structure(to_array, inputs), to_array(rest[0]) if rest else None


def length(batch: Row) -> int:
    return len(keras.tree.flatten(batch[0])[0])


def stack(rows: Sequence[Row]) -> Row:
    return _join(rows, np.stack)


def unstack(batch: Row) -> Iterator[Row]:
    inputs, labels = batch
    for i in range(length(batch)):
        row = keras.tree.map_structure(lambda array, i=i: array[i], inputs)
        yield row, None if labels is None else labels[i]


def _join(rows: Sequence[Row], join: Callable[[Any], Array]) -> Row:
    inputs, labels = zip(*rows, strict=True)
    try:
        joined = keras.tree.map_structure(lambda *arrays: join(arrays), *inputs)
        return joined, None if any(label is None for label in labels) else join(labels)
    except ValueError as error:
        raise InputError(f"The samples of one side must have one shape: {error}") from error


def _is_batch(row: Row, sample_rank: int | None) -> bool:
    inputs, label = keras.tree.flatten(row[0])[0], row[1]
    if sample_rank is not None:
        return bool(inputs.ndim > sample_rank)
    if label is None or label.ndim == 0 or inputs.ndim == 0 or len(label) != len(inputs):
        return False
    # One vector with a one-hot label of the same length is not a batch.
    return bool(label.ndim > 1 or inputs.ndim > 1 or label.sum() != 1)
