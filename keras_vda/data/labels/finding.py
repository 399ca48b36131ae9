"""Finds the files that a list names, which may have been written on another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TypeAlias
from urllib.parse import unquote

from keras_vda.data.images.formats import READABLE_SUFFIXES
from keras_vda.data.labels.names import folded
from keras_vda.errors import NOT_IMAGES, InputError, abridged

SAMPLED_PATHS = 100
# Its address for a local file.
LABEL_STUDIO = re.compile(r"(?:https?://[^/]+)?/data/local-files/?\?d=(.+)")

Rule: TypeAlias = tuple[Path, int]  # a folder, and how many leading parts of a path to drop


def find_files(
    file: Path, names: Sequence[str], root_name: str | None, near: Sequence[str]
) -> list[Path]:
    """By the one rule that finds most of them. A file that is not found keeps its spelling."""
    written, root = list(map(_as_posix, names)), Path(root_name).expanduser() if root_name else None
    sample, finder = written[:: max(1, len(written) // SAMPLED_PATHS)], _Finder(file)

    def hits(rule: Rule) -> int:
        return sum(is_file(finder.find(rule, path)) for path in sample)

    rules = [(folder, 0) for folder in bases_of(file, near)]
    if root is not None:
        if not root.is_dir():
            raise InputError(f"--root {root} is not a folder.")
        depth = max(len(path.parts) for path in sample)
        rules = [(root, drop) for drop in range(int(sample[0].is_absolute()), depth)] + rules
    if not (best := list(filter(hits, [max(rules, key=hits)]))):
        # Competitions put train.csv beside train/ or images/.
        beside = [(each, 0) for each in (root or file.parent).iterdir() if each.is_dir()]
        best = list(filter(hits, beside))
        best = [rule for rule in best if rule[0].name == file.stem] or best
    if len(best) > 1:
        folders = abridged(sorted(folder for folder, _ in best))
        raise InputError(f"The images of {file} could be those in {folders}. Give one as --root.")
    if not best:
        remedy = f"They are not under {root} either." if root else "Give their folder as --root."
        raise InputError(
            f"Cannot find the images of {file}, such as {written[0]!s:.200}. {remedy} {NOT_IMAGES}"
        )
    return [finder.find(best[0], path) for path in written]


def bases_of(file: Path, near: Sequence[str]) -> list[Path]:
    """The folders from which the relative paths in a list may count."""
    above = (folder for place in map(Path, near) for folder in (place, *place.parents))
    return [file.parent, Path(), *filter(Path.is_dir, above)]


def _as_posix(name: str) -> PurePosixPath:
    """A backslash separates folders, unless a file here really has it in its name."""
    if address := LABEL_STUDIO.fullmatch(name):
        name = unquote(address[1])
    is_literal = os.sep == "/" and "\\" in name and is_file(Path(name))
    return PurePosixPath(name if is_literal else name.replace("\\", "/"))


def is_file(path: Path) -> bool:
    """Or lies in a zip file. `Path.is_file` would raise for a comment too long to be a name."""
    return os.path.isfile(path) or bool(archive_of(path))  # noqa: PTH113


def archive_of(path: Path) -> Path | None:
    """The zip file that a name such as `field.zip/a.png` lies in."""
    if ".zip" not in str(path).lower():
        return None
    return next((p for p in path.parents if p.suffix.lower() == ".zip" and p.is_file()), None)


class _Finder:
    """Forgives another letter case, decomposed accents and a missing extension."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, rule: Rule, written: PurePosixPath) -> Path:
        folder, parts = rule[0], written.parts[rule[1] :]
        exact = folder.joinpath(*parts)
        if is_file(exact):
            return exact
        places = [folder]
        for part in parts:
            places = [path for place in places for path in self._entries(place, part)]
        files = [path for path in places if is_file(path)]
        if len(files) > 1:
            raise InputError(f"{self.file} names {written}, which could be {abridged(files)}.")
        return files[0] if files else exact

    def _entries(self, folder: Path, name: str) -> list[Path]:
        if name in ("/", ".."):
            return [folder / name]
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            with suppress(OSError, ValueError):
                for path in sorted(folder.iterdir()):
                    listing[folded(path.name)].append(path)
                    if path.suffix.lower() in READABLE_SUFFIXES:
                        listing[folded(path.stem)].append(path)
        found = self._listings[folder].get(folded(name), [])
        return [path for path in found if path.stem == name and path.suffix] or found
