"""Writes files whole or not at all, and keeps users' text harmless in spreadsheets."""

import csv
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from keras_vda.errors import InputError
from keras_vda_launcher.locations import cache_folder

SCRATCH_PREFIX = ".partial-"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """A scratch path that takes the place of `path` if the block ends well.

    A folder takes the place of only those files that it has itself.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_scratch_prefix(path), dir=path.parent) as folder:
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


def remove_partial(path: Path) -> None:
    """What a killed process left of it. No other process may be writing it."""
    for folder in path.parent.glob(f"{_scratch_prefix(path)}*"):
        shutil.rmtree(folder, ignore_errors=True)


def _scratch_prefix(path: Path) -> str:
    return f"{SCRATCH_PREFIX}{_digest(path.name)}-"


def _digest(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


class Written:
    """The digests of files that we wrote, by which a person's edits are noticed.

    Args:
        folder: Where they are kept, if the files all lie in it. By default it is the cache.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self._records = folder / ".written" if folder else cache_folder() / "written"

    def add(self, *files: Path) -> None:
        with suppress(OSError):  # without a record, it is only harder to replace the file
            self._records.mkdir(parents=True, exist_ok=True)
            for file in files:
                self._record(file).write_text(self._content(file))

    def has(self, file: Path) -> bool:
        record = self._record(file)
        return record.exists() and record.read_text() == self._content(file)

    def check_unedited(self, *files: Path) -> None:
        for file in files:
            if file.exists() and self._record(file).exists() and not self.has(file):
                raise InputError(
                    f"{file} has been edited, and would be replaced. Move or rename it, and "
                    "repeat the command."
                )

    @contextmanager
    def replacing(self, *files: Path) -> Iterator[None]:
        """For a block that writes them."""
        self.check_unedited(*files)
        for file in files:  # or after a kill, our own new file would look edited
            self._record(file).unlink(missing_ok=True)
        try:
            yield
        finally:
            self.add(*filter(Path.exists, files))

    def _record(self, file: Path) -> Path:
        name = file.relative_to(self.folder).as_posix() if self.folder else str(file.resolve())
        return self._records / _digest(name)

    @staticmethod
    def _content(file: Path) -> str:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()


def _merge(new: Path, folder: Path) -> None:
    """The files at the top make a folder loadable, so they go first and come last."""
    for entry in filter(Path.is_file, new.iterdir()):
        (folder / entry.name).unlink(missing_ok=True)
    for entry in sorted(
        new.rglob("*"), key=lambda each: (each.is_file(), each.parent == new, each)
    ):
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
