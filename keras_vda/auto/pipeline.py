"""`--method auto`: labels the target, and trains one classifier on both domains."""

from dataclasses import replace

import numpy as np

from keras_vda.auto.backbone import embed_classes
from keras_vda.auto.confidence import Calibration, temperature_for
from keras_vda.auto.decision import Decision, decide
from keras_vda.auto.problem import Problem
from keras_vda.common import Array
from keras_vda.data.names import UNKNOWN
from keras_vda.data.rows import evenly_spaced
from keras_vda.data.tasks import Images, TrainingData
from keras_vda.networks.backbones import feature_widths, named_parts
from keras_vda.selection.evidence import MAX_ROWS
from keras_vda.training.inference import Predictor
from keras_vda.training.plan import REFERENCE, Plan, StageSpec
from keras_vda.training.runner import Runner

AUTO = "auto"
# The last learns the source's labels and the target's pseudo-labels.
AUTO_STAGES = [StageSpec(REFERENCE, REFERENCE), StageSpec(AUTO, REFERENCE, needs_predictions=True)]


def run_auto(runner: Runner, calibration: Calibration | None = None) -> Decision:
    """Trains the plan's last stage. It sees no target label."""
    plan, predictor, data = runner.plan, runner.predictor, runner.predictor.data
    calibration = calibration or calibration_for(plan)
    closed_set = plan.closed_set or UNKNOWN in data.class_texts  # then the source teaches it
    decision = decide(problem_of(predictor), calibration, closed_set)
    decision = _with_every_class(decision, np.unique(data.source_labels), data.num_classes)
    last = plan.stages[-1]
    pseudo_labelled = _with_pseudo_labels(data, decision.labels, last.steps * last.batch_size)
    trained = runner.train(AUTO, pseudo_labelled)
    learnt = predictor.probabilities(trained, examined(data))
    temperature = temperature_for(learnt, decision.estimate)
    last_layer = trained.members[0].head.layers[-1]
    last_layer.set_weights([weight / temperature for weight in last_layer.get_weights()])
    return decision


def calibration_for(plan: Plan) -> Calibration:
    """The estimate's error was measured on a frozen backbone's features of 224 px squares."""
    calibration = Calibration.of("+".join(named_parts(plan.backbone)))
    as_fitted = plan.stages[-1].frozen and (plan.image_size, plan.view) == (224, "square")
    return calibration if as_fitted else calibration._replace(error=None)


def examined(data: TrainingData) -> Images:
    """The target images that a `Decision` is about."""
    return data.target.take(evenly_spaced(len(data.target), MAX_ROWS))


def problem_of(predictor: Predictor) -> Problem:
    """Its classes are those that have a source image."""
    data, extractor = predictor.data, predictor.extractor
    taught, first, labels = np.unique(data.source_labels, return_index=True, return_inverse=True)
    rows = np.union1d(evenly_spaced(len(labels), MAX_ROWS), first)
    extractor.filled(extractor.pretrained, data.source + data.target)  # as one meter
    source, target = map(extractor.pretrained_features, (data.source.take(rows), examined(data)))
    widths, texts = feature_widths(extractor.pretrained), [data.class_texts[i] for i in taught]
    embedded = embed_classes(texts, extractor.plan.backbone, widths[-1], extractor.store.folder)
    return Problem.of(source, labels[rows], target, widths, embedded)


def _with_every_class(decision: Decision, taught: Array, num_classes: int) -> Decision:
    columns = np.append(taught, num_classes)[: decision.labels.shape[1]]
    labels = np.zeros((len(decision.labels), num_classes + decision.foreign.any()), "float32")
    labels[:, columns] = decision.labels
    candidates = {name: taught[classes] for name, classes in decision.candidates.items()}
    return decision._replace(labels=labels, candidates=candidates)


def _with_pseudo_labels(data: TrainingData, labels: Array, draws: int) -> TrainingData:
    """The source and the labelled target as one source, of which the target is half or more."""
    seen = evenly_spaced(len(data.source), max(MAX_ROWS, draws // 2))
    repeated = np.resize(np.arange(len(labels)), max(len(labels), len(seen)))
    one_hot = np.eye(labels.shape[1], dtype="float32")[data.source_labels[seen]]
    return replace(
        data,
        source=data.source.take(seen) + examined(data).take(repeated),
        source_labels=np.concatenate([one_hot, labels[repeated]]),
        num_classes=labels.shape[1],
    )
