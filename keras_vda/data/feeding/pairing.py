"""Pairs batches of a labelled source with batches of an unlabelled target."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from keras_vda.common import Array
from keras_vda.data.feeding.arrays import check_content, is_text
from keras_vda.data.feeding.opening import as_domains, has_weights, inputs_of, open_rows, sample_of
from keras_vda.data.feeding.ordering import Names, columns_of, own_classes, pooled_classes
from keras_vda.data.feeding.rows import FileTable, Stream, Table, Weighted
from keras_vda.data.feeding.sides import WHOLE, Share, Side
from keras_vda.data.images.views import VIEWS
from keras_vda.data.labels.domains import Domain, class_names_of, read_domain, scaled
from keras_vda.data.labels.matching import by_number, class_numbers_of
from keras_vda.errors import InputError, check_choice, check_count

PairedBatch = tuple[Any, ...]  # both domains' inputs, the labels, and any sample weights


class Pairs(keras.utils.PyDataset):
    """Yields `({"source": xs, "target": xt}, ys)`. Make one with `pair`.

    Every batch is full: a side that runs out is reshuffled and goes on. An epoch is one pass over
    the longer side.

    Attributes:
        names: The order of its classes and columns.
        reordered: Makes the same pair in another order.
        example: The source's inputs in the first batch.
    """

    def __init__(
        self,
        source: Side,
        target: Side,
        batch_size: int,
        names: Names,
        reordered: Callable[[Names], "Pairs"],
    ) -> None:
        super().__init__()
        self.source, self.target = source, target
        self.batch_size = batch_size
        self.names, self.reordered = names, reordered
        self._epoch = 0
        self._units: int | None = None  # if each batch's labels need checking
        self._reading = threading.Lock()  # TensorFlow prefetches in a thread, also while validating
        self._is_weighted = len(source.parts) > 1 and any(map(has_weights, source.parts))
        # Bad data fails here, and not inside a backend's input thread.
        self.example = self.at_step(0)[0]["source"]

    @property
    def class_names(self) -> list[str] | None:
        """In label order, if the source's files or data sets name them."""
        return self.names.classes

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
        if self._is_weighted and not isinstance(labels, Weighted):  # no row of a weighted domain
            labels = Weighted(labels, np.ones(len(labels)))
        labels, *weights = labels if isinstance(labels, Weighted) else [labels]
        if labels.dtype.kind not in "iufb":
            raise InputError(
                f"Labels must be class indices or one-hot rows; got {labels[0]!r}. "
                "np.unique(y, return_inverse=True) gives the classes and their indices."
            )
        if self._units:
            _check_labels(labels, self._units)
        if weights and not (np.isfinite(weights) & (weights[0] >= 0)).all():
            raise InputError(f"Sample weights must be 0 or more; one is {weights[0].min()}.")
        return _both(source, target), labels, *(each.astype("float32") for each in weights)

    def for_training(self, step: int, share: Share = WHOLE) -> PairedBatch:
        """As `at_step`, but files stay bytes, and several threads can read them at once."""
        if not self.reads_files:
            return self.at_step(step, share)
        source, labels = self.source.batch(step, self.batch_size, share)
        target, _ = self.target.batch(step, self.batch_size, share)
        return {"source": source, "target": target}, labels

    def seek(self, step: int) -> None:
        """Bring the streams, which know no steps, to where an unbroken fit has them at this one."""
        with self._reading:
            for side in (self.source, self.target):
                side.seek(step * self.batch_size)

    def check_labels(self, units: int) -> None:
        """Refuse labels that the network cannot output, which some backends would ignore.

        Labels that are known only when they are read are checked then.
        """
        for part in self.source.parts:
            if part.labels is None:
                self._units = units
            else:
                _check_labels(part.labels, units)


def _check_labels(labels: Array, units: int) -> None:
    classes = max(units, 2)  # a single unit tells two apart
    if labels.ndim > 2:
        raise InputError(f"Each sample needs one label; got labels of the shape {labels.shape}.")
    if labels.ndim == 2 and labels.shape[1] > 1:
        if labels.shape[1] != units:
            raise InputError(
                f"The labels have {labels.shape[1]} columns, but the network's output has {units}. "
                "Give class indices, or one column for each output."
            )
        if ((labels == 1).sum(axis=1) > 1).any():
            raise InputError(
                "Some label rows mark several classes, but these methods give each sample one. "
                "Train a model with one output for each label."
            )
    elif not np.isin(labels, np.arange(classes)).all():
        raise InputError(
            f"The network tells {classes} classes apart, so labels must be whole numbers from "
            f"0 to {classes - 1}; they run from {labels.min()} to {labels.max()}."
        )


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

    Each side is one domain, or a list of domains to pool. A domain is a tuple `(x, y)` or
    `(x, y, sample_weights)` of arrays (for the target, `x` alone), a path that `read_domain` takes,
    a `tf.data` data set, a `PyDataset`, or a torch `Dataset` or `DataLoader`. For several inputs,
    `x` is a list or a dict of arrays. Data frames are matched by column name, and pooled data sets
    by their `class_names`. Labels and weights that come with the target are dropped.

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
            augmentations `"mild-crop"`, `"center-crop-flip"`, `"random-crop"`,
            `"random-resized-crop"` and `"strong"`.
    """
    check_count("batch_size", batch_size)
    check_count("image_size", image_size)
    check_choice("view", view, VIEWS)
    seed = int(np.random.randint(2**31)) if seed is None else seed  # noqa: NPY002
    check_count("seed", seed, low=0)
    sources = _read(as_domains(source))
    numbers = class_numbers_of([domain for domain in sources if isinstance(domain, Domain)])
    sources = [by_number(d, numbers) if isinstance(d, Domain) else d for d in sources]
    on_disk = [domain for domain in sources if isinstance(domain, Domain)]
    of_files = class_names_of(on_disk) if on_disk else None
    classes = pooled_classes(
        [of_files if isinstance(d, Domain) else own_classes(d) for d in sources]
    )

    def rows(data: Any, names: Names, labelled: bool, rank: int | None = None) -> Table | Stream:
        if isinstance(data, Domain):
            labels = data.indices(names.classes) if labelled and names.classes else None
            return FileTable(data.scaled_paths, labels, image_size, view)
        return open_rows(data, labelled, rank, names)

    def paired(names: Names, source_rows: list[Table | Stream] | None = None) -> Pairs:
        source_rows = source_rows or [rows(domain, names, labelled=True) for domain in sources]
        rank = keras.tree.flatten(sample)[0].ndim
        target_rows = [rows(domain, names, labelled=False, rank=rank) for domain in targets]
        sides = Side(source_rows, shuffle, (seed, 0)), Side(target_rows, shuffle, (seed, 1))
        return Pairs(*sides, batch_size, names, paired)

    names = Names(classes, columns_of(map(inputs_of, sources)))
    source_rows = [rows(domain, names, labelled=True) for domain in sources]
    sample, _ = sample_of(source_rows[0])
    targets = _read(as_domains(target, like=sample))
    return paired(Names(classes, columns_of(map(inputs_of, sources + targets))), source_rows)


def _read(domains: Sequence[Any]) -> list[Any]:
    return [scaled(read_domain(d)) if isinstance(d, str | os.PathLike) else d for d in domains]


def _both(source: Any, target: Any) -> dict[str, Any]:
    """Both domains' inputs with one shape and, where they are numbers, one kind of them."""
    for array in keras.tree.flatten([source, target]):
        check_content(array)
    forms = [keras.tree.map_structure(_form, side) for side in (source, target)]
    if forms[0] != forms[1]:
        shapes = [keras.tree.map_structure(_described, side) for side in (source, target)]
        raise InputError(
            f"Source samples are {shapes[0]} and target samples {shapes[1]}. Bring them to one "
            "shape: resize images, pad sequences to one length, and give the inputs alike."
        )
    target = keras.tree.map_structure(lambda x, like: x.reshape(like.shape), target, source)
    target = keras.tree.map_structure(_comparable, target, source)
    return {"source": keras.tree.map_structure(_comparable, source, target), "target": target}


def _form(array: Array) -> tuple[bool, tuple[int, ...]]:
    """A last axis of length 1, such as a grey image's channel, is optional."""
    shape = array.shape[1:]
    return is_text(array), shape[:-1] if shape[-1:] == (1,) else shape


def _described(array: Array) -> str:
    return f"{'text' if is_text(array) else 'numbers'} of the shape {array.shape[1:]}"


def _comparable(array: Array, other: Array) -> Array:
    """Bytes, and numbers that are or will meet floats, as float32; tokens and text as they are."""
    is_continuous = array.dtype == "uint8" or "f" in (array.dtype.kind, other.dtype.kind)
    return array.astype("float32", copy=False) if is_continuous else array
