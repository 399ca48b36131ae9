"""A task: the domains of one run, and the part of them that training may see."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_vda.common import UNLABELLED, Array, Config, sample_with
from keras_vda.data.images.reading import ImagePath
from keras_vda.data.labels import diagnosis, target_labels
from keras_vda.data.labels.descriptions import read_descriptions
from keras_vda.data.labels.domains import Domain, class_names_of, why_unlabelled
from keras_vda.data.labels.matching import by_number, class_numbers_of, matched
from keras_vda.data.labels.names import UNKNOWN, class_key, with_unknown
from keras_vda.data.labels.shares import class_shares_of
from keras_vda.errors import InputError, abridged

LABELLED_SHARE = 1 / 3  # of the labelled images that training draws, for those of the target


@dataclass(frozen=True)
class Images:
    paths: list[ImagePath]
    digests: list[bytes]

    def __len__(self) -> int:
        return len(self.paths)

    def __add__(self, other: "Images") -> "Images":
        return Images(self.paths + other.paths, self.digests + other.digests)

    def take(self, rows: Iterable[int]) -> "Images":
        rows = list(rows)
        return Images([self.paths[i] for i in rows], [self.digests[i] for i in rows])


@dataclass(frozen=True)
class TrainingData:
    """All that training sees of a task. It has no place for the target's own labels.

    Images are sorted by content: in the order of their folders, a target's rows would depend on
    its labels.

    Attributes:
        labelled: The images of `target` that the user has labelled for training.
        stated_shares: Of the target's classes, as the user gave them. NaN for one left out.
    """

    source: Images
    source_labels: Array
    target: Images
    num_classes: int
    class_texts: Sequence[str] = ()  # each class's description, or else its name
    labelled: Images = field(default_factory=lambda: Images([], []))
    given_labels: Array = field(default_factory=lambda: np.empty(0, "int32"))
    stated_shares: Array | None = None
    held_out: Images = field(default_factory=lambda: Images([], []))
    held_out_labels: Array = field(default_factory=lambda: np.empty(0, "int32"))

    @cached_property
    def examined(self) -> Images:
        """The target images that `auto` decides about: all that its estimator would take."""
        labelled = set(self.labelled.digests)
        rows = np.flatnonzero([digest in labelled for digest in self.target.digests])
        return self.target.take(sample_with(rows, len(self.target)))

    def with_labelled_in_source(self) -> "TrainingData":
        """They are repeated so as not to be swamped, though none outweighs a source class."""
        if not (count := len(self.labelled)):
            return self
        wanted = len(self.source) * LABELLED_SHARE / (1 - LABELLED_SHARE) / count
        repeats = max(1, round(min(wanted, len(self.source) / self.num_classes)))
        rows = np.tile(np.arange(count), repeats)
        labels = self.given_labels[rows]
        if self.source_labels.ndim > 1:
            labels = np.eye(self.num_classes, dtype="float32")[labels]
        return replace(
            self,
            source=self.source + self.labelled.take(rows),
            source_labels=np.concatenate([self.source_labels, labels]),
            labelled=self.labelled.take([]),
            given_labels=self.given_labels[:0],
        )

    def holding_out(self, share: float) -> "TrainingData":
        """With that share of each source class set aside, though never its last image."""
        held = np.zeros(len(self.source), bool)
        for label in range(self.num_classes):
            rows = np.flatnonzero(self.source_labels == label)
            held[rows[: min(math.ceil(round(share * len(rows), 6)), len(rows) - 1)]] = True
        return replace(
            self,
            source=self.source.take(np.flatnonzero(~held)),
            source_labels=self.source_labels[~held],
            held_out=self.source.take(np.flatnonzero(held)),
            held_out_labels=self.source_labels[held],
        )


class Classes(NamedTuple):
    """Those of a finished run, for a task that goes on from it."""

    names: list[str]
    numbers: dict[str, str]  # as `class_numbers_of` gives them
    learnt: frozenset[bytes]  # the digests of the target images that it had labels for


class Task:
    """Checked domains with their classes matched by name.

    Args:
        sources: Labelled domains.
        targets: Domains to adapt to. Their labels, if any, serve only to score the result.
        validation: A few labelled target images, likewise.
        train_splits: If given, these are adapted to, and `targets` are only scored.
        by_class: The task's accuracy is the mean of its classes' accuracies.
        descriptions: A file that says what the classes look like.
        labelled: Target images with labels to train on. They are not scored.
        classes: In place of those of the `sources`, which may then be none.
        target_shares: As the setting holds them. Likewise `closed_set` and `allow_class`.

    Attributes:
        answered: `labelled`, with the foreign images that a closed set does not learn from.
        new_classes: Those that only `labelled` has.
        answers: The class names and `UNKNOWN`. Labels and predictions are places in this list.
    """

    def __init__(
        self,
        sources: Sequence[Domain],
        targets: Sequence[Domain],
        validation: Sequence[Domain] = (),
        train_splits: Sequence[Domain] = (),
        by_class: bool = False,
        descriptions: Path | None = None,
        labelled: Sequence[Domain] = (),
        classes: Classes | None = None,
        target_shares: Sequence[str] = (),
        closed_set: bool = False,
        allow_class: Sequence[str] = (),
    ) -> None:
        self.class_numbers = classes.numbers if classes else class_numbers_of(sources)
        self.sources = [by_number(domain, self.class_numbers) for domain in sources]
        known = classes.names if classes else class_names_of(self.sources, allow_class)
        self.answered = list(labelled)
        if closed_set and UNKNOWN not in map(class_key, known):
            labelled = list(map(target_labels.without_unknown, labelled))
        self.by_class, self.labelled = by_class, list(labelled)
        self.new_classes = target_labels.new_classes(labelled, known)
        self.class_names = known + self.new_classes
        if self.new_classes and known[-1] == UNKNOWN:  # which stays the last
            self.class_names = known[:-1] + self.new_classes + known[-1:]
        self._stated_shares = class_shares_of(target_shares, self.class_names)
        self._goes_on = classes is not None
        self._given = target_labels.by_digest(labelled, self.class_names)
        self._learnt = {*self._given, *(classes.learnt if classes else ())}
        self.answers = with_unknown(self.class_names)
        described = read_descriptions(descriptions, self.class_names) if descriptions else {}
        self.class_texts = [described.get(name, name) for name in self.class_names]
        self.targets, self.validation, self.adapted_to = (
            [matched(domain, self.class_names, self.class_numbers) for domain in side]
            for side in (targets, validation, train_splits or targets)
        )
        for domain in self.validation:
            require_labels(domain, self.class_names)
        present = set(self._truth(self.sources).tolist())
        if len(present) < 2 and not classes:
            unseen = [name for i, name in enumerate(self.class_names) if i not in present]
            raise InputError(f"The source has no image of the classes {abridged(unseen)}.")

    def labels(self, domains: Sequence[Domain]) -> Array:
        """To score by. An image whose label was trained on has none."""
        labels = self._truth(domains)
        if self._learnt:
            labels[[digest in self._learnt for digest in images_of(domains).digests]] = UNLABELLED
        return labels

    def _truth(self, domains: Sequence[Domain]) -> Array:
        places = [domain.truth(self.class_names) for domain in domains]
        return np.concatenate([np.empty(0, "int32"), *places])

    @cached_property
    def training_data(self) -> TrainingData:
        source, target = images_of(self.sources), images_of(self.adapted_to)
        labels = self._truth(self.sources)
        order = sorted(range(len(source)), key=lambda i: (source.digests[i], labels[i]))
        labelled, own = images_of(self.labelled), set(target.digests)
        rows = {digest: row for row, digest in enumerate(labelled.digests)}
        target += labelled.take(row for digest, row in rows.items() if digest not in own)
        return TrainingData(
            source.take(order),
            labels[order],
            target.take(sorted(range(len(target)), key=target.digests.__getitem__)),
            len(self.class_texts),
            self.class_texts,
            labelled.take(rows[digest] for digest in sorted(rows)),
            np.array([self._given[digest] for digest in sorted(rows)], "int32"),
            self._stated_shares,
        )

    @property
    def domains(self) -> list[Domain]:
        return [*self.sources, *self.adapted_to, *self.targets, *self.validation, *self.labelled]

    @property
    def target_names(self) -> list[str]:
        return [name for domain in self.targets for name in domain.image_names]

    @property
    def unknown_images(self) -> int:
        """How many of those that are scored have a class that the source lacks."""
        return int((self.labels([*self.targets, *self.validation]) == len(self.class_names)).sum())

    @property
    def skipped(self) -> dict[str, str]:
        return {name: why for domain in self.domains for name, why in domain.skipped.items()}

    def summary(self) -> Config:
        """Counts, and digests that change with any image or label."""
        return dict(self._summary)

    @cached_property
    def _summary(self) -> Config:
        data = self.training_data
        scored = [*self.targets, *self.validation]
        # Format version 1 counts an image of no source class as unlabelled here.
        labels = [y for domain in scored for y in domain.indices(self.class_names).tolist()]
        optional = {}
        if self.class_texts != self.class_names:
            optional["descriptions_digest"] = _digest(self.class_texts)
        if self._given:
            optional["labels_digest"] = _digest(sorted(self._given.items()))
        return optional | {
            "classes": len(self.class_names),
            "source_images": len(data.source),
            "target_images": len(data.target),
            "source_digest": _digest(data.source.digests, data.source_labels.tolist()),
            "target_digest": _digest(data.target.digests),
            "class_names_digest": _digest(self.class_names),
            "scoring_digest": _digest(images_of(scored).digests, labels),
        }

    def warnings(self) -> list[str]:
        names, data = self.class_names, self.training_data
        found = [f"Skipped {name}: {why}." for name, why in self.skipped.items()]
        for domain in self.domains:
            found += diagnosis.how_read(domain, names)
        for domain in [*self.targets, *self.validation]:
            found += diagnosis.how_scored(domain, names)
        if self.sources and not self._goes_on:  # or else its parent has said it
            taught = [name for name in names if name not in self.new_classes]
            labels = np.concatenate([domain.indices(taught) for domain in self.sources])
            found += diagnosis.class_sizes(labels, taught, len(data.target))
        found += target_labels.doubts(self.new_classes, self.answers, data.given_labels.tolist())
        scored = [*self.targets, *self.validation]
        if unscored := int((self._truth(scored) != self.labels(scored)).sum()):
            found.append(f"{unscored} target images are not scored: their labels were trained on.")
        found += diagnosis.in_two_classes(self.domains, names)
        found += diagnosis.also_in_source(self.sources, self.adapted_to, "target")
        found += diagnosis.also_in_source(self.sources, self.validation, "--target-val")
        return list(dict.fromkeys(found))


def images_of(domains: Sequence[Domain]) -> Images:
    return sum((Images(each.scaled_paths, each.digests) for each in domains), Images([], []))


def require_labels(domain: Domain, class_names: Sequence[str]) -> None:
    """Refuses a domain of which no image can be scored."""
    unknown = domain.unknown_classes(class_names)
    if unknown and (domain.truth(class_names) == UNLABELLED).all():
        column = f" in its column {domain.label_column}" if domain.label_column else ""
        raise InputError(
            f"{domain.name} has only unknown classes{column}: {abridged(unknown, 20)}. The known "
            f"ones are {abridged(class_names, 10)}. If that is meant, label its images {UNKNOWN}."
        )
    if not any(domain.labels):
        raise InputError(f"{domain.name} has no labels. {why_unlabelled(domain)}")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
