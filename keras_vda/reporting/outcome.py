"""What a run found: its figures, its warnings, and whether adaptation helped."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keras_vda.auto.confidence import likely_gain
from keras_vda.auto.decision import Decision
from keras_vda.auto.pipeline import examined
from keras_vda.common import Array, Config
from keras_vda.data.domains import UNLABELLED
from keras_vda.data.names import UNKNOWN
from keras_vda.data.tasks import Images, Task, images_of
from keras_vda.reporting import diagnostics
from keras_vda.reporting.metrics import (
    accuracy,
    classification_figures,
    h_score,
    paired_gain,
    task_accuracy,
)
from keras_vda.selection import DEFAULT_SCORE, SCORES
from keras_vda.selection.collapse import (
    DISQUALIFIED,
    class_shares,
    effective_classes,
    has_narrowed,
    is_one_class,
)
from keras_vda.training.plan import REFERENCE

SPREAD_VARIETY = 1.4  # times source-only's effective classes
TELLING_DIFFERENCE = 0.01  # in the default score; `scripts/compare_scores.py` tests this limit


class Snapshot(NamedTuple):
    """One model's view of a task."""

    probabilities: Array  # of the target images, then of the validation images
    source_embedding: Array  # of the first rows of `Task.training_data`
    target_embedding: Array
    scores: dict[str, float] = {}  # the label-free ones


class Outcome:
    """Compares the `adapted` model with the `reference`.

    Args:
        starting: The probabilities of the model that FixBi started from.
        decision: What `auto` chose.
        compared_with: What to call the reference, such as "the old model", if it is not
            source-only. Its figures then have the prefix `baseline_`.

    Attributes:
        before: The reference's probabilities for the target images.
        after: The adapted model's.
        outputs: The names of its columns: the classes, and `UNKNOWN` if it can answer that.
        remarks: Further warnings, of how the model came about.
    """

    def __init__(
        self,
        task: Task,
        adapted: Snapshot,
        reference: Snapshot,
        starting: Array | None,
        history: list[Config],
        decision: Decision | None = None,
        compared_with: str = REFERENCE,
    ) -> None:
        self.task, self.adapted, self.reference = task, adapted, reference
        self.starting, self.history, self.decision = starting, history, decision
        self.compared_with = compared_with
        self.prefix = "source_only_" if compared_with == REFERENCE else "baseline_"
        self.labels = task.labels(task.targets)
        self.names = task.target_names
        self.paths = [path for domain in task.targets for path in domain.scaled_paths]
        self.before = reference.probabilities[: len(self.labels)]
        self.after = adapted.probabilities[: len(self.labels)]
        self.outputs = task.answers[: self.after.shape[1]]
        self.is_adapted = adapted is not reference
        self.remarks: list[str] = []

    def predictions(self) -> Iterator[tuple[str, str, float]]:
        for name, row in zip(self.names, self.after, strict=True):
            yield name, self.outputs[row.argmax()], round(float(row.max()), 6)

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
            own[f"{self.prefix}accuracy"] = unadapted["per_class"][name]["accuracy"]
        baseline = None
        if self.starting is not None:
            baseline = task_accuracy(self.task, labels, self.starting[: len(labels)].argmax(1))
        ends = np.cumsum([len(domain) for domain in self.task.targets])[:-1]
        by_domain = zip(*(np.split(each, ends) for each in (labels, before, after)), strict=True)
        evidence = self.evidence() if self.task.validation else None
        return _with_h_score(labels, after, names) | {
            "target_accuracy": task_accuracy(self.task, labels, after),
            **{"source_only_accuracy": None, "baseline_accuracy": baseline},
            f"{self.prefix}accuracy": task_accuracy(self.task, labels, before),
            "metric": "mean_class_accuracy" if self.task.by_class else "overall_accuracy",
            "overall_accuracy": figures["accuracy"],
            "mean_class_accuracy": figures["mean_class_accuracy"],
            "verdict": self._verdict(),
            "auto": self._auto(self.decision) if self.decision else None,
            "target_val": self._compared(*evidence) if evidence else None,
            "per_domain": {
                domain.name: self._compared(truth, old, new)
                for domain, (truth, old, new) in zip(self.task.targets, by_domain, strict=True)
            },
            "per_class": figures["per_class"],
            "scores": self._scores(),
            "diagnostics": self._diagnostics(),
            "warnings": self.task.warnings() + self.remarks + self._warnings(),
            "classes": self.outputs,
        }

    def foreign_groups(self) -> list[list[int]]:
        """Rows of look-alikes that the model calls unknown, the most typical first."""
        if not self.decision:
            return []
        unknown = np.flatnonzero(self.after.argmax(axis=1) == self.task.answers.index(UNKNOWN))
        scored, seen = images_of(self.task.targets), examined(self.task.training_data)
        row_of = {scored.digests[row]: int(row) for row in unknown}
        groups = (seen.take(group).digests for group in self.decision.groups)
        return list(filter(None, ([row_of[d] for d in each if d in row_of] for each in groups)))

    def _auto(self, decision: Decision) -> Config:
        names, labels = self.task.class_names, self._labels_of(examined(self.task.training_data))
        shares = class_shares(decision.labels).round(4).tolist()
        return {
            "text": decision.explanation(names),
            "reason": decision.reason(len(names)),
            "chosen": list(decision.candidates),
            "estimated_accuracy": round(100 * decision.estimate, 1),
            "estimated_interval": [round(100 * end, 1) for end in decision.interval],
            "classes_present": [names[i] for i in np.flatnonzero(decision.present(len(names)))],
            "class_shares": dict(zip(self.outputs, shares, strict=True)),
            "unknown_groups": [[self.names[row] for row in rows] for rows in self.foreign_groups()],
            "candidate_accuracies": {
                name: accuracy(labels, classes) for name, classes in decision.candidates.items()
            },
        }

    def _compared(self, labels: Array, before: Array, after: Array) -> Config:
        return _with_h_score(labels, after, self.task.class_names) | {
            "images": len(labels),
            "labelled": int((labels != UNLABELLED).sum()),
            "accuracy": accuracy(labels, after),
            f"{self.prefix}accuracy": accuracy(labels, before),
        }

    def _labels_of(self, images: Images) -> Array:
        """The true labels of these of the images that were adapted to."""
        domains = self.task.adapted_to
        label_of = dict(zip(images_of(domains).digests, self.task.labels(domains), strict=True))
        return np.array([label_of.get(digest, UNLABELLED) for digest in images.digests])

    def _scores(self) -> Config:
        """What can be said without labels."""
        scores = {
            "changed_share": (self.before.argmax(1) != self.after.argmax(1)).mean(),
            "mean_confidence": self.after.max(1).mean(),
            f"{self.prefix}mean_confidence": self.before.max(1).mean(),
            "effective_classes": effective_classes(self.after),
            f"{self.prefix}effective_classes": effective_classes(self.before),
        }
        return (
            stored_scores(self.adapted.scores)
            | stored_scores(self.reference.scores, self.prefix)
            | {name: round(float(value), 4) for name, value in scores.items()}
        )

    def _diagnostics(self) -> Config:
        data, found = self.task.training_data, {}
        for prefix, snapshot in (("", self.adapted), (self.prefix, self.reference)):
            source, target = snapshot.source_embedding, snapshot.target_embedding
            if min(len(data.source), len(target)) < diagnostics.FEWEST_ROWS:
                break
            found[f"{prefix}proxy_a_distance"] = diagnostics.proxy_a_distance(source, target)
            labels = self._labels_of(data.target.take(range(len(target))))
            known = (labels != UNLABELLED) & (labels < data.num_classes)
            if known.sum() >= diagnostics.FEWEST_ROWS and len(set(labels[known])) > 1:
                found[f"{prefix}ideal_joint_error"] = diagnostics.ideal_joint_error(
                    source, data.source_labels[: len(source)], target[known], labels[known]
                )
        return {name: round(value, 4) for name, value in found.items()}

    def _collapse(self) -> str | None:
        if self.decision and self.decision.reason(len(self.task.class_names)) == "some classes":
            # Its explanation says which they are.
            return None
        if is_one_class(self.after):
            shares = class_shares(self.after)
            name = self.outputs[shares.argmax()]
            return f"{shares.max():.0%} of the target images are classified as {name}"
        if has_narrowed(self.after, self.before):
            had, has = effective_classes(self.before), effective_classes(self.after)
            return f"the predictions have narrowed from about {had:.0f} classes to {has:.0f}"
        return None

    def _spread(self) -> str | None:
        known = self.after.argmax(axis=1) < self.before.shape[1]
        if not known.any():
            return None
        had, has = effective_classes(self.before[known]), effective_classes(self.after[known])
        text = f"spread the predictions from about {had:.0f} classes to {has:.0f}"
        return text if has > SPREAD_VARIETY * had else None

    def _warnings(self) -> list[str]:
        if collapse := self._collapse():
            remedy = "another --backbone" if self.decision else "a lower --learning-rate"
            return [
                f"The model may have collapsed: {collapse}. Unless the target really is that "
                f"narrow, try {remedy}."
            ]
        if (spread := self._spread()) and self._verdict()["result"] != "helped":
            return [
                f"Adaptation {spread}. That is right if the target has these classes in similar "
                f"numbers. If it does not, {self.compared_with} may be the better model."
            ]
        return []

    def _verdict(self) -> Config:
        if not self.is_adapted:
            return _verdict("not adapted", "This run is the source-only baseline.", "")
        evidence = self.evidence()
        if evidence is None:
            return self.verdict_without_labels()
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
            better = "--method " * (self.compared_with == REFERENCE) + self.compared_with
            result, headline = "hurt", f"Adaptation hurt: use {better}."
        interval = {
            "gain": round(gain.points, 2),
            "interval": [round(gain.low, 2), round(gain.high, 2)],
        }
        return _verdict(result, headline, detail) | interval

    def verdict_without_labels(self) -> Config:
        advice = "To be sure, label a few dozen target images at random, and give --target-val."
        lack = "There are no target labels"
        if self.task.labelled:
            lack = "The labels that were trained on cannot judge it"
        was_so_before = self.decision is not None and is_one_class(self.before)
        if (collapse := self._collapse()) and not was_so_before:
            detail = f"{lack}, but {collapse}. {advice}"
            return _verdict("collapsed", "Adaptation may have failed.", detail)
        if (self.before.argmax(axis=1) == self.after.argmax(axis=1)).all():
            detail = f"It classifies the target just as {self.compared_with} does."
            return _verdict("unknown", "Adaptation changed no prediction.", detail)
        gain, because = self._gain_without_labels()
        changed = f"It changed the class of {self._scores()['changed_share']:.0%} of the images"
        detail = f"{lack}. {changed}{because}. {advice}"
        if gain > TELLING_DIFFERENCE:
            return _verdict("probably helped", "Adaptation probably helped.", detail)
        if gain < -TELLING_DIFFERENCE:
            return _verdict("probably hurt", "Adaptation probably hurt.", detail)
        return _verdict("unknown", "Cannot tell whether adaptation helped.", detail)

    def _gain_without_labels(self) -> tuple[float, str]:
        """And a clause that says where it comes from."""
        if self.decision:
            if spread := self._spread():  # features cannot tell a hidden class from an absent one
                return 0, f" and {spread}, which is right only if the target holds that many"
            doubt = self.decision.estimate - self.decision.interval[0]
            gain = max(likely_gain(self.before, self.after, doubt), 0)
            is_clear = gain > TELLING_DIFFERENCE
            return gain, ", and is sure enough of those" if is_clear else ", but is unsure of those"
        had, has = (
            s.scores.get(DEFAULT_SCORE, DISQUALIFIED) for s in (self.reference, self.adapted)
        )
        because = f", and the label-free score {DEFAULT_SCORE} went from {had:.3f} to {has:.3f}"
        return has - had, because if np.isfinite([had, has]).all() else ""


def stored_scores(scores: dict[str, float], prefix: str = "") -> Config:
    """JSON has no −∞, so a disqualified model's scores are null."""
    return {prefix + k: round(v, 6) if np.isfinite(v) else None for k, v in scores.items()}


def read_scores(metrics: Config, prefix: str = "") -> dict[str, float]:
    stored = {k: metrics["scores"][prefix + k] for k in SCORES if prefix + k in metrics["scores"]}
    return {name: DISQUALIFIED if value is None else value for name, value in stored.items()}


def _verdict(result: str, headline: str, detail: str) -> Config:
    return {"result": result, "headline": headline, "text": f"{headline} {detail}".strip()}


def _with_h_score(labels: Array, predicted: Array, class_names: list[str]) -> Config:
    score = h_score(labels, predicted, class_names)
    return {} if score is None else {"h_score": score}
