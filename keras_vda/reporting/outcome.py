"""What a run found: its figures, its warnings, and whether adaptation helped."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keras_vda.common import Array, Config
from keras_vda.data.domains import UNLABELLED
from keras_vda.data.tasks import Task
from keras_vda.reporting.metrics import (
    accuracy,
    class_shares,
    classification_figures,
    effective_classes,
    paired_gain,
)

COLLAPSED_SHARE = 0.9  # of the images in one class
SHRUNK_VARIETY = 0.5  # of source-only's effective classes
SPREAD_VARIETY = 1.4
FEWEST_FOR_COLLAPSE = 10  # images; fewer may well be of one class


class Snapshot(NamedTuple):
    """One model's view of a task."""

    probabilities: Array  # of the target images, then of the validation images
    source_embedding: Array  # of the first rows of `Task.training_data`
    target_embedding: Array


class Outcome:
    """Compares the `adapted` model with the source-only `reference`.

    Args:
        starting: The probabilities of the model that FixBi started from.

    Attributes:
        before: The reference's probabilities for the target images.
        after: The adapted model's.
    """

    def __init__(
        self,
        task: Task,
        adapted: Snapshot,
        reference: Snapshot,
        starting: Array | None,
        history: list[Config],
    ) -> None:
        self.task, self.adapted, self.reference = task, adapted, reference
        self.starting, self.history = starting, history
        self.labels = task.labels(task.targets)
        self.names = [name for domain in task.targets for name in domain.image_names]
        self.paths = [path for domain in task.targets for path in domain.paths]
        self.before = reference.probabilities[: len(self.labels)]
        self.after = adapted.probabilities[: len(self.labels)]
        self.is_adapted = adapted is not reference

    def predictions(self) -> Iterator[tuple[str, str, float]]:
        for name, row in zip(self.names, self.after, strict=True):
            yield name, self.task.class_names[row.argmax()], round(float(row.max()), 6)

    def evidence(self) -> tuple[Array, Array, Array] | None:
        """The labels to judge by, and both models' classes for those images."""
        count = len(self.labels)
        labels, rows = self.labels, slice(count)
        if self.task.validation:
            labels, rows = self.task.labels(self.task.validation), slice(count, None)
        if (labels == UNLABELLED).all():
            return None
        before, after = (s.probabilities[rows].argmax(1) for s in (self.reference, self.adapted))
        return labels, before, after

    def metrics(self) -> Config:
        names, labels = self.task.class_names, self.labels
        before, after = self.before.argmax(1), self.after.argmax(1)
        figures, unadapted = (classification_figures(labels, p, names) for p in (after, before))
        for name, own in figures["per_class"].items():
            own["source_only_accuracy"] = unadapted["per_class"][name]["accuracy"]
        baseline = None
        if self.starting is not None:
            baseline = accuracy(labels, self.starting[: len(labels)].argmax(1))
        ends = np.cumsum([len(domain) for domain in self.task.targets])[:-1]
        by_domain = zip(*(np.split(each, ends) for each in (labels, before, after)), strict=True)
        evidence = self.evidence()
        return {
            "target_accuracy": figures["accuracy"],
            "source_only_accuracy": unadapted["accuracy"],
            "baseline_accuracy": baseline,
            "mean_class_accuracy": figures["mean_class_accuracy"],
            "verdict": self._verdict(),
            "target_val": _compared(*evidence) if evidence and self.task.validation else None,
            "per_domain": {
                domain.name: _compared(*own)
                for domain, own in zip(self.task.targets, by_domain, strict=True)
            },
            "per_class": figures["per_class"],
            "scores": self._scores(),
            "warnings": self.task.warnings() + self._warnings(),
            "classes": names,
        }

    def _scores(self) -> Config:
        """What can be said without labels."""
        before, after = self._shares()
        scores = {
            "changed_share": (self.before.argmax(1) != self.after.argmax(1)).mean(),
            "mean_confidence": self.after.max(1).mean(),
            "source_only_mean_confidence": self.before.max(1).mean(),
            "effective_classes": effective_classes(after),
            "source_only_effective_classes": effective_classes(before),
        }
        return {name: round(float(value), 4) for name, value in scores.items()}

    def _shares(self) -> list[Array]:
        return [class_shares(p.argmax(1), p.shape[1]) for p in (self.before, self.after)]

    def _collapse(self) -> str | None:
        before, after = self._shares()
        if len(self.labels) < FEWEST_FOR_COLLAPSE:
            return None
        if after.max() >= COLLAPSED_SHARE:
            name = self.task.class_names[after.argmax()]
            return f"{after.max():.0%} of the target images are classified as {name}"
        had, has = effective_classes(before), effective_classes(after)
        if has < SHRUNK_VARIETY * had:
            return f"the predictions have narrowed from about {had:.0f} classes to {has:.0f}"
        return None

    def _warnings(self) -> list[str]:
        if collapse := self._collapse():
            return [
                f"The model may have collapsed: {collapse}. Unless the target really is that "
                "narrow, try a lower --learning-rate, or --recipe finetune."
            ]
        had, has = map(effective_classes, self._shares())
        if has > SPREAD_VARIETY * had:
            return [
                f"Adaptation spread the predictions from about {had:.0f} classes to {has:.0f}. That "
                "is right if the target has every class in similar numbers. If it does not, "
                "source-only may be the better model."
            ]
        return []

    def _verdict(self) -> Config:
        if not self.is_adapted:
            return _verdict("not adapted", "This run is the source-only baseline.", "")
        evidence = self.evidence()
        if evidence is None:
            changed = f"it changed the class of {self._scores()['changed_share']:.0%} of the images"
            advice = "To find out, give a few dozen labelled target images as --target-val."
            if collapse := self._collapse():
                detail = f"There are no target labels, but {collapse}. {advice}"
                return _verdict("collapsed", "Adaptation may have failed.", detail)
            detail = f"There are no target labels; {changed}, with no sign of collapse. {advice}"
            return _verdict("unknown", "It is not known whether adaptation helped.", detail)
        gain = paired_gain(*evidence)
        which = "--target-val images" if self.task.validation else "labelled target images"
        detail = (
            f"Of {gain.images} {which} it mended {gain.mended} and broke {gain.broken}: "
            f"{gain.points:+.1f} points (95 % interval {gain.low:+.1f} to {gain.high:+.1f})."
        )
        result, headline = "unclear", "Adaptation made no clear difference."
        if gain.low > 0:
            result, headline = "helped", "Adaptation helped."
        elif gain.high < 0:
            result, headline = "hurt", "Adaptation hurt: use --method source-only."
        interval = {
            "gain": round(gain.points, 2),
            "interval": [round(gain.low, 2), round(gain.high, 2)],
        }
        return _verdict(result, headline, detail) | interval


def _verdict(result: str, headline: str, detail: str) -> Config:
    return {"result": result, "headline": headline, "text": f"{headline} {detail}".strip()}


def _compared(labels: Array, before: Array, after: Array) -> Config:
    return {
        "images": len(labels),
        "labelled": int((labels != UNLABELLED).sum()),
        "accuracy": accuracy(labels, after),
        "source_only_accuracy": accuracy(labels, before),
    }
