"""What a run found: its figures, its warnings, and whether adaptation helped."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keras_vda.auto.decision import Decision
from keras_vda.auto.explanation import COMMAND, explanation, how_to_be_sure, remedy, verdict_of
from keras_vda.common import UNLABELLED, Array, Config
from keras_vda.data.images.reading import ImagePath
from keras_vda.data.labels.names import UNKNOWN
from keras_vda.data.labels.shares import class_shares
from keras_vda.data.tasks import Images, Task, images_of
from keras_vda.reporting import diagnostics
from keras_vda.reporting.metrics import accuracy, classification_figures, h_score, task_accuracy
from keras_vda.reporting.sample import corrected_figures
from keras_vda.selection import DEFAULT_SCORE, SCORES
from keras_vda.selection.certainty import BLOCK_ELEMENTS
from keras_vda.selection.collapse import DISQUALIFIED, collapse_in, effective_classes, is_narrower
from keras_vda.training.plan import REFERENCE
from keras_vda.verdict import (
    balanced_accuracy,
    by_labels,
    verdict,
    without_labels,
)

LEAST_SURE = 12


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
        shares: The target's class shares, as estimated before any other method has run.
        compared_with: What to call the reference, such as "the old model", if it is not
            source-only. Its figures then have the prefix `baseline_`.

    Attributes:
        before: The reference's probabilities for the target images.
        after: The adapted model's.
        outputs: The names of its columns: the classes, and `UNKNOWN` if it can answer that.
        remarks: Further warnings, of how the model came about.
        nearest: For each of the `least_sure` images, labelled ones of its likeliest classes.
    """

    def __init__(
        self,
        task: Task,
        adapted: Snapshot,
        reference: Snapshot,
        starting: Array | None,
        history: list[Config],
        decision: Decision | None = None,
        shares: Array | None = None,
        compared_with: str = REFERENCE,
    ) -> None:
        self.task, self.adapted, self.reference = task, adapted, reference
        self.starting, self.history, self.decision = starting, history, decision
        self.shares, self.compared_with = shares, compared_with
        self.prefix = "source_only_" if compared_with == REFERENCE else "baseline_"
        self.terms = COMMAND._replace(old=compared_with)
        self.labels = task.labels(task.targets)
        self.names = task.target_names
        self.paths = [path for domain in task.targets for path in domain.scaled_paths]
        self.before = reference.probabilities[: len(self.labels)]
        self.after = adapted.probabilities[: len(self.labels)]
        self.outputs = task.answers[: self.after.shape[1]]
        self.is_adapted = adapted is not reference
        self.remarks: list[str] = []
        self.nearest: list[dict[str, list[ImagePath]]] = []

    def predictions(self) -> Iterator[tuple[str, str, float]]:
        for name, row in zip(self.names, self.after, strict=True):
            yield name, self.outputs[row.argmax()], round(float(row.max()), 6)

    def least_sure(self) -> Array:
        """Their rows. The top probability rounds to 1 long before the others vanish."""
        blocks = np.array_split(self.after, 1 + self.after.size // BLOCK_ELEMENTS)
        doubt = np.concatenate([np.sort(block, axis=1)[:, :-1].sum(axis=1) for block in blocks])
        return np.argsort(-doubt, kind="stable")[:LEAST_SURE]

    def judged(self) -> tuple[Array, Array]:
        """The labels of `evidence` that are known, and the adapted model's probabilities there."""
        labels, found = self.labels, self.after
        if self.task.validation:
            labels = self.task.labels(self.task.validation)
            found = self.adapted.probabilities[len(self.labels) :]
        return labels[labels != UNLABELLED], found[labels != UNLABELLED]

    def _corrected(self) -> Config:
        """The whole target's figures, if `--target-val` is a random sample of its like."""
        labels, found = self.judged()
        names = self.task.answers[: max(len(self.outputs), labels.max() + 1)]
        return corrected_figures(labels, found, self.after.argmax(1), self.after.max(1), names)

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
        others: Config = {"source_only_accuracy": None, "baseline_accuracy": None}
        for prefix, found in (("baseline_", self.starting), (self.prefix, self.before)):
            if found is not None:
                classes = found[: len(labels)].argmax(1)
                balanced = classification_figures(labels, classes, names)["mean_class_accuracy"]
                others[f"{prefix}accuracy"] = task_accuracy(self.task, labels, classes)
                others[f"{prefix}mean_class_accuracy"] = balanced
        ends = np.cumsum([len(domain) for domain in self.task.targets])[:-1]
        by_domain = zip(*(np.split(each, ends) for each in (labels, before, after)), strict=True)
        evidence = self.evidence() if self.task.validation else None
        return _with_h_score(labels, after, names) | {
            "target_accuracy": task_accuracy(self.task, labels, after),
            **others,
            "metric": "mean_class_accuracy" if self.task.by_class else "overall_accuracy",
            "overall_accuracy": figures["accuracy"],
            "mean_class_accuracy": figures["mean_class_accuracy"],
            "verdict": self._verdict(),
            "auto": self._auto(self.decision) if self.decision else None,
            "target_val": self._compared(*evidence) | self._corrected() if evidence else None,
            "predicted_shares": dict(
                zip(self.outputs, class_shares(self.after).round(4).tolist(), strict=True)
            ),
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
        is_unknown = self.after.argmax(axis=1) == self.task.answers.index(UNKNOWN)
        groups = map(self._scored_rows, self.decision.groups if self.decision else [])
        return list(filter(None, ([row for row in each if is_unknown[row]] for each in groups)))

    def most_novel(self) -> list[int]:
        """The rows to look at, if `auto` cannot tell whether any are foreign."""
        rows = self.decision.most_novel if self.decision else None
        return [] if rows is None else self._scored_rows(rows)

    def _scored_rows(self, rows: Array) -> list[int]:
        """Where these of the images that `auto` examined are among those that are scored."""
        row_of = {digest: row for row, digest in enumerate(images_of(self.task.targets).digests)}
        digests = self.task.training_data.examined.take(rows).digests
        return [row_of[digest] for digest in digests if digest in row_of]

    def _auto(self, decision: Decision) -> Config:
        names, labels = self.task.class_names, self._labels_of(self.task.training_data.examined)
        shares, ranges = decision.shares.round(4), decision.share_intervals.T.round(4)
        return {
            "text": explanation(decision, names),
            "reason": decision.reason(len(names)),
            "chosen": list(decision.candidates),
            "estimated_accuracy": round(100 * decision.estimate, 1),
            "estimated_interval": [round(100 * end, 1) for end in decision.interval],
            "classes_present": [names[i] for i in np.flatnonzero(decision.present(len(names)))],
            "class_shares": dict(zip(self.outputs, shares.tolist(), strict=True)),
            "class_share_intervals": dict(zip(self.outputs, ranges.tolist(), strict=True)),
            "most_novel": [self.names[row] for row in self.most_novel()],
            "unknown_groups": [[self.names[row] for row in rows] for rows in self.foreign_groups()],
            "candidate_accuracies": {
                name: accuracy(labels, classes) for name, classes in decision.candidates.items()
            },
        }

    def _compared(self, labels: Array, before: Array, after: Array) -> Config:
        return (
            _with_h_score(labels, after, self.task.class_names)
            | {
                "images": len(labels),
                "labelled": int((labels != UNLABELLED).sum()),
                "accuracy": accuracy(labels, after),
                f"{self.prefix}accuracy": accuracy(labels, before),
            }
            | {
                f"{prefix}mean_class_accuracy": balanced_accuracy(labels, predicted)
                for prefix, predicted in (("", after), (self.prefix, before))
                if (labels != UNLABELLED).any()
            }
        )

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
            "effective_classes": effective_classes(class_shares(self.after)),
            f"{self.prefix}effective_classes": effective_classes(class_shares(self.before)),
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
        shares = self.decision.expected_shares if self.decision else self.shares
        return collapse_in(self.after, shares, self.outputs)

    def _spread(self) -> str | None:
        found = class_shares(self.after)
        if self.shares is None or self._is_unchanged or not is_narrower(self.shares, found):
            return None
        common = int(self.shares.argmax())
        return (
            f"spread the predictions out: {self.outputs[common]} gets {found[common]:.0%} of the "
            f"images, and seems to be {self.shares[common]:.0%} of the target"
        )

    @property
    def _is_unchanged(self) -> bool:
        return bool((self.before.argmax(axis=1) == self.after.argmax(axis=1)).all())

    def _warnings(self) -> list[str]:
        if (collapse := self._collapse()) and self.decision:
            return [
                f"The model may have collapsed: {collapse}, and those may well be wrong. Check "
                f"that the images are sharp and well lit. If they are, {self._remedy}."
            ]
        if collapse:
            return [
                f"The model may have collapsed: {collapse}. Try a lower --learning-rate. If the "
                "target really is that narrow, say so with --target-shares."
            ]
        if (spread := self._spread()) and self._verdict()["result"] != "helped":
            return [f"Adaptation {spread}. So {self.compared_with} may be the better model."]
        return []

    @property
    def _remedy(self) -> str:
        if self.decision:
            return remedy(self.decision, self.terms)
        return "use " + "--method " * (self.compared_with == REFERENCE) + self.compared_with

    def _verdict(self) -> Config:
        if not self.is_adapted:
            return verdict("not adapted", "This run is the source-only baseline.", "")
        if (evidence := self.evidence()) is None:
            return self.verdict_without_labels()
        which = "--target-val images" if self.task.validation else "labelled target images"
        return by_labels(*evidence, which, self._remedy)

    def verdict_without_labels(self) -> Config:
        """Without any but those that were trained on."""
        if self.decision:
            return verdict_of(self.decision, self.before, self.after, self.outputs, self.terms)
        lack = "There are no target labels"
        if self.task.labelled:
            lack = "The labels that were trained on cannot judge it"
        changed = float((self.before.argmax(axis=1) != self.after.argmax(axis=1)).mean())
        gain, advice = self._gain_without_labels(), how_to_be_sure(self.terms)
        return without_labels(changed, self._collapse(), *gain, self.compared_with, lack, advice)

    def _gain_without_labels(self) -> tuple[float, str]:
        """And a clause that says where it comes from."""
        if spread := self._spread():
            return 0, f" and {spread}"
        had, has = (
            s.scores.get(DEFAULT_SCORE, DISQUALIFIED) for s in (self.reference, self.adapted)
        )
        if had == DISQUALIFIED:  # by the estimated shares, which may be what is wrong
            return 0, f", and {self.compared_with} has no label-free score to compare with"
        because = f", and the label-free score {DEFAULT_SCORE} went from {had:.3f} to {has:.3f}"
        return has - had, because if np.isfinite(has) else ""


def stored_scores(scores: dict[str, float], prefix: str = "") -> Config:
    """JSON has no −∞, so a disqualified model's scores are null."""
    return {prefix + k: round(v, 6) if np.isfinite(v) else None for k, v in scores.items()}


def read_scores(metrics: Config, prefix: str = "") -> dict[str, float]:
    stored = {k: metrics["scores"][prefix + k] for k in SCORES if prefix + k in metrics["scores"]}
    return {name: DISQUALIFIED if value is None else value for name, value in stored.items()}


def _with_h_score(labels: Array, predicted: Array, class_names: list[str]) -> Config:
    score = h_score(labels, predicted, class_names)
    return {} if score is None else {"h_score": score}
