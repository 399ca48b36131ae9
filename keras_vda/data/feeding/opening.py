"""Tells what kind of domain a user's object is, and opens its rows."""

from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Number
from typing import Any

import keras
import numpy as np

from keras_vda.data.feeding.arrays import is_text, stacked_if_samples, to_array
from keras_vda.data.feeding.ordering import Names, other_order, relabelled, with_columns
from keras_vda.data.feeding.rows import (
    ArrayTable,
    ItemTable,
    Labelling,
    Row,
    Stream,
    Table,
    Weighted,
    rows_at,
    without_weight,
)
from keras_vda.errors import InputError


def open_rows(
    data: Any, labelled: bool, rank: int | None = None, names: Names | None = None
) -> Table | Stream:
    """The adapter for one domain that is not read from files.

    Args:
        rank: That of one sample's first input, by which a stream's batches are known.
        names: For the rows of a pair, which follow this order and keep their sample weights.
    """
    if isinstance(data, Table):
        return data
    if isinstance(data, Mapping) or hasattr(data, "shape"):
        data = (data,)
    if isinstance(data, tuple) and len(data) in ((1, 2, 3) if names else (1, 2)):
        inputs, labels, weights = (*data, None, None)[:3]
        inputs = stacked_if_samples(with_columns(inputs, names.columns if names else {}), labels)
        labels = labels if labels is None or weights is None else Weighted(labels, weights)
        return ArrayTable(inputs, labels if labelled else None)
    if isinstance(data, Iterator | tuple):
        raise InputError(
            f"A domain must be (x, y), x, a path, or a data set that can be read more than once; "
            f"got a {type(data).__name__}."
        )
    label: Labelling = without_weight
    if names and labelled:
        label = partial(_ordered, other_order(data, names.classes), names)
    if isinstance(data, keras.utils.PyDataset) or hasattr(data, "__iter__"):
        return Stream(data, rank, label)
    if hasattr(data, "__len__") and hasattr(data, "__getitem__"):
        return ItemTable(data, label)
    raise InputError(f"Cannot read a domain from {data!r:.80}.")


def _ordered(own: list[str] | None, names: Names, label: Any) -> Any:
    if label is None or not own or not names.classes:
        return label
    if isinstance(label, Weighted):
        return label._replace(labels=relabelled(label.labels, own, names.classes))
    return relabelled(label, own, names.classes)


def as_domains(side: Any, like: Any = None) -> list[Any]:
    """A side's domains. `like`, a sample of the source, shows what a target's list holds."""
    if isinstance(side, list) and not side:
        raise InputError("Each side needs at least one domain; got an empty list.")
    if isinstance(side, list) and not _is_inputs(side, like):
        return [_one(each, like) for each in side]
    return [_one(side, like)]


def _one(domain: Any, like: Any) -> Any:
    if not _is_inputs(domain, like):
        return domain
    return (tuple(domain) if isinstance(like, tuple) else to_array(domain),)


def _is_inputs(data: Any, like: Any) -> bool:
    """Whether it is one domain's several inputs, or the samples of its only one."""
    if isinstance(like, tuple):
        is_sequence = isinstance(data, list | tuple) and len(data) == len(like)
        return is_sequence and all(hasattr(each, "shape") for each in data)
    if not (isinstance(data, list) and data and hasattr(like, "shape")):
        return False
    first = data[0]
    if isinstance(first, str | bytes):
        return is_text(np.asarray(like))
    if isinstance(first, list | Number):
        return all(isinstance(leaf, Number | str) for leaf in keras.tree.flatten(first))
    return getattr(first, "shape", None) == like.shape


def inputs_of(domain: Any) -> Any:
    return domain[0] if isinstance(domain, tuple) and domain else domain


def has_weights(rows: Table | Stream) -> bool:
    if isinstance(rows, Stream):
        return isinstance(rows.rows_of(rows.first)[0][1], Weighted)
    return isinstance(rows, ArrayTable | ItemTable) and isinstance(sample_of(rows)[1], Weighted)


def sample_of(rows: Table | Stream) -> Row:
    if isinstance(rows, Stream):
        inputs, label = next(iter(rows))
    elif len(rows):
        inputs, label = next(rows_at(rows, [0]))
    else:
        raise InputError("The source is empty.")
    return keras.tree.map_structure(np.asarray, inputs), label
