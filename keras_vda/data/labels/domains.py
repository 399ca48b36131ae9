"""A domain: image files and, if it has them, their class names."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from keras_vda.common import UNLABELLED, Array, T
from keras_vda.data.images.formats import UnreadableImageError, looks_like_image
from keras_vda.data.images.reading import (
    ImagePath,
    ScaledPath,
    measure_scales,
    pixel_digest,
    with_image,
)
from keras_vda.data.images.scales import Scales
from keras_vda.data.labels.columns import header_key
from keras_vda.data.labels.finding import archive_of
from keras_vda.data.labels.folders import ARCHIVE_SUFFIXES, read_folder
from keras_vda.data.labels.manifests import MANIFEST_SUFFIXES, NO_HINTS, Hints, read_manifest
from keras_vda.data.labels.names import (
    UNKNOWN,
    UNTAGGED,
    class_key,
    is_split,
    missing_marks,
    mixtures,
    with_unknown,
)
from keras_vda.errors import InputError, abridged
from keras_vda.threads import in_threads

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
        columns: A manifest's headers beside the path's, unless the labels' is usual or was named.
        label_column: The one among those that is taken for it.
        path_column: That which has the images.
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
    columns: list[str] = field(default_factory=list)
    label_column: str | None = None
    path_column: str | None = None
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
    def lasting_paths(self) -> list[Path]:
        """For a zipped image, its place in the archive rather than its copy in the cache."""
        names = map(Path, self.image_names)
        return [n if archive_of(n) else path for n, path in zip(names, self.paths, strict=True)]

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

    def doubtful_labels(self, class_names: Sequence[str] = ()) -> list[str]:
        """Those that are none of these, and look like no label or like several."""
        own = {label for label in self.labels if label}
        found = {label for label in own if UNTAGGED.fullmatch(label)}
        is_list = not (self.labels_are_folders or self.class_order)
        if is_list and (marks := {*missing_marks(own), *mixtures(own, class_names)}):
            found |= marks - {path.parent.name for path in self.paths}
        return sorted(found.intersection(self.unknown_classes(class_names)))

    def unknown_classes(self, class_names: Sequence[str]) -> list[str]:
        labelled = zip(self.labels, self.indices(class_names), strict=True)
        return sorted({label for label, index in labelled if label and index == UNLABELLED})


def read_domain(location: str | os.PathLike[str], hints: Hints = NO_HINTS) -> Domain:
    """List the images of a folder, a list file, a manifest, or one image file.

    In a folder, the first level of subfolders names the classes.
    """
    path = Path(location).expanduser()
    if not os.fspath(location) or not path.exists():
        link = f" It is a link to {path.readlink()}." if path.is_symlink() else ""
        raise InputError(f"There is no folder or file {os.fspath(location)!r}.{link}")
    if path.is_dir():
        return Domain(str(path), labels_are_folders=True, **read_folder(path)._asdict())
    if path.suffix.lower() in MANIFEST_SUFFIXES:
        return Domain(str(path), **read_manifest(path, hints)._asdict())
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
        raise InputError(f"Unreadable files: {listing}. Mend them, or move them away.")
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


def class_names_of(sources: Sequence[Domain], meant: Sequence[str] = ()) -> list[str]:
    """In output order. Those that are `meant` are classes, whatever they look like."""
    names: dict[str, str] = {}
    for domain in sources:
        _check_all_labelled(domain, meant)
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


def check_columns(hints: Hints, domains: Sequence[Domain]) -> None:
    """Refuses a `--label-column` or a `--path-column` that none of them has."""
    for kind in ("label", "path"):
        used = [header_key(getattr(each, f"{kind}_column") or "") for each in domains]
        if (name := getattr(hints, f"{kind}_column")) and header_key(name) not in used:
            raise InputError(f"No table has the --{kind}-column {name!r}. Check its spelling.")


def why_unlabelled(domain: Domain) -> str:
    """What to do about images without a label."""
    if domain.columns and not domain.label_column:
        return (
            f"Of its columns {abridged(domain.columns, 8)}, give the one with the class as "
            "--label-column. One-hot columns must be the only ones, with a single 1 in each row."
        )
    if domain.splits:
        return f"It has the splits {abridged(domain.splits)}: give one that has class folders."
    return "Use class folders, or a list with labels."


def _check_all_labelled(domain: Domain, meant: Sequence[str]) -> None:
    named = zip(domain.image_names, domain.labels, strict=True)
    if unlabelled := [name for name, label in named if not label]:
        raise InputError(
            f"A source needs a class for every image. In {domain.name} these have none: "
            f"{abridged(unlabelled, 3)}. {why_unlabelled(domain)}"
        )
    if doubtful := domain.doubtful_labels(meant):
        raise InputError(
            f"In {domain.name}, these labels look missing, or like several classes: "
            f"{abridged(doubtful, 10)}. A source needs one class for each image, so mend or remove "
            "those. If one is a class, give it as --allow-class."
        )


def _class_order(name: str) -> tuple[float, str]:
    """Numbered classes keep their numbers' order; others sort as text."""
    return (int(name) if name.isdecimal() else np.inf), name
