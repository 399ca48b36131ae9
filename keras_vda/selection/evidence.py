"""What a model shows of itself without a target label, and every score by name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from keras_vda.common import MAX_ROWS, Array, evenly_spaced
from keras_vda.data.feeding.rows import ArrayTable, FileTable
from keras_vda.errors import check_choice
from keras_vda.selection import certainty, clustering, mixing, neighbors, source_risk
from keras_vda.selection.collapse import DISQUALIFIED, is_usable

MAX_DISCRIMINATED_ROWS = 2_000  # of the source, for DEV
MAX_BLENDED_FILES = 512  # each costs two more passes through the backbone
DEFAULT_SCORE, AUTO_AGREEMENT = "neighbor_agreement", "auto_agreement"


class Observation(NamedTuple):
    probabilities: Array
    features: Array  # what enters the last layer


@dataclass
class Evidence:
    """Runs the model only on what the requested scores need, and only once.

    Attributes:
        observe: The model in inference mode, as a function of a batch.
        target: The unlabelled rows.
        neighbors: Gives the `nearest_neighbors` of each row of `sample(target)` before training.
        source: The rows that were trained on.
        held_out: Labelled source rows that were not.
        shares: The target's class shares, as far as they are known, to tell a collapse by.
        batch_size: The most rows that `observe` is given at once.
        auto_labels: What `auto` makes of the rows of `sample(target)`. Only a run has them.
    """

    observe: Callable[[Any], Observation]
    target: ArrayTable | FileTable
    neighbors: Callable[[], Array]
    source: ArrayTable | FileTable | None = None
    held_out: ArrayTable | FileTable | None = None
    shares: Array | None = None
    batch_size: int = 128
    auto_labels: Array | None = None

    def scores(self, names: Iterable[str] | None = None) -> dict[str, float]:
        """By default every score that the rows allow. All are −∞ for an unusable model."""
        if names is None:
            names = [name for name in SCORES if self.held_out or not SCORES[name].needs_held_out]
            names = [n for n in names if n != AUTO_AGREEMENT or self.auto_labels is not None]
        usable = is_usable(self.on_target.probabilities, self.shares)
        values = {name: SCORES[name].compute(self) if usable else DISQUALIFIED for name in names}
        return {name: v if np.isfinite(v) else DISQUALIFIED for name, v in values.items()}

    @cached_property
    def on_target(self) -> Observation:
        return self._observe_all(self._target_sample)

    @cached_property
    def on_held_out(self) -> Observation:
        return self._observe_all(self._held_out_sample)

    @cached_property
    def held_out_labels(self) -> Array:
        labels = np.asarray(self._held_out_sample.labels)
        return labels.argmax(axis=1) if labels.ndim == 2 and labels.shape[1] > 1 else labels.ravel()

    @cached_property
    def clusters(self) -> Array:
        return clustering.clusters(self.on_target.features, self.on_target.probabilities.shape[1])

    @cached_property
    def importance(self) -> Array:
        assert self.source is not None
        source = self._observe_all(sample(self.source, MAX_DISCRIMINATED_ROWS))
        features = [each.features for each in (source, self.on_target, self.on_held_out)]
        if not all(np.isfinite(each).all() for each in features):
            return np.full(len(self.held_out_labels), np.nan)
        return source_risk.importance_weights(*features)

    def mixval(self) -> float:
        table = self._target_sample
        limit = MAX_BLENDED_FILES if isinstance(table, FileTable) else MAX_ROWS
        rows = evenly_spaced(len(table), limit)
        return mixing.mixval(
            lambda blend: self._observe_all(ArrayTable(blend)).probabilities,
            table.subset(rows),
            self.on_target.probabilities[rows],
        )

    @cached_property
    def _target_sample(self) -> ArrayTable | FileTable:
        return sample(self.target)

    @cached_property
    def _held_out_sample(self) -> ArrayTable | FileTable:
        assert self.held_out is not None
        return sample(self.held_out)

    def _observe_all(self, table: ArrayTable | FileTable) -> Observation:
        batches = np.split(np.arange(len(table)), range(0, len(table), self.batch_size)[1:])
        parts = [self.observe(table.take(rows, (0,))[0]) for rows in batches]
        return Observation(*map(np.concatenate, zip(*parts, strict=True)))


class Score(NamedTuple):
    compute: Callable[[Evidence], float]
    needs_held_out: bool = False


def _of_target(function: Callable[[Array], float]) -> Score:
    return Score(lambda evidence: function(evidence.on_target.probabilities))


def _of_weighted_errors(function: Callable[[Array, Array, Array], float]) -> Score:
    return Score(
        lambda e: function(e.on_held_out.probabilities, e.held_out_labels, e.importance), True
    )


SCORES: dict[str, Score] = {
    "neighbor_agreement": Score(
        lambda e: neighbors.agreement(e.on_target.probabilities, e.neighbors())
    ),
    AUTO_AGREEMENT: Score(
        lambda e: float(np.mean(e.on_target.probabilities.argmax(axis=1) == e.auto_labels))
    ),
    "class_ami": Score(lambda e: clustering.ami_with(e.on_target.probabilities, e.clusters)),
    "v_measure": Score(lambda e: clustering.v_measure_with(e.on_target.probabilities, e.clusters)),
    "source_accuracy": Score(
        lambda e: source_risk.source_accuracy(e.on_held_out.probabilities, e.held_out_labels), True
    ),
    "dev": _of_weighted_errors(source_risk.dev),
    "devn": _of_weighted_errors(source_risk.devn),
    "information_maximization": _of_target(certainty.information_maximization),
    "bnm": _of_target(certainty.bnm),
    "entropy": _of_target(certainty.entropy),
    "snd": _of_target(certainty.snd),
    "mixval": Score(Evidence.mixval),
}


def score_name(name: object, more: Iterable[str] = ()) -> str:
    """`Class-AMI` as `class_ami`; refuses what is neither a score nor one of `more`."""
    key = str(name).lower().replace("-", "_")
    key = key.replace("neighbour", "neighbor").replace("maximisation", "maximization")
    key = {"im": "information_maximization", "ami": "class_ami"}.get(key, key)
    check_choice("score", key, [*SCORES, *more])
    return key


def sample(table: ArrayTable | FileTable, limit: int = MAX_ROWS) -> ArrayTable | FileTable:
    return table.subset(evenly_spaced(len(table), limit)) if len(table) > limit else table
