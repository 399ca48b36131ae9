"""Finds the labels in a manifest that has no column of that name."""

import re
from typing import TypeAlias

from keras_vda.data.names import class_key, composed, is_split

FLAGS = {"": False, "0": False, "false": False, "1": True, "true": True}  # by `class_key`
# Words of headers that describe a file, its origin or an earlier prediction.
NO_LABELS = re.compile(
    r"split|subset|set|k?fold|index|unnamed|date|time|year|site|camera|domain|patient|batch"
    r"|width|height|size|weight|url|notes?|comments?|pred|predicted|prediction|confidence|score"
)

ONE_HOT = "(one-hot)"

Columns: TypeAlias = dict[str, list[str | None]]


def header_key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).casefold()


def possible_labels(columns: Columns) -> Columns:
    def describes(header: str) -> bool:
        words = re.findall(r"[^\W\d_]+", header.casefold())
        return words == ["id"] or is_split(header) or any(map(NO_LABELS.fullmatch, words))

    return {header: cells for header, cells in columns.items() if not describes(header)}


def label_column(columns: Columns) -> str | None:
    """The only one that sorts the images into groups."""
    possible = possible_labels(columns).items()
    found = [
        h for h, cells in possible if h == ONE_HOT or 1 < len(set(cells) - {None}) < len(cells)
    ]
    return found[0] if len(found) == 1 else None


def with_one_hot_joined(columns: Columns) -> Columns:
    """A column of ones and zeros for each class as one of names, if no image has two ones."""
    keys = {
        header: {class_key(cell or "") for cell in set(cells)} for header, cells in columns.items()
    }
    flags = [header for header in columns if keys[header] <= FLAGS.keys() and keys[header] != {""}]
    if sum(not is_split(header) for header in flags) < 2:  # `train` is a class only among others
        return columns
    rows = [
        [composed(h) for h, cell in zip(flags, row, strict=True) if FLAGS[class_key(cell or "")]]
        for row in zip(*map(columns.__getitem__, flags), strict=True)
    ]
    if max(map(len, rows)) != 1:
        return columns
    others = {header: cells for header, cells in columns.items() if header not in flags}
    return others | {ONE_HOT: [names[0] if names else None for names in rows]}
