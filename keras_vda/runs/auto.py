"""`--method auto`: trains candidates, combines those that suit the target, and distils them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.preprocessing import normalize

from keras_vda.auto.alignment import align
from keras_vda.auto.confidence import (
    chances_of_being_right,
    signs_of_truth,
    temperature_for,
    tempered,
)
from keras_vda.auto.decision import Decision, Reason, reason_for
from keras_vda.auto.mixing import Mixture, mix
from keras_vda.auto.neighborhood import Neighborhood
from keras_vda.auto.outlines import framed_alike, purity, read_outlines
from keras_vda.auto.presence import classes_present
from keras_vda.common import Array
from keras_vda.data.rows import evenly_spaced
from keras_vda.data.tasks import Images, TrainingData
from keras_vda.runs.ensemble import Member
from keras_vda.runs.plan import AUTO, PLAIN_MCC, REFERENCE, STRONG_MCC, Stage
from keras_vda.runs.stages import Trained, Trainer
from keras_vda.selection.evidence import MAX_ROWS

SHIFTED = 0.6  # in `Neighborhood.shift`
OUTLINES_TRIED = 500  # images of each domain; each is decoded again
ALIGNED = "aligned"  # the candidate that needs no stage

Fit = Callable[[Trainer, Stage, Member | None], Trained]


class Auto:
    """Runs the stages of the trainer's plan. It sees no target label.

    Args:
        fit: Trains or restores one stage, on the given trainer's data.

    Attributes:
        trained: The stages that have run, by name.
    """

    def __init__(self, trainer: Trainer, fit: Fit) -> None:
        self.trainer, self.fit, self.data = trainer, fit, trainer.data
        self.trained: dict[str, Trained] = {}
        self._rows = evenly_spaced(len(self.data.target), MAX_ROWS)
        self._sample = self.data.target.take(self._rows)

    def carry_out(self) -> Decision:
        decision = self._decide()
        learnt = self._predictions(AUTO, self._with_pseudo_labels(decision.labels))
        temperature = temperature_for(learnt, decision.estimate)
        last_layer = self.trained[AUTO].members[0].head.layers[-1]
        last_layer.set_weights([weight / temperature for weight in last_layer.get_weights()])
        return decision

    def _decide(self) -> Decision:
        unadapted = self._predictions(REFERENCE, self.data)
        outlined = self._outlines_help()
        near, candidates = self._neighborhood(outlined), {REFERENCE: unadapted}
        shift, present = near.shift(), np.ones(self.data.num_classes, bool)
        reason: Reason = "no shift"
        chosen: list[str] = []
        mcc, mixture = None, Mixture(unadapted, 0, unadapted_weight=1)
        if shift >= SHIFTED:
            candidates[ALIGNED] = align(near, unadapted)
            candidates |= {name: self._predictions(name, self.data) for name in PLAIN_MCC}
            plain = np.mean([candidates[name] for name in PLAIN_MCC], axis=0)
            present = classes_present(near, unadapted, plain)
            candidates |= {name: self._adapted_on(name, present) for name in STRONG_MCC}
            heads = PLAIN_MCC + STRONG_MCC if present.all() else STRONG_MCC
            mcc = np.mean([candidates[name] for name in heads], axis=0)
            mixture = mix(near, unadapted, candidates[ALIGNED], mcc)
            reason = reason_for(near, present, mixture)
            chosen = [ALIGNED, *(heads if mixture.mcc_weight else ())]
        smoothed = near.smoothed_with_care(mixture.probabilities)
        signs = signs_of_truth(near, unadapted, smoothed, mcc, candidates.get(ALIGNED))
        # Only half of the doubt: the head would not keep to the classes of flatter labels.
        labels = tempered(smoothed, (1 + chances_of_being_right(signs)) / 2).astype("float32")
        return Decision(
            reason,
            shift,
            present,
            self._rows,
            candidates,
            [REFERENCE, *chosen] if mixture.unadapted_weight else chosen,
            labels,
            signs,
            mixture.mcc_weight,
            mixture.unadapted_weight,
            outlined,
            coherence_gain=near.coherence(labels) - near.coherence(unadapted),
        )

    def _outlines_help(self) -> bool:
        """Whether they group the source better than the backbone does, and suit the target."""
        rows, view = evenly_spaced(len(self.data.source), OUTLINES_TRIED), self.trainer.plan.view
        source, labels = self.data.source.take(rows), self.data.source_labels[rows]
        outlines = read_outlines(source.paths, view)
        if purity(outlines, labels) <= purity(self.trainer.pretrained_features(source), labels):
            return False
        target = self._sample.take(evenly_spaced(len(self._sample), OUTLINES_TRIED))
        return framed_alike(outlines, labels, read_outlines(target.paths, view))

    def _neighborhood(self, outlined: bool) -> Neighborhood:
        def features(images: Images) -> Array:
            found = self.trainer.pretrained_features(images)
            if not outlined:
                return found
            outlines = read_outlines(images.paths, self.trainer.plan.view)
            return np.hstack([normalize(found), outlines])

        labels = self.data.source_labels
        first_of_each_class = np.unique(labels, return_index=True)[1]
        rows = np.union1d(evenly_spaced(len(labels), MAX_ROWS), first_of_each_class)
        source = features(self.data.source.take(rows))
        return Neighborhood(source, labels[rows], features(self._sample))

    def _adapted_on(self, name: str, present: Array) -> Array:
        """MCC on a source of these classes only. The others get no probability."""
        probabilities = np.zeros((len(self._sample), len(present)), "float32")
        if present.sum() == 1:
            return probabilities + present
        probabilities[:, present] = self._predictions(name, self.data.of_classes(present))
        return probabilities

    def _with_pseudo_labels(self, labels: Array) -> TrainingData:
        """The source and the labelled target as one source, of which the target is half or more."""
        data, stage = self.data, self.trainer.plan.stages[-1]
        seen = evenly_spaced(len(data.source), max(MAX_ROWS, stage.steps * stage.batch_size // 2))
        repeated = np.resize(np.arange(len(labels)), max(len(labels), len(seen)))
        one_hot = np.eye(data.num_classes, dtype="float32")[data.source_labels[seen]]
        return replace(
            data,
            source=data.source.take(seen) + self._sample.take(repeated),
            source_labels=np.concatenate([one_hot, labels[repeated]]),
        )

    def _predictions(self, name: str, data: TrainingData) -> Array:
        """Train the stage of this name on `data`, after those that it starts from."""
        plan, trainer, start = self.trainer.plan, self.trainer.on(data), None
        for stage in plan.lineage(next(each for each in plan.stages if each.name == name)):
            self.trained[stage.name] = self.fit(trainer, stage, start)
            start = self.trained[stage.name].members[0]
        return trainer.probabilities(self.trained[name], self._sample)
