"""Pairs batches of a labelled source with batches of an unlabelled target."""

import math
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import keras
import numpy as np

from keras_vda.common import Array
from keras_vda.data.domains import Domain, class_names_of, read_domain
from keras_vda.data.features import CachedTable
from keras_vda.data.rows import ArrayTable, FileTable, ItemTable, Side, Stream, Table
from keras_vda.data.views import VIEWS
from keras_vda.distribution.feeding import WHOLE, Share
from keras_vda.errors import InputError, check_choice, check_count

FILE_BATCHES_AHEAD = 2

PairedBatch = tuple[dict[str, Any], Array]


class Pairs(keras.utils.PyDataset):
    """Yields `({"source": xs, "target": xt}, ys)`. Make one with `pair`.

    Every batch is full: a side that runs out is reshuffled and goes on. An epoch is one pass over
    the longer side.

    Attributes:
        class_names: In label order, if the source was read from files; otherwise None.
    """

    def __init__(
        self, source: Side, target: Side, batch_size: int, class_names: list[str] | None = None
    ) -> None:
        super().__init__()
        self.source, self.target = source, target
        self.batch_size = batch_size
        self.class_names = class_names
        self._epoch = 0
        self._num_classes: int | None = None  # if each batch's labels need checking
        self._reading = threading.Lock()  # TensorFlow prefetches in a thread, also while validating

    def __len__(self) -> int:
        longer = max(self.source.size or 0, self.target.size or 0)
        if not longer:
            raise InputError("Both sides are endless, so `fit` needs `steps_per_epoch`.")
        return math.ceil(longer / self.batch_size)

    def __getitem__(self, index: int) -> PairedBatch:
        if not 0 <= index < len(self):
            raise IndexError(index)
        return self.at_step(self._epoch * len(self) + index)

    def __iter__(self) -> Iterator[PairedBatch]:
        yield from (self[index] for index in range(len(self)))
        self.on_epoch_end()

    def on_epoch_end(self) -> None:
        self._epoch += 1

    @property
    def reads_files(self) -> bool:
        return all(isinstance(part, FileTable) for part in (*self.source.parts, *self.target.parts))

    def at_step(self, step: int, share: Share = WHOLE) -> PairedBatch:
        with self._reading:
            source, labels = self.source.batch(step, self.batch_size, share)
            target, _ = self.target.batch(step, self.batch_size, share)
        if labels is None:
            raise InputError("The source needs labels: pass (x, y), or data that yields (x, y).")
        if _sample_shapes(source) != _sample_shapes(target):
            raise InputError(
                f"Source samples have the shape {_sample_shapes(source)} and target samples "
                f"{_sample_shapes(target)}. Bring them to one shape."
            )
        if labels.dtype.kind not in "iufb":
            raise InputError(f"Labels must be class indices or one-hot rows; got {labels[0]!r}.")
        if self._num_classes:
            _check_labels(labels, self._num_classes)
        source, target = keras.tree.lists_to_tuples((source, target))
        target = keras.tree.map_structure(_comparable, target, source)
        source = keras.tree.map_structure(_comparable, source, target)
        return {"source": source, "target": target}, labels

    def for_training(self, step: int, share: Share = WHOLE) -> PairedBatch:
        """As `at_step`, but files stay bytes, and several threads can read them at once."""
        if not self.reads_files:
            return self.at_step(step, share)
        source, labels = self.source.batch(step, self.batch_size, share)
        target, _ = self.target.batch(step, self.batch_size, share)
        return {"source": source, "target": target}, labels

    def endless(self, first_step: int = 0, share: Share = WHOLE) -> Any:
        """The batches from `first_step` on, with no epochs between them, as input for `fit`."""
        on_tensorflow = keras.backend.backend() == "tensorflow"
        return (_endless_tf_data if on_tensorflow else _Endless)(self, first_step, share)

    def check_labels(self, num_classes: int) -> None:
        """Refuse labels that the network cannot output, which some backends would ignore.

        Labels that are known only when they are read are checked then.
        """
        for part in self.source.parts:
            if part.labels is None:
                self._num_classes = num_classes
            else:
                _check_labels(part.labels, num_classes)


def _check_labels(labels: Array, num_classes: int) -> None:
    if labels.ndim == 2 and labels.shape[1] > 1:
        if labels.shape[1] != num_classes:
            raise InputError(
                f"The labels have {labels.shape[1]} columns, but the network has "
                f"{num_classes} outputs."
            )
    elif not np.isin(labels, np.arange(num_classes)).all():
        raise InputError(
            f"The network has {num_classes} outputs, so labels must be whole numbers from "
            f"0 to {num_classes - 1}; they run from {labels.min()} to {labels.max()}."
        )


class _Endless(keras.utils.PyDataset):
    num_batches = None

    def __init__(self, pairs: Pairs, first_step: int, share: Share) -> None:
        super().__init__()
        self.pairs, self.first_step, self.share = pairs, first_step, share
        self._readers = ThreadPoolExecutor(FILE_BATCHES_AHEAD)
        self._coming: dict[int, Future[PairedBatch]] = {}

    def __getitem__(self, index: int) -> PairedBatch:
        step, read = self.first_step + index, partial(self.pairs.for_training, share=self.share)
        if not self.pairs.reads_files:
            return read(step)
        self._coming = {
            each: self._coming.get(each) or self._readers.submit(read, each)
            for each in range(step, step + 1 + FILE_BATCHES_AHEAD)
        }
        return self._coming[step].result()


def _endless_tf_data(pairs: Pairs, first_step: int, share: Share) -> Any:
    """Keras would use `from_generator`, which prints a traceback if it is dropped unfinished,
    and retunes the process's allocator so that training on a CPU takes longer."""
    import tensorflow as tf

    example = keras.tree.map_structure(tf.convert_to_tensor, pairs.for_training(0, share))
    parts = keras.tree.flatten(example)

    def read(step: Any) -> Any:
        arrays = tf.numpy_function(
            lambda step: keras.tree.flatten(pairs.for_training(int(step), share)),
            [step],
            [part.dtype for part in parts],
        )
        for array, part in zip(arrays, parts, strict=True):
            array.set_shape(part.shape)
        return keras.tree.pack_sequence_as(example, arrays)

    # Dropping an iterator can wait up to a minute for the autotuner, which has nothing to tune.
    options = tf.data.Options()
    options.autotune.enabled = False
    return tf.data.Dataset.counter(first_step).map(read).prefetch(2).with_options(options)


def pair(
    source: Any,
    target: Any,
    batch_size: int = 32,
    *,
    shuffle: bool = True,
    seed: int | None = None,
    image_size: int = 224,
    view: str = "square",
) -> Pairs:
    """The input of a method's `fit`.

    Each side is one domain, or a list of domains to pool. A domain is a tuple `(x, y)` of arrays
    (for the target, `x` alone), a path that `read_domain` takes, a `tf.data` data set, a
    `PyDataset`, or a torch `Dataset` or `DataLoader`. For several inputs, `x` is a dict of arrays.
    Labels that come with the target are dropped.

    >>> batches = pair((np.zeros((10, 3)), np.arange(10)), np.ones((25, 3)), batch_size=4)
    >>> len(batches), batches[0][0]["target"].shape
    (7, (4, 3))

    Args:
        source: The labelled side.
        target: The unlabelled side.
        batch_size: Rows from each side in a step.
        shuffle: Reshuffle each side for every pass.
        seed: Of the order and the augmentation. By default it is drawn from NumPy's global
            generator, which `keras.utils.set_random_seed` sets.
        image_size: Files are read as squares of this side, with RGB values in 0–255.
        view: How a file becomes that square: `"square"`, `"center-crop"`, or one of the
            augmentations `"mild-crop"`, `"center-crop-flip"`, `"random-crop"` and
            `"random-resized-crop"`.
    """
    check_count("batch_size", batch_size)
    check_count("image_size", image_size)
    check_choice("view", view, VIEWS)
    seed = int(np.random.randint(2**31)) if seed is None else seed  # noqa: NPY002
    check_count("seed", seed, low=0)
    sources, targets = _domains(source), _domains(target)
    on_disk = [domain for domain in sources if isinstance(domain, Domain)]
    class_names = class_names_of(on_disk) if on_disk else None

    def rows(data: Any, labelled: bool, rank: int | None = None) -> Table | Stream:
        if isinstance(data, Domain):
            labels = data.indices(class_names) if labelled and class_names else None
            return FileTable(data.paths, labels, image_size, view)
        return open_rows(data, labelled, rank)

    source_rows = [rows(domain, labelled=True) for domain in sources]
    rank = sample_rank(source_rows[0])
    target_rows = [rows(domain, labelled=False, rank=rank) for domain in targets]
    sides = Side(source_rows, shuffle, (seed, 0)), Side(target_rows, shuffle, (seed, 1))
    pairs = Pairs(*sides, batch_size, class_names)
    pairs.at_step(0)  # fail here, not inside a backend's input thread
    return pairs


def open_rows(data: Any, labelled: bool, rank: int | None = None) -> Table | Stream:
    """The adapter for one domain that is not read from files."""
    if isinstance(data, ArrayTable | FileTable | CachedTable):
        return data
    if isinstance(data, tuple) and len(data) in (1, 2):
        inputs = tuple(data[0]) if _is_list_of_inputs(data[0]) else data[0]
        inputs = np.asarray(inputs) if isinstance(inputs, list) else inputs
        return ArrayTable(inputs, data[1] if labelled and len(data) == 2 else None)
    if isinstance(data, dict) or hasattr(data, "shape"):
        return ArrayTable(data)
    if isinstance(data, Iterator | tuple):
        raise InputError(
            f"A domain must be (x, y), x, a path, or a data set that can be read more than once; "
            f"got a {type(data).__name__}."
        )
    if hasattr(data, "__len__") and hasattr(data, "__getitem__") and not _is_stream(data):
        return ItemTable(data)
    if _is_stream(data):
        return Stream(data, rank)
    raise InputError(f"Cannot read a domain from {data!r:.80}.")


def _is_stream(data: Any) -> bool:
    return isinstance(data, keras.utils.PyDataset) or hasattr(data, "__iter__")


def _is_list_of_inputs(inputs: Any) -> bool:
    """Keras writes a model's several inputs as a list of whole arrays."""
    return isinstance(inputs, list) and all(getattr(x, "ndim", 0) > 1 for x in inputs)


def _domains(side: Any) -> Sequence[Any]:
    domains = side if isinstance(side, list) else [side]
    if not domains:
        raise InputError("Each side needs at least one domain; got an empty list.")
    return [read_domain(d) if isinstance(d, str | os.PathLike) else d for d in domains]


def sample_rank(rows: Table | Stream) -> int:
    if isinstance(rows, Stream):
        return int(keras.tree.flatten(next(iter(rows))[0])[0].ndim)
    if not len(rows):
        raise InputError("The source is empty.")
    return int(keras.tree.flatten(rows.take(np.array([0]), (0,))[0])[0].ndim) - 1


def _sample_shapes(batch: Any) -> list[tuple[int, ...]]:
    return [array.shape[1:] for array in keras.tree.flatten(batch)]


def _comparable(array: Array, other: Array) -> Array:
    """Bytes, and numbers that are or will meet floats, as float32; tokens and text as they are."""
    is_continuous = array.dtype == "uint8" or "f" in (array.dtype.kind, other.dtype.kind)
    return array.astype("float32", copy=False) if is_continuous else array
