"""Finds the labels in a manifest that has no column of that name."""

import re
from typing import TypeAlias

from keras_vda.data.names import composed

FLAGS = {
    None: False,
    "0": False,
    "0.0": False,
    "false": False,
    "1": True,
    "1.0": True,
    "true": True,
}
# Words of headers that describe a file, its origin or an earlier prediction.
NO_LABELS = re.compile(
    r"split|subset|set|k?fold|index|unnamed|date|time|year|site|camera|domain|patient|batch"
    r"|width|height|size|weight|url|notes?|comments?|pred|predicted|prediction|confidence|score"
)

Columns: TypeAlias = dict[str, list[str | None]]


def header_key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).casefold()


def possible_labels(columns: Columns) -> Columns:
    def describes(header: str) -> bool:
        words = re.findall(r"[^\W\d_]+", header.casefold())
        return words == ["id"] or any(map(NO_LABELS.fullmatch, words))

    return {header: cells for header, cells in columns.items() if not describes(header)}


def label_column(columns: Columns) -> str | None:
    """The only one that sorts the images into groups."""
    possible = possible_labels(columns).items()
    found = [header for header, cells in possible if 1 < len(set(cells) - {None}) < len(cells)]
    return found[0] if len(found) == 1 else None


def one_hot_labels(columns: Columns) -> list[str | None] | None:
    """From a column of ones and zeros for each class, if no image has two ones."""
    flags = {
        composed(header): [FLAGS[cell and cell.lower()] for cell in cells]
        for header, cells in columns.items()
        if all((cell and cell.lower()) in FLAGS for cell in cells)
    }
    rows = [
        [name for name, is_set in zip(flags, row, strict=True) if is_set]
        for row in zip(*flags.values(), strict=True)
    ]
    if len(flags) < 2 or max(map(len, rows)) != 1:
        return None
    return [names[0] if names else None for names in rows]
