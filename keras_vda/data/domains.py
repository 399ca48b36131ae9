"""A domain: image files and, if it has them, their class names."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from keras_vda.common import Array, T
from keras_vda.data.columns import Columns
from keras_vda.data.folders import ARCHIVE_SUFFIXES, read_folder
from keras_vda.data.formats import UnreadableImageError, looks_like_image
from keras_vda.data.images import ImagePath, ScaledPath, measure_scales, pixel_digest, with_image
from keras_vda.data.manifests import MANIFEST_SUFFIXES, read_manifest
from keras_vda.data.names import UNKNOWN, class_key, is_split, missing_marks, with_unknown
from keras_vda.data.scales import Scales
from keras_vda.data.threads import in_threads
from keras_vda.errors import InputError, abridged

UNLABELLED = -1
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
        numbers: A list's labels if they are numbers, for which `labels` may have names.
        columns: The columns of a manifest that calls none of them the label.
        label_column: The one among those that is taken for it.
        splits: Subfolders such as `train` and `test`, whose images are pooled.
        scales: Of its deep pixels, once it is `scaled`.
        digests: Each image's `pixel_digest`, once it is `checked`.
        skipped: Files that were left out, with the reason.
        remarks: What else the user should know about the way that it was read.
    """

    name: str
    paths: list[Path]
    labels: list[str | None]
    labels_are_folders: bool = False
    class_order: list[str] | None = None
    titles: list[str] | None = None
    numbers: list[str | None] | None = None
    columns: Columns = field(default_factory=dict)
    label_column: str | None = None
    splits: list[str] = field(default_factory=list)
    scales: Scales = field(default_factory=dict)
    digests: list[bytes] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def image_names(self) -> list[str]:
        return self.titles or [str(path) for path in self.paths]

    @property
    def scaled_paths(self) -> list[ImagePath]:
        """What to read the images from."""
        return [ScaledPath(path, self.scales) if self.scales else path for path in self.paths]

    def subset(self, rows: Sequence[int]) -> Self:
        def take(values: list[T]) -> list[T]:
            return [values[i] for i in rows]

        return replace(
            self,
            paths=take(self.paths),
            labels=take(self.labels),
            titles=self.titles and take(self.titles),
            numbers=self.numbers and take(self.numbers),
            columns={header: take(cells) for header, cells in self.columns.items()},
            digests=self.digests and take(self.digests),
        )

    def indices(self, class_names: Sequence[str]) -> Array:
        """Each label's place in `class_names`; `UNLABELLED` if it is absent or unknown."""
        exact = {name: i for i, name in enumerate(class_names)}
        loose = {class_key(name): i for i, name in enumerate(class_names)}
        places = {
            y: exact.get(y, loose.get(class_key(y), UNLABELLED)) for y in set(self.labels) if y
        }
        return np.array([places.get(label or "", UNLABELLED) for label in self.labels], "int32")

    def truth(self, class_names: Sequence[str]) -> Array:
        """Each label's place in `with_unknown(class_names)`, or `UNLABELLED`.

        If no label is a class, they are taken for something else, such as dates or cameras.
        """
        answers = with_unknown(class_names)
        places = self.indices(answers)
        if (places != UNLABELLED).any():
            others = set(self.unknown_classes(answers))
            others -= {*missing_marks(others), *filter(is_split, others)}
            places[[label in others for label in self.labels]] = answers.index(UNKNOWN)
        return places

    def unknown_classes(self, class_names: Sequence[str]) -> list[str]:
        labelled = zip(self.labels, self.indices(class_names), strict=True)
        return sorted({label for label, index in labelled if label and index == UNLABELLED})


def read_domain(
    location: str | os.PathLike[str], root: str | os.PathLike[str] | None = None
) -> Domain:
    """List the images of a folder, a list file, a manifest, or one image file.

    Args:
        location: In a folder, the first level of subfolders names the classes.
        root: Where the images of a list or manifest are, if not where it says.
    """
    path = Path(location).expanduser()
    if not os.fspath(location) or not path.exists():
        link = f" It is a link to {path.readlink()}." if path.is_symlink() else ""
        raise InputError(f"There is no folder or file {os.fspath(location)!r}.{link}")
    if path.is_dir():
        return Domain(str(path), labels_are_folders=True, **read_folder(path)._asdict())
    if path.suffix.lower() in MANIFEST_SUFFIXES:
        manifest = read_manifest(path, None if root is None else Path(root).expanduser())
        return Domain(str(path), **manifest._asdict())
    if path.suffix.lower() in ARCHIVE_SUFFIXES:
        raise InputError(f"{path} is an archive. Unpack it, and give the folder.")
    if not looks_like_image(path):
        raise InputError(
            f"{path} is not a folder, an image, or a list ({', '.join(MANIFEST_SUFFIXES)})."
        )
    return Domain(str(path), [path], [None])


def scaled(domain: Domain, known: Sequence[Scales] = (), related: Sequence[Scales] = ()) -> Domain:
    """With a scale for its deep pixels; see `measure_scales`."""
    return replace(domain, scales=measure_scales(domain.paths, known, related))


def checked(
    domain: Domain,
    strict: bool = False,
    count: Callable[[int], None] = lambda images: None,
    known: Sequence[Scales] = (),
    related: Sequence[Scales] = (),
) -> Domain:
    """The readable images, `scaled`, with their digests. No file can then stop a run halfway."""
    domain, remarks = scaled(domain, known, related), Remarks()
    files = list(zip(domain.image_names, domain.scaled_paths, strict=True))

    def examine(file: tuple[str, ImagePath]) -> bytes | str:
        try:
            return with_image(file[1], pixel_digest, remarks.about(file[0]))
        except UnreadableImageError as error:
            return error.reason

    results: list[bytes | str] = []
    for start in range(0, len(domain), CHECK_CHUNK):
        chunk = files[start : start + CHECK_CHUNK]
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
    notes = domain.remarks + remarks.sentences()
    if lost := sorted({y for y in domain.labels if y} - set(readable.labels)):
        notes.append(f"In {domain.name}, no image of {abridged(lost)} can be read.")
    return replace(readable, digests=digests, skipped=skipped, remarks=notes)


class Remarks:
    """Gathers what is said about single images, so that each thing is said once."""

    def __init__(self) -> None:
        self._names: dict[str, list[str]] = defaultdict(list)

    def about(self, name: str) -> Callable[[str], None]:
        return lambda remark: self._names[remark].append(name)

    def sentences(self) -> list[str]:
        return [f"{abridged(sorted(who), 3)}: {what}." for what, who in sorted(self._names.items())]


def class_names_of(sources: Sequence[Domain]) -> list[str]:
    """The classes of the source domains, in output order."""
    names: dict[str, str] = {}
    for domain in sources:
        _check_all_labelled(domain)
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


def why_unlabelled(domain: Domain) -> str:
    """What to do about images without a label."""
    if domain.columns and not domain.label_column:
        return (
            f"Of its columns {abridged(domain.columns, 8)}, name the one with the class `label`. "
            "Columns of ones and zeros must have a single one in each row."
        )
    if domain.splits:
        return f"It has the splits {abridged(domain.splits)}: give one that has class folders."
    return "Use class folders, or a list with labels."


def _check_all_labelled(domain: Domain) -> None:
    named = zip(domain.image_names, domain.labels, strict=True)
    if unlabelled := [name for name, label in named if not label]:
        raise InputError(
            f"A source needs a class for every image. In {domain.name} these have none: "
            f"{abridged(unlabelled, 3)}. {why_unlabelled(domain)}"
        )
    if domain.labels_are_folders or domain.class_order:
        return
    folders = {path.parent.name for path in domain.paths}
    if marks := [mark for mark in missing_marks(domain.labels) if mark not in folders]:
        raise InputError(
            f"In {domain.name}, these labels look missing: {', '.join(marks)}. A source needs a "
            "class for every image, so fill them in or delete their rows. If one is a class, "
            "give it another name."
        )


def _class_order(name: str) -> tuple[float, str]:
    """Numbered classes keep their numbers' order; others sort as text."""
    return (int(name) if name.isdecimal() else np.inf), name
