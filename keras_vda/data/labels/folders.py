"""Lists the images under a folder, and takes their classes from its layout."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from keras_vda.data.images.formats import looks_like_image
from keras_vda.data.labels.names import class_key, composed, is_split, split_in
from keras_vda.errors import InputError, abridged

# Of systems and tools. Other hidden folders are left out too, but not in silence.
SYSTEM_NAME = re.compile(
    r"__macosx|@eadir|\$recycle\.bin|system volume information|thumbs\.db|desktop\.ini|dicomdir"
    r"|\.(_.*|git|hg|svn|dvc|venv|cache|trash.*|thumb.*|ipynb_checkpoints|picasa.*|apple.*|@.*)",
    re.IGNORECASE,
)
HIDDEN_NAME = re.compile(r"\.(?!\d)")  # .22 and .5mm are numbers
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar")

Parts = tuple[str, ...]  # the folders between the domain's and a file


class Folder(NamedTuple):
    """The attributes are those of a `Domain`."""

    paths: list[Path]
    labels: list[str | None]
    splits: list[str]
    skipped: dict[str, str]
    remarks: list[str]


def read_folder(folder: Path) -> Folder:
    found = Folder([], [], [], {}, [])
    found.paths.extend(_image_files(folder, frozenset(), found))
    if not found.paths:
        listing = [f"{name}: {why}." for name, why in found.skipped.items()] + found.remarks
        if archives := [p.name for p in folder.iterdir() if p.suffix.lower() in ARCHIVE_SUFFIXES]:
            listing.append(f"Unpack {abridged(archives, 3)} first.")
        raise InputError(
            " ".join([f"There are no images in {folder} or its subfolders.", *listing])
        )
    parts = _without_images([path.relative_to(folder).parts[:-1] for path in found.paths])
    found.splits.extend(_splits(parts))
    if found.splits:
        parts = _without_images([_within_split(each, found.splits) for each in parts])
    else:
        filled = {path.relative_to(folder).parts[0] for path in found.paths}
        beside = [each.name for each in _visible(folder) if each.is_dir() and any(parts)]
        if empty := sorted(set(beside) - filled):
            found.remarks.append(f"These folders of {folder} hold no image: {abridged(empty)}.")
        first, *others = _subfolders(parts).values() or [set()]
        if others and len(first) > 1 and all(each == first for each in others):
            found.remarks.append(
                f"Each subfolder of {folder} holds the folders {abridged(sorted(first), 3)}. If "
                "those are the classes, give the subfolders one by one."
            )
    labels = [composed(each[0]) if each else None for each in parts]
    spellings = {class_key(y): y for y in sorted({*filter(None, labels)})} if found.splits else {}
    found.labels.extend(label and spellings.get(class_key(label), label) for label in labels)
    return found


def _without_images(parts: list[Parts]) -> list[Parts]:
    """Office-31 keeps its classes in a folder of that name."""
    is_wrapped = all(len(each) > 1 and each[0].lower() == "images" for each in parts)
    return [each[1:] for each in parts] if is_wrapped else parts


def _splits(parts: list[Parts]) -> list[str]:
    """The first level's folders that are splits. Beside `bus` and `car`, `train` is a class."""
    inside = _subfolders(parts)
    named = [name for name in inside if split_in(name)]
    if len(set(map(split_in, named))) == 1:  # freight_train, night_train
        named = list(filter(is_split, named))
    share_classes = any(inside[a] & inside[b] for a, b in combinations(named, 2))
    are_telling = any(inside.values()) or (len(named) > 1 and all(map(is_split, named)))
    return named if share_classes or (len(named) == len(inside) and are_telling) else []


def _subfolders(parts: list[Parts]) -> dict[str, set[str]]:
    inside: dict[str, set[str]] = defaultdict(set)
    for each in filter(None, parts):
        inside[each[0]].update(map(class_key, _within_split(each, [each[0]])[:1]))
    return inside


def _within_split(parts: Parts, splits: list[str]) -> Parts:
    if not parts or parts[0] not in splits:
        return ()
    is_doubled = len(parts) > 2 and parts[0] == parts[1]  # as unpacking train.zip leaves it
    return parts[2:] if is_doubled else parts[1:]


def _visible(folder: Path) -> list[Path]:
    entries = sorted(folder.iterdir())
    return [p for p in entries if not (SYSTEM_NAME.fullmatch(p.name) or HIDDEN_NAME.match(p.name))]


def _image_files(folder: Path, ancestors: frozenset[Path], found: Folder) -> Iterator[Path]:
    if (real := folder.resolve()) in ancestors:  # a link back up the tree
        return
    for entry in sorted(folder.iterdir()):
        if SYSTEM_NAME.fullmatch(entry.name):
            continue
        if HIDDEN_NAME.match(entry.name):
            if entry.is_dir() and any(map(looks_like_image, entry.rglob("*"))):
                found.remarks.append(f"{entry} is left out, because a dot hides it.")
        elif entry.is_symlink() and not entry.exists():
            found.skipped[str(entry)] = f"it is a link to {entry.readlink()}, which is not there"
        elif entry.is_dir():
            yield from _image_files(entry, ancestors | {real}, found)
        elif looks_like_image(entry):
            yield entry
