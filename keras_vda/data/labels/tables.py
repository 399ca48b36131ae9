"""The text or the cells of a file, as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from keras_vda.errors import InputError
from keras_vda.extras import from_extra
from keras_vda.files import from_text

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
ENCODINGS = ("utf-8", "windows-1252")  # of a file without a byte-order mark
ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")  # how we write a name that is not UTF-8

Rows: TypeAlias = list[list[str]]


def read_text(file: Path) -> tuple[str, bool]:
    """The text, and whether it was in a legacy encoding, which cannot be known for sure."""
    from bs4 import UnicodeDammit

    # The decoder logs a false alarm about an empty file.
    decoded = UnicodeDammit(file.read_bytes() or b"\n", user_encodings=ENCODINGS)
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    if "\0" in text or not (encoding in ENCODINGS or encoding.startswith("utf")):
        raise InputError(f"Cannot read {file} as text. Save it as UTF-8 (in Excel: CSV UTF-8).")
    return io.StringIO(text, newline=None).read(), not encoding.startswith("utf")


def split_rows(text: str, delimiter: str, strict: bool = False) -> Rows:
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    return [[_cell_text(cell) for cell in row] for row in reader]


def read_rows(file: Path, text: str, delimiter: str, is_row: Callable[[list[str]], bool]) -> Rows:
    """As `split_rows`, but a quote that swallows further rows is refused.

    Args:
        is_row: Whether the cells of one line look like a row of their own.
    """
    lines, rows, done = io.StringIO(text).readlines(), Rows(), 0
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            own, done = lines[done : reader.line_num], reader.line_num
            if any("\n" in cell for cell in row):
                split_rows("".join(own), delimiter, strict=True)
                parts = [line.strip().replace('"', "").split(delimiter) for line in own]
                if sum(map(is_row, parts)) > 1:
                    raise csv.Error
            rows.append([_cell_text(cell) for cell in row])
    except csv.Error:
        raise InputError(
            f'{file}, row {len(rows) + 1}: a quote (") is not closed. Close or remove it.'
        ) from None
    return rows


def read_sheets(file: Path) -> dict[str, Rows]:
    """A workbook's sheets by name."""
    calamine = from_extra("python_calamine")
    try:
        with calamine.CalamineWorkbook.from_path(file) as workbook:
            sheets = {name: workbook.get_sheet_by_name(name) for name in workbook.sheet_names}
    except calamine.CalamineError as error:
        raise InputError(f"Cannot read {file}: {error}. Save it as CSV.") from error
    return {
        name: [list(map(_cell_text, row)) for row in sheet.to_python(skip_empty_area=False)]
        for name, sheet in sheets.items()
    }


def _cell_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return f"{cell:.0f}"  # a workbook has no integers, but shows 7.0 as 7
    return ESCAPED_BYTE.sub(lambda match: chr(int(match[1], 16)), from_text(str(cell).strip()))
