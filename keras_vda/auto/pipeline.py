"""`--method auto`: trains candidates, combines those that suit the target, and distils them."""

from dataclasses import replace

import numpy as np
from sklearn.preprocessing import normalize

from keras_vda.auto.candidates import CANDIDATES
from keras_vda.auto.candidates.base import Candidate, Context, Kind
from keras_vda.auto.confidence import (
    chances_of_being_right,
    confidence_features,
    temperature_for,
    tempered,
)
from keras_vda.auto.decision import Decision, Reason, reason_for
from keras_vda.auto.hog import framed_alike, purity, read_hog
from keras_vda.auto.mixing import Mixture, mix
from keras_vda.auto.neighborhood import Neighborhood
from keras_vda.auto.presence import classes_present
from keras_vda.common import Array
from keras_vda.data.rows import evenly_spaced
from keras_vda.data.tasks import Images, TrainingData
from keras_vda.selection.evidence import MAX_ROWS
from keras_vda.training.plan import REFERENCE, StageSpec
from keras_vda.training.runner import Runner

AUTO = "auto"
SHIFTED = 0.6  # in `Neighborhood.shift`
HOG_TRIED = 500  # images of each domain; each is decoded again
DISTILLING_FACTOR = 3  # soft labels take longer to learn


def auto_stages() -> list[StageSpec]:
    """The last learns the source, and the labels that the others give the target."""
    student = StageSpec(AUTO, REFERENCE, needs_predictions=True, length_factor=DISTILLING_FACTOR)
    return [*(each.stage for each in CANDIDATES if each.stage), student]


class Auto:
    """Runs the stages of the runner's plan. It sees no target label."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.data = runner, runner.predictor.data
        self._rows = evenly_spaced(len(self.data.target), MAX_ROWS)
        self._sample = self.data.target.take(self._rows)
        self._features = runner.predictor.extractor.pretrained_features

    def carry_out(self) -> Decision:
        decision = self._decide()
        learnt = self._predictions(AUTO, self._with_pseudo_labels(decision.labels))
        temperature = temperature_for(learnt, decision.estimate)
        last_layer = self.runner.trained[AUTO].members[0].head.layers[-1]
        last_layer.set_weights([weight / temperature for weight in last_layer.get_weights()])
        return decision

    def _decide(self) -> Decision:
        unadapted, with_hog = self._predictions(REFERENCE), self._hog_helps()
        near, candidates = self._neighborhood(with_hog), {REFERENCE: unadapted}
        shift, present = near.shift(), np.ones(self.data.num_classes, bool)
        reason: Reason = "no shift"
        chosen, aligned, mcc = [REFERENCE], None, None
        mixture = Mixture(unadapted, 0, unadapted_weight=1)
        if shift >= SHIFTED:
            context = Context(near, unadapted, present, self._trained_on)
            first = [each for each in CANDIDATES if not each.needs_classes]
            candidates = {each.name: each.predict(context) for each in first}
            present = classes_present(near, unadapted, _mean(first, "balanced", candidates))
            later = [each for each in CANDIDATES if each.needs_classes]
            context = context._replace(present=present)
            candidates |= {each.name: each.predict(context) for each in later}
            # Those that spread the images over absent classes are left out.
            voting = [each for each in first if present.all() or each.kind != "balanced"] + later
            aligned, mcc = (_mean(voting, kind, candidates) for kind in ("aligned", "balanced"))
            mixture = mix(near, _mean(voting, "unadapted", candidates), aligned, mcc)
            reason = reason_for(near, present, mixture)
            weights = {"unadapted": mixture.unadapted_weight, "balanced": mixture.mcc_weight}
            chosen = [each.name for each in voting if weights.get(each.kind, 1)]
        smoothed = near.smoothed_with_care(mixture.probabilities)
        features = confidence_features(near, unadapted, smoothed, mcc, aligned)
        # Only half of the doubt: the head would not keep to the classes of flatter labels.
        labels = tempered(smoothed, (1 + chances_of_being_right(features)) / 2).astype("float32")
        return Decision(
            reason,
            shift,
            present,
            self._rows,
            candidates,
            chosen,
            labels,
            features,
            mixture.mcc_weight,
            mixture.unadapted_weight,
            with_hog,
            coherence_gain=near.coherence(labels) - near.coherence(unadapted),
        )

    def _hog_helps(self) -> bool:
        """Whether it groups the source better than the backbone does, and suits the target."""
        rows, view = evenly_spaced(len(self.data.source), HOG_TRIED), self.runner.plan.view
        source, labels = self.data.source.take(rows), self.data.source_labels[rows]
        histograms = read_hog(source.paths, view)
        if purity(histograms, labels) <= purity(self._features(source), labels):
            return False
        target = self._sample.take(evenly_spaced(len(self._sample), HOG_TRIED))
        return framed_alike(histograms, labels, read_hog(target.paths, view))

    def _neighborhood(self, with_hog: bool) -> Neighborhood:
        def features(images: Images) -> Array:
            found = self._features(images)
            if not with_hog:
                return found
            histograms = read_hog(images.paths, self.runner.plan.view)
            return np.hstack([normalize(found), histograms])

        labels = self.data.source_labels
        first_of_each_class = np.unique(labels, return_index=True)[1]
        rows = np.union1d(evenly_spaced(len(labels), MAX_ROWS), first_of_each_class)
        source = features(self.data.source.take(rows))
        return Neighborhood(source, labels[rows], features(self._sample))

    def _trained_on(self, name: str, present: Array) -> Array:
        """A stage on a source of these classes only. The others get no probability."""
        if present.all():
            return self._predictions(name)
        probabilities = np.zeros((len(self._sample), len(present)), "float32")
        if present.sum() == 1:
            return probabilities + present
        probabilities[:, present] = self._predictions(name, self.data.of_classes(present))
        return probabilities

    def _with_pseudo_labels(self, labels: Array) -> TrainingData:
        """The source and the labelled target as one source, of which the target is half or more."""
        data, stage = self.data, self.runner.plan.stages[-1]
        seen = evenly_spaced(len(data.source), max(MAX_ROWS, stage.steps * stage.batch_size // 2))
        repeated = np.resize(np.arange(len(labels)), max(len(labels), len(seen)))
        one_hot = np.eye(data.num_classes, dtype="float32")[data.source_labels[seen]]
        return replace(
            data,
            source=data.source.take(seen) + self._sample.take(repeated),
            source_labels=np.concatenate([one_hot, labels[repeated]]),
        )

    def _predictions(self, name: str, data: TrainingData | None = None) -> Array:
        return self.runner.predictor.probabilities(self.runner.train(name, data), self._sample)


def _mean(candidates: list[Candidate], kind: Kind, predictions: dict[str, Array]) -> Array:
    return np.mean([predictions[each.name] for each in candidates if each.kind == kind], axis=0)
