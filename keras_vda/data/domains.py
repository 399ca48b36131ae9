"""A domain: image files and, if it has them, their class names."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from keras_vda.common import Array
from keras_vda.data.images import (
    FOREIGN_SUFFIXES,
    READABLE_SUFFIXES,
    UnreadableImageError,
    in_threads,
    pixel_digest,
    read_image,
)
from keras_vda.data.manifests import MANIFEST_SUFFIXES, read_manifest
from keras_vda.errors import InputError, abridged

UNLABELLED = -1
SYSTEM_NAMES = frozenset(
    {"__macosx", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"}
)
CHECK_CHUNK = 128


@dataclass(frozen=True)
class Domain:
    """The files of one domain. Training never receives one; see `keras_vda.data.tasks`.

    Attributes:
        name: What messages and results call it.
        paths: The image files.
        labels: For each file, its class name or None.
        labels_are_folders: Subfolders may just as well be dates or cameras.
        class_order: The order of the classes, where the data states one.
        titles: What to call each file, where its path means nothing to the user.
        digests: Each image's `pixel_digest`, once the domain is `checked`.
        skipped: Files that were left out, with the reason.
    """

    name: str
    paths: list[Path]
    labels: list[str | None]
    labels_are_folders: bool = False
    class_order: list[str] | None = None
    titles: list[str] | None = None
    digests: list[bytes] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def image_names(self) -> list[str]:
        return self.titles or [str(path) for path in self.paths]

    def subset(self, rows: Sequence[int]) -> Self:
        return replace(
            self,
            paths=[self.paths[i] for i in rows],
            labels=[self.labels[i] for i in rows],
            titles=self.titles and [self.titles[i] for i in rows],
            digests=self.digests and [self.digests[i] for i in rows],
        )

    def indices(self, class_names: Sequence[str]) -> Array:
        """Each label's place in `class_names`; `UNLABELLED` if it is absent or unknown."""
        exact = {name: i for i, name in enumerate(class_names)}
        loose = {class_key(name): i for i, name in enumerate(class_names)}
        places = {
            y: exact.get(y, loose.get(class_key(y), UNLABELLED)) for y in set(self.labels) if y
        }
        return np.array([places.get(label or "", UNLABELLED) for label in self.labels], "int32")

    def unknown_classes(self, class_names: Sequence[str]) -> list[str]:
        labelled = zip(self.labels, self.indices(class_names), strict=True)
        return sorted({label for label, index in labelled if label and index == UNLABELLED})


def read_domain(
    location: str | os.PathLike[str], root: str | os.PathLike[str] | None = None
) -> Domain:
    """List the images of a folder, a list file, a CSV or TSV manifest, or one image file.

    Args:
        location: In a folder, the first level of subfolders names the classes.
        root: Where the images of a list or manifest are, if not where it says.
    """
    path = Path(location).expanduser()
    if not os.fspath(location) or not path.exists():
        raise InputError(f"There is no folder or file {os.fspath(location)!r}.")
    if path.is_dir():
        return _read_folder(path)
    if path.suffix.lower() in MANIFEST_SUFFIXES:
        paths, labels = read_manifest(path, None if root is None else Path(root).expanduser())
        return Domain(str(path), paths, [label and _composed(label) for label in labels])
    if not _looks_like_image(path):
        raise InputError(
            f"{path} is not a folder, an image, or a list ({', '.join(MANIFEST_SUFFIXES)})."
        )
    return Domain(str(path), [path], [None])


def checked(
    domain: Domain, strict: bool = False, count: Callable[[int], None] = lambda images: None
) -> Domain:
    """The readable images, with their digests. No file can then stop a run halfway."""

    def examine(path: Path) -> bytes | str:
        try:
            return pixel_digest(read_image(path))
        except UnreadableImageError as error:
            return error.reason

    results: list[bytes | str] = []
    for start in range(0, len(domain), CHECK_CHUNK):
        chunk = domain.paths[start : start + CHECK_CHUNK]
        results += in_threads(examine, chunk)
        count(len(chunk))
    named = zip(domain.image_names, results, strict=True)
    skipped = domain.skipped | {name: why for name, why in named if isinstance(why, str)}
    digests = [result for result in results if isinstance(result, bytes)]
    listing = abridged(f"{name} ({why})" for name, why in skipped.items())
    if not digests:
        raise InputError(f"None of the images of {domain.name} can be read: {listing}.")
    if skipped and strict:
        raise InputError(f"Unreadable files: {listing}. Mend them, or leave out --strict.")
    readable = domain.subset([i for i, result in enumerate(results) if isinstance(result, bytes)])
    return replace(readable, digests=digests, skipped=skipped)


def class_names_of(sources: Sequence[Domain]) -> list[str]:
    """The classes of the source domains, in output order."""
    names: dict[str, str] = {}
    for domain in sources:
        if unlabelled := [
            p for p, y in zip(domain.image_names, domain.labels, strict=True) if not y
        ]:
            raise InputError(
                f"A source needs a class for every image, as a subfolder or in a list. In "
                f"{domain.name} these have none: {abridged(unlabelled, 3)}."
            )
        own = domain.class_order or sorted({y for y in domain.labels if y}, key=_class_order)
        # Folders `A` and `a` were made apart on purpose; in a list they are one class.
        for name in own:
            key = class_key(name)
            is_distinct = domain.labels_are_folders and names.get(key) in own and names[key] != name
            names.setdefault(f"/{name}" if is_distinct else key, name)
    found = list(names.values())
    if len(found) < 2:
        raise InputError(
            f"A classifier needs at least two classes, but the source has only {found[0]!r}. Give "
            "the folder whose subfolders are the classes."
        )
    share_an_order = all(domain.class_order == found for domain in sources)
    return found if len(sources) == 1 or share_an_order else sorted(found, key=_class_order)


def class_key(name: str) -> str:
    """Equal for `Alarm Clock`, `alarm_clock` and `alarm  clock`."""
    return " ".join(_composed(name).casefold().replace("_", " ").split())


def _class_order(name: str) -> tuple[float, str]:
    """Numbered classes keep their numbers' order; others sort as text."""
    return (int(name) if name.isdecimal() else np.inf), name


def _composed(name: str) -> str:
    """macOS stores accents decomposed; other systems do not."""
    return unicodedata.normalize("NFC", name)


def _read_folder(folder: Path) -> Domain:
    paths = list(_image_files(folder, frozenset()))
    if not paths:
        raise InputError(f"There are no images in {folder} or its subfolders.")
    parts = [path.relative_to(folder).parts for path in paths]
    if all(len(p) > 2 and p[0].lower() == "images" for p in parts):  # Office-31's layout
        parts = [p[1:] for p in parts]
    labels = [_composed(p[0]) if len(p) > 1 else None for p in parts]
    return Domain(str(folder), paths, labels, labels_are_folders=True)


def _image_files(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in ancestors:  # a link back up the tree
        return
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name.lower() in SYSTEM_NAMES:
            continue
        if entry.is_dir():
            yield from _image_files(entry, ancestors | {real})
        elif _looks_like_image(entry):
            yield entry


def _looks_like_image(path: Path) -> bool:
    if path.exists() and not path.is_file():  # reading a pipe would never return
        return False
    if path.suffix.lower() in READABLE_SUFFIXES | FOREIGN_SUFFIXES:
        return True
    try:
        read_image(path)
    except UnreadableImageError:
        return False
    return True
