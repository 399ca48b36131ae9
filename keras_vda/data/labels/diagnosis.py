"""Warnings about data that can be trained on, but may not be what its owner thinks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from keras_vda.common import UNLABELLED, Array
from keras_vda.data.labels.columns import ONE_HOT
from keras_vda.data.labels.domains import Domain
from keras_vda.data.labels.names import UNKNOWN
from keras_vda.errors import abridged

FEW_TARGET_IMAGES_PER_CLASS = 2
IMBALANCE_RATIO = 10


def how_read(domain: Domain, class_names: Sequence[str]) -> Iterator[str]:
    """What was taken for granted in reading its labels."""
    yield from domain.remarks
    is_labelled = (domain.indices(class_names) != UNLABELLED).any()
    if domain.splits:
        yield f"{domain.name} has the splits {abridged(domain.splits)}. They are used together."
    if domain.label_column == ONE_HOT and is_labelled:
        names = abridged(sorted({label for label in domain.labels if label}))
        yield f"The columns {names} of {domain.name} are taken for one-hot labels."
    elif domain.label_column and domain.columns and is_labelled:
        yield f"The column {domain.label_column} of {domain.name} is taken for its labels."


def how_scored(target: Domain, class_names: Sequence[str]) -> Iterator[str]:
    """That, and what becomes of labels that are no class."""
    yield from how_read(target, class_names)
    truth = target.truth(class_names)
    unknown, is_labelled = target.unknown_classes(class_names), (truth != UNLABELLED).any()
    scored = {label for label, place in zip(target.labels, truth, strict=True) if place >= 0}
    if target.columns and not is_labelled:
        yield (
            f"{target.name} counts as unlabelled. To score it by one of its columns "
            f"({abridged(target.columns, 8)}), give that as --label-column."
        )
    elif unknown and target.labels_are_folders and not is_labelled:
        yield (
            f"The subfolders of {target.name} ({abridged(unknown, 3)}) are not classes of the "
            "source, so it counts as unlabelled."
        )
    elif left_out := sorted(set(unknown) - scored):
        yield f"In {target.name}, the images of {abridged(left_out, 20)} count as unlabelled."
    if foreign := sorted(set(unknown) & scored - {UNKNOWN}):
        yield (
            f"{target.name} has classes that the source lacks: {abridged(foreign, 20)}. For their "
            f"images, only {UNKNOWN} counts as right."
        )


def class_sizes(labels: Array, class_names: list[str], target_size: int) -> Iterator[str]:
    counts = np.ma.masked_equal(np.bincount(labels, minlength=len(class_names)), 0)
    if unseen := [class_names[i] for i in np.flatnonzero(counts.data == 0)]:
        yield f"The source has no image of the classes {abridged(unseen)}."
    if single := [class_names[i] for i in np.flatnonzero(counts.data == 1)]:
        yield f"These classes have only one source image: {abridged(single)}."
    if counts.max() >= IMBALANCE_RATIO * counts.min():
        yield (
            f"The source is imbalanced: {counts.max()} images of {class_names[counts.argmax()]}, "
            f"{counts.min()} of {class_names[counts.argmin()]}. Rare classes may be learnt poorly."
        )
    if target_size < FEW_TARGET_IMAGES_PER_CLASS * len(class_names):
        yield (
            f"The target has only {target_size} images for {len(class_names)} classes. So few "
            "give adaptation little to go on."
        )


def in_two_classes(domains: Sequence[Domain], class_names: Sequence[str]) -> Iterator[str]:
    copies: dict[bytes, dict[int, str]] = defaultdict(dict)
    for domain in domains:
        labels = domain.indices(class_names).tolist()
        for digest, label, name in zip(domain.digests, labels, domain.image_names, strict=False):
            if label != UNLABELLED:
                copies[digest].setdefault(label, name)
    if found := [
        " and ".join(names.values()) for names in copies.values() if len({*names.values()}) > 1
    ]:
        yield f"The same picture is in different classes: {abridged(found, 3)}. Keep one of each."


def also_in_source(sources: Sequence[Domain], side: Sequence[Domain], kind: str) -> Iterator[str]:
    in_source = {digest for domain in sources for digest in domain.digests}
    digests = [digest for domain in side for digest in domain.digests]
    if shared := sum(digest in in_source for digest in digests):
        yield (
            f"{shared} of the {len(digests)} {kind} images are also in the source. The model has "
            "learnt their labels, so accuracy on them says nothing about new images."
        )
