"""Reads the table in which a user describes the classes."""

import re
from collections.abc import Sequence
from pathlib import Path

from keras_vda.data.labels.columns import header_key
from keras_vda.data.labels.names import UNKNOWN, class_key
from keras_vda.data.labels.tables import WORKBOOK_SUFFIXES, Rows, read_rows, read_sheets, read_text
from keras_vda.errors import InputError, abridged

DELIMITERS = ("\t", ";", ",", "|", ":")
HEADER_WORDS = ("class", "label", "name", "categor", "folder", "descri", "text", "prompt")
CLASS_HEADER = re.compile(r"(class|label|category|folder)(name)?|name")
DESCRIPTION_HEADER = re.compile(r"(class)?(description|text|prompt)s?")


def read_descriptions(file: Path, class_names: Sequence[str]) -> dict[str, str]:
    """From rows of a class and its description. A title and a header may come first."""
    if not file.is_file():
        raise InputError(f"There is no file {file} for --descriptions.")
    names = {class_key(name): name for name in class_names}

    def is_row(row: list[str]) -> bool:
        return len(row) > 1 and class_key(row[0]) in names

    if file.suffix.lower() in WORKBOOK_SUFFIXES:
        tables = [(rows, ",") for rows in read_sheets(file).values()]
    else:
        text = read_text(file)[0]
        tables = [(read_rows(file, text, each, is_row), each) for each in _used(text, names)]
    tables = [(_by_header(rows), delimiter) for rows, delimiter in tables]
    table, delimiter = max(tables, key=lambda t: sum(map(is_row, t[0])), default=(Rows(), ""))
    first = next((i for i, row in enumerate(table) if is_row(row)), None)
    if first is None or not any(any(row[1:]) for row in table[first:]):
        raise InputError(
            f"{file} describes no class. Each line needs a class, a comma and its description. "
            f"The classes are {abridged(class_names, 10)}."
        )
    if first and len([*filter(None, table[first - 1])]) > 1 and not _is_header(table[first - 1]):
        first -= 1  # a misspelt class
    found: dict[str, str] = {}
    for label, *cells in filter(any, table[first:]):
        name, description = names.get(class_key(label)), f"{delimiter} ".join(filter(None, cells))
        if name is None:
            raise InputError(f"{file} describes {label!r:.60}, which is no class of the source.")
        if description and found.setdefault(name, description) != description:
            raise InputError(f"{file} describes {name} twice. Keep one description.")
    return {name: text for name, text in found.items() if name != UNKNOWN}


def _by_header(rows: Rows) -> Rows:
    """The class and then its description, where a header names one column for each."""
    for start, header in enumerate(rows):
        if columns := _named_columns(header):
            label, text = columns
            # An unquoted description in the last column may run on over further cells.
            end = text + 1 if any(header[text + 1 :]) else None
            return [["".join(row[label : label + 1]), *row[text:end]] for row in rows[start + 1 :]]
    return rows


def _named_columns(row: list[str]) -> tuple[int, int] | None:
    labels, texts = (
        [i for i, cell in enumerate(row) if pattern.fullmatch(header_key(cell))]
        for pattern in (CLASS_HEADER, DESCRIPTION_HEADER)
    )
    return (labels[0], texts[0]) if len(labels) == len(texts) == 1 else None


def _is_header(row: list[str]) -> bool:
    return any(word in cell.lower() for cell in row for word in HEADER_WORDS)


def _used(text: str, names: dict[str, str]) -> list[str]:
    """The delimiters that follow a class's name on some line, or divide a header."""
    lines = text.replace('"', "").splitlines()
    return [
        each
        for each in DELIMITERS
        if any(each in line and class_key(line.partition(each)[0]) in names for line in lines)
        or any(_named_columns(line.split(each)) for line in lines)
    ]
