"""Reads a table's headers, and its one-hot columns."""

import re
from typing import TypeAlias

from keras_vda.data.labels.names import class_key, composed

FLAGS = {"": False, "0": False, "false": False, "1": True, "true": True}  # by `class_key`
ONE_HOT = "(one-hot)"

Columns: TypeAlias = dict[str, list[str | None]]


def header_key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).casefold()


def one_hot(columns: Columns) -> list[str | None] | None:
    """The labels, if each of the columns is ones and zeros for a class, and no row has two ones."""
    keys = {header: [class_key(cell or "") for cell in cells] for header, cells in columns.items()}
    if len(keys) < 2 or any(set(cells) - FLAGS.keys() for cells in keys.values()):
        return None
    rows = [
        [composed(header) for header, key in zip(keys, row, strict=True) if FLAGS[key]]
        for row in zip(*keys.values(), strict=True)
    ]
    return [names[0] if names else None for names in rows] if max(map(len, rows)) == 1 else None
