"""Matches domains by the names of their classes and columns, rather than by their order."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from keras_vda.common import Array
from keras_vda.data.labels.names import class_key
from keras_vda.errors import InputError, abridged

# The columns of each input that is a data frame, by its key or place among the inputs.
Columns = dict[str, list[str]]


@dataclass(frozen=True)
class Names:
    """The order of a model's classes and columns, as far as its data named them."""

    classes: list[str] | None = None
    columns: Columns = field(default_factory=dict)

    def ordered_like(self, known: "Names") -> "Names":
        """In the order that a model knows, wherever that has all of these names."""
        covered = self.classes and set(self.classes) <= set(known.classes or ())
        columns = {
            key: known.columns[key] if set(own) == set(known.columns.get(key, ())) else own
            for key, own in self.columns.items()
        }
        return Names(known.classes if covered else self.classes, columns)

    def extended(self, new: "Names") -> "Names":
        """What a model knows once it is also fitted on data with the `new` names."""
        ordered = new.ordered_like(self)
        if new.classes and ordered.classes and new.classes != ordered.classes[: len(new.classes)]:
            raise InputError(
                f"The model's classes are {abridged(ordered.classes)}, and this source numbers "
                f"them {abridged(new.classes)}. Give it the model's `class_names`, or train "
                "`model.network` in a new method to learn the new order."
            )
        return Names(ordered.classes or self.classes, self.columns | ordered.columns)


def own_classes(data: Any) -> list[str] | None:
    """Keras's `class_names` or torchvision's `classes`, also behind a loader or a subset."""
    if hasattr(data, "shape"):  # a data frame's attributes are its columns
        return None
    for attribute in ("class_names", "classes"):
        names = getattr(data, attribute, None)
        # The `classes` of Keras's old image iterators are each sample's label.
        if isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names):
            return list(names)
    if indices := getattr(data, "class_indices", None):
        return sorted(indices, key=indices.get)
    keeps_labels = type(data).__name__ in ("DataLoader", "Subset")  # another wrapper may renumber
    return own_classes(data.dataset) if keeps_labels else None


def pooled_classes(orders: Sequence[list[str] | None]) -> list[str] | None:
    """The first domain's order, and then the classes that others add."""
    named = [order for order in orders if order]
    names: list[str] = []
    for order in named:
        names += [name for name in _respelt(order, names) if name not in names]
    if None in orders and any(_respelt(order, names) != names[: len(order)] for order in named):
        raise InputError(
            "The source domains number their classes differently, and one has no `class_names` to "
            "say which numbering it follows. Give all of them one order."
        )
    return names or None


def other_order(data: Any, classes: list[str] | None) -> list[str] | None:
    """The data set's own order of these classes, if it has another."""
    own = _respelt(own_classes(data) or [], classes or [])
    # Names that have nothing in common say nothing about the order.
    if not classes or own == classes or not set(own) & set(classes):
        return None
    if unknown := [name for name in own if name not in classes]:
        raise InputError(
            f"The data set has the classes {abridged(unknown)}, which the source lacks. Leave "
            f"them out: the source has {abridged(classes)}."
        )
    return own


def _respelt(names: list[str], like: list[str]) -> list[str]:
    exact, loose = set(like), {class_key(name): name for name in like}
    return [name if name in exact else loose.get(class_key(name), name) for name in names]


def relabelled(label: Array, own: Sequence[str], classes: Sequence[str]) -> Array:
    """One sample's index or one-hot row, from the order `own` into the order `classes`."""
    if label.size > 1:
        row = np.zeros(len(classes), label.dtype)
        np.add.at(row, [classes.index(name) for name in own], label)
        return row
    if label.item() not in range(len(own)):
        raise InputError(f"The label {label.item()!r} is no index of {abridged(own)}.")
    return np.full_like(label, classes.index(own[int(label.item())]))


def columns_of(domains: Iterable[Any]) -> Columns:
    """For each input, those of the first of these domains' inputs that names any."""
    found: Columns = {}
    for inputs in domains:
        found = {key: own for key, x in _keyed(inputs).items() if (own := _columns(x))} | found
    return found


def with_columns(inputs: Any, columns: Columns) -> Any:
    """The inputs, with each data frame cut to these columns in this order."""
    parts = _keyed(inputs)
    if not any(key in columns and _columns(x) for key, x in parts.items()):
        return inputs
    chosen = [_selected(x, columns.get(key)) for key, x in parts.items()]
    if isinstance(inputs, Mapping):
        return dict(zip(inputs, chosen, strict=True))
    return type(inputs)(chosen) if isinstance(inputs, list | tuple) else chosen[0]


def _keyed(inputs: Any) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return {str(key): value for key, value in inputs.items()}
    parts = inputs if isinstance(inputs, list | tuple) else [inputs]
    return {str(place): part for place, part in enumerate(parts)}


def _columns(frame: Any) -> list[str] | None:
    """None for a frame that was made without names."""
    names = list(getattr(frame, "columns", ()))
    return None if names == list(range(len(names))) else [str(name) for name in names]


def _selected(frame: Any, wanted: list[str] | None) -> Any:
    own = _columns(frame)
    if not own or not wanted or own == wanted:
        return frame
    if unclear := [name for name in wanted if own.count(name) != 1]:
        raise InputError(
            f"Data frames are matched by column name, but one with the columns {abridged(own)} "
            f"lacks or repeats {abridged(unclear)}. Rename them, or pass `.to_numpy()` to go by "
            "position."
        )
    by_name = dict(zip(own, frame.columns, strict=True))
    return frame[[by_name[name] for name in wanted]]
