"""Writes files whole or not at all, and keeps users' text harmless in spreadsheets."""

import csv
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from keras_vda.errors import InputError

SCRATCH_PREFIX = ".partial-"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """A scratch path that takes the place of `path` if the block ends well.

    A folder takes the place of only those files that it has itself.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=path.parent) as folder:
            scratch = Path(folder, path.name)
            yield scratch
            if scratch.is_dir() and path.is_dir():
                _merge(scratch, path)
                return
            if durable and scratch.is_file():
                with scratch.open("rb+") as file:
                    os.fsync(file.fileno())
            scratch.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is intact; "
            "make room or mend the path, and repeat the command."
        ) from error


def _merge(new: Path, folder: Path) -> None:
    for entry in sorted(new.rglob("*")):
        place = folder / entry.relative_to(new)
        if entry.is_dir():
            place.mkdir(exist_ok=True)
        else:
            entry.replace(place)


def write_atomically(path: Path, content: bytes | str, durable: bool = True) -> None:
    with replacing(path, durable) as scratch:
        data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        scratch.write_bytes(data)


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        print_csv(file, rows)


def print_csv(file: TextIO, rows: Iterable[Sequence[object]]) -> None:
    csv.writer(file, lineterminator="\n").writerows([as_text(cell) for cell in row] for row in rows)


def as_text(cell: object) -> object:
    """An apostrophe stops a spreadsheet from running a file or class name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
