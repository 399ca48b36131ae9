"""`--method auto`: features in, the estimator, and Keras models out."""

from dataclasses import replace
from functools import partial

import keras
import numpy as np

from keras_vda.auto.classifier import Classifier
from keras_vda.auto.confidence import Calibration, temperature_for
from keras_vda.auto.decision import Decision, revised
from keras_vda.auto.embeddings import Embeddings, classifier_for
from keras_vda.auto.estimator import AutoClassifier
from keras_vda.auto.few_labels import Given
from keras_vda.auto.inputs import source_sample
from keras_vda.auto.problem import UnitScaling
from keras_vda.auto.statistics import ClassStatistics
from keras_vda.common import MAX_ROWS, Array, evenly_spaced
from keras_vda.data.cache.texts import embed_classes
from keras_vda.data.labels.names import with_unknown
from keras_vda.data.tasks import Images, TrainingData
from keras_vda.networks.backbones import feature_widths, named_parts
from keras_vda.networks.heads import build_head
from keras_vda.runs.finetuning import finetune
from keras_vda.training.ensemble import Member, Trained
from keras_vda.training.inference import Predictor, through_heads
from keras_vda.training.plan import AUTO, REFERENCE, Plan
from keras_vda.training.runner import Runner


def train_auto(runner: Runner, calibration: Calibration) -> Decision:
    """Gives the runner both models. It sees no target label but those given for that."""
    plan, predictor, data = runner.plan, runner.predictor, runner.predictor.data
    extractor, rows = predictor.extractor, source_sample(data.source_labels)
    backbone, widths = extractor.pretrained, feature_widths(extractor.pretrained)
    source, labels, target = data.source.take(rows), data.source_labels[rows], data.examined
    taught, frozen = np.unique(labels), extractor.pretrained_features(source + target)
    names = _by_class(taught, class_embeddings(predictor, taught))

    def fit(features: Array, widths: list[int], among: Array, closed_set: bool) -> AutoClassifier:
        """To the source, and to the flagged rows of the target."""
        estimator = _estimator(plan, data, taught, Embeddings(widths, calibration, names))
        estimator.set_params(closed_set=estimator.closed_set or closed_set)
        given = _given(data, target.take(np.flatnonzero(among)), len(source))
        features = features[np.r_[np.ones(len(source), bool), among]]
        return estimator.fit(features, np.r_[labels, np.full(among.sum(), -1)], None, given)

    estimator = fit(frozen, widths, np.ones(len(target), bool), False)
    decision, head = _placed(estimator, data)
    if plan.frozen:
        unadapted = _head(decision.source_only, _placing(estimator, data, decision.source_only))
        runner.trained[REFERENCE] = Trained([Member(backbone, unadapted)], True)
    if plan.adds_network and not decision.foreign.all():

        def revise(first: Decision, added: Array) -> Decision:
            second = fit(np.c_[added, frozen], [added.shape[1], *widths], ~first.foreign, True)
            return revised(first, _placed(second, data)[0])

        decision, backbone = finetune(runner, source, target, decision, partial(revise, decision))
        joined = extractor.filled(backbone, source + target).read((source + target).digests)
        sides = joined[: len(source)], labels, joined[len(source) :]
        classifier = classifier_for(decision, *sides, feature_widths(backbone), _rows_given(data))
        head = _head(classifier, np.eye(decision.labels.shape[1]))
    solved = predictor.auto = Trained([Member(backbone, head)], True)
    runner.trained[AUTO] = solved if plan.frozen else _learn(runner, decision)
    return decision


def adapt_auto(
    plan: Plan,
    predictor: Predictor,
    calibration: Calibration,
    old: list[Member],
    places: Array,
    statistics: ClassStatistics | None,
) -> tuple[Decision, Trained]:
    """As `train_auto`, but from an earlier model and without the source.

    Args:
        old: Its members that have the predictor's backbone.
        places: Of its classes among the task's.
    """
    data, backbone = predictor.data, predictor.extractor.pretrained
    taught = places[statistics.classes] if statistics else places
    names = _by_class(taught, statistics.embeddings if statistics else None)
    estimator = _estimator(
        plan, data, taught, Embeddings(feature_widths(backbone), calibration, names)
    )
    features = predictor.extractor.pretrained_features(target := data.examined)
    model = partial(through_heads, old)
    estimator.fit_source_free(features, places, model, statistics, _given(data, target, 0))
    decision, head = _placed(estimator, data)
    solved = predictor.auto = Trained([Member(backbone, head)], True)
    return decision, solved


def closed_auto(predictor: Predictor) -> Trained:
    """For judging another method, which knows no foreign images."""
    data, extractor = predictor.data, predictor.extractor
    rows, plan = source_sample(data.source_labels), extractor.plan.changed(closed_set=True)
    labels, target, backbone = data.source_labels[rows], data.examined, extractor.pretrained
    taught = np.unique(labels)
    names = _by_class(taught, class_embeddings(predictor, taught))
    estimator = _estimator(plan, data, taught, Embeddings(feature_widths(backbone), names=names))
    features = extractor.pretrained_features(data.source.take(rows) + target)
    given = _given(data, target, len(rows))
    estimator.fit(features, np.r_[labels, np.full(len(target), -1)], None, given)
    return Trained([Member(backbone, _placed(estimator, data)[1])], True)


def calibration_for(plan: Plan) -> Calibration:
    """The estimate's error was measured on a frozen backbone's features of 224 px squares."""
    calibration = Calibration.of("+".join(named_parts(plan.backbone)))
    as_fitted = plan.frozen and (plan.image_size, plan.view) == (224, "square")
    return calibration if as_fitted else calibration.unchecked()


def class_embeddings(predictor: Predictor, classes: Array) -> Array | None:
    """Of those classes' names or descriptions, if the backbone has an image-text model."""
    extractor, texts = predictor.extractor, [predictor.data.class_texts[i] for i in classes]
    width = feature_widths(extractor.pretrained)[-1]
    return embed_classes(texts, extractor.plan.backbone, width, extractor.store.folder)


def _by_class(classes: Array, embeddings: Array | None) -> dict[int, Array]:
    return {} if embeddings is None else dict(zip(classes.tolist(), embeddings, strict=True))


def _estimator(
    plan: Plan, data: TrainingData, taught: Array, features: Embeddings
) -> AutoClassifier:
    """Its labels are places among the task's classes. A source may teach unknown as one of them."""
    shares = None
    if data.stated_shares is not None:
        stated = data.stated_shares[taught]
        stated = stated if np.isnan(stated).any() else stated / stated.sum()
        shares = {y: share for y, share in zip(taught, stated, strict=True) if share >= 0} or None
    closed_set = plan.closed_set or _unknown(data) in taught
    return AutoClassifier(closed_set, shares, features, plan.seed)


def _unknown(data: TrainingData) -> int:
    return len(with_unknown(data.class_texts)) - 1


def _given(data: TrainingData, target: Images, first_row: int) -> dict[int, int]:
    """The estimator's `target_labels`."""
    labels = np.where(data.given_labels < data.num_classes, data.given_labels, -1)
    label_of = dict(zip(data.labelled.digests, labels.tolist(), strict=True))
    return {row: label_of[d] for row, d in enumerate(target.digests, first_row) if d in label_of}


def _rows_given(data: TrainingData) -> Given | None:
    if not (by_row := _given(data, data.examined, 0)):
        return None
    rows, labels = np.array(list(by_row.items())).T
    return Given(rows, labels % (data.num_classes + 1), data.num_classes)


def _placing(estimator: AutoClassifier, data: TrainingData, classifier: Classifier) -> Array:
    """The matrix from a classifier's columns to the task's answers."""
    classes = estimator.classes_[: len(classifier.linear.bias)]
    places = np.where(classes < 0, data.num_classes, classes)
    return np.eye(max(data.num_classes, places.max() + 1), dtype="float32")[places]


def _placed(estimator: AutoClassifier, data: TrainingData) -> tuple[Decision, keras.Model]:
    """Its decision and its classifier, with a column for each of the task's answers."""
    decision, placing = estimator.decision_, _placing(estimator, data, estimator.classifier_)
    assert decision
    places, other = np.r_[placing.argmax(axis=1), data.num_classes], decision.other_shares
    return decision._replace(
        labels=decision.labels @ placing,
        share_intervals=decision.share_intervals @ placing,
        candidates={name: places[classes] for name, classes in decision.candidates.items()},
        unadapted_shares=decision.unadapted_shares @ placing[: len(decision.unadapted_shares)],
        other_shares=None if other is None else other @ placing[: len(other)],
        checked=None if decision.checked is None else places[decision.checked],
    ), _head(estimator.classifier_, placing)


def _head(classifier: Classifier, placing: Array) -> keras.Model:
    """From the backbone's own features. A class that nothing has taught is never the answer."""
    scaling, linear = classifier
    assert isinstance(scaling, UnitScaling)
    weights = linear.weights / scaling.scale[:, None]
    bias = (linear.bias - scaling.origin @ weights) @ placing - 1e3 * ~placing.any(axis=0)
    head = build_head(len(weights), len(bias), style="linear")
    # The parts of a joined backbone's features are equally long.
    head.set_weights([np.sqrt(len(scaling.blocks)) * weights @ placing, bias])
    return head


def _learn(runner: Runner, decision: Decision) -> Trained:
    """Trains the backbone on the source and the labelled target, which is half or more of it."""
    data, last, labels = runner.predictor.data, runner.plan.stages[-1], decision.labels
    seen = evenly_spaced(len(data.source), max(MAX_ROWS, last.steps * last.batch_size // 2))
    repeated, target = (
        np.resize(np.arange(len(labels)), max(len(labels), len(seen))),
        data.examined,
    )
    one_hot = np.eye(labels.shape[1], dtype="float32")[data.source_labels[seen]]
    both = replace(
        data,
        source=data.source.take(seen) + target.take(repeated),
        source_labels=np.concatenate([one_hot, labels[repeated]]),
        num_classes=labels.shape[1],
    )
    trained = runner.train(AUTO, both)
    unlabelled = np.setdiff1d(np.arange(len(target)), list(_given(data, target, 0)))
    learnt = runner.predictor.probabilities(trained, target.take(unlabelled) or target)
    trained.temper(temperature_for(learnt, decision.estimate))
    return trained
