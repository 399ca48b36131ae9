"""`--method auto`: labels the target, and trains one classifier on both domains."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import keras
import numpy as np

from keras_vda.auto.backbone import embed_classes
from keras_vda.auto.confidence import Calibration, temperature_for
from keras_vda.auto.decision import Decision, decide, revised
from keras_vda.auto.few_labels import Given, Linear
from keras_vda.auto.finetuning import finetune
from keras_vda.auto.labelling import Labeller
from keras_vda.auto.problem import Problem, logits_of
from keras_vda.common import Array
from keras_vda.data.names import UNKNOWN, with_unknown
from keras_vda.data.rows import evenly_spaced
from keras_vda.data.tasks import Images, TrainingData
from keras_vda.networks.backbones import feature_widths, named_parts
from keras_vda.selection.collapse import class_shares
from keras_vda.selection.evidence import MAX_ROWS
from keras_vda.training.ensemble import Member, Trained
from keras_vda.training.inference import Predictor
from keras_vda.training.plan import REFERENCE, Plan, StageSpec
from keras_vda.training.runner import Runner

AUTO = "auto"
# The last learns the source's labels and the target's pseudo-labels.
AUTO_STAGES = [StageSpec(REFERENCE, REFERENCE), StageSpec(AUTO, REFERENCE, needs_predictions=True)]


def run_auto(
    runner: Runner, calibration: Calibration, problem: Problem | None = None, ceiling: float = 1.0
) -> Decision:
    """Trains the plan's last stage. It sees no target label but those given for that.

    With a frozen backbone, the classifier that `auto` starts from becomes the source-only one.

    Args:
        ceiling: Of the estimate, and so of the mean confidence.
    """
    plan, predictor, data = runner.plan, runner.predictor, runner.predictor.data
    taught, answers = np.unique(data.source_labels), with_unknown(data.class_texts)
    unknown = answers.index(UNKNOWN)
    # The answer that each of the decision's columns stands for.
    columns = np.r_[taught, np.setdiff1d(data.given_labels, [*taught, unknown]), unknown]
    given = _given(data, columns)
    problem = problem or problem_of(predictor, class_embeddings(predictor, taught))
    closed_set = plan.closed_set or unknown in taught  # then the source teaches it
    decision, backbone = decide(problem, calibration, closed_set, given), None
    if plan.stages[-1].frozen and problem.old_logits is None:
        head = _linear_head(problem, decision.source_only, columns, data.num_classes)
        runner.trained[REFERENCE] = Trained([Member(predictor.extractor.pretrained, head)], True)
    if plan.adds_network and not decision.foreign.all():
        sides = data.source.take(_source_rows(data)), examined(data)
        revise = partial(revised, decision, calibration, given)
        decision, backbone = finetune(runner, *sides, problem, decision, revise)
    decision = _with_every_class(decision, columns, data.num_classes)
    decision = decision._replace(estimate=min(decision.estimate, ceiling))
    last, predictor.shares = plan.stages[-1], decision.shares
    pseudo_labelled = _with_pseudo_labels(data, decision.labels, last.steps * last.batch_size)
    trained = runner.train(AUTO, pseudo_labelled, backbone)
    learnt = predictor.probabilities(trained, examined(data))
    if given and len(given.rows) < len(learnt):
        learnt = np.delete(learnt, given.rows, axis=0)
    temperature = temperature_for(learnt, decision.estimate)
    last_layer = trained.members[0].head.layers[-1]
    last_layer.set_weights([weight / temperature for weight in last_layer.get_weights()])
    return decision


def estimated_shares(predictor: Predictor) -> Array:
    """Of the target's classes, for a run of another method. Its names play no part."""
    shares = class_shares(Labeller(problem_of(predictor, None)).closed.logits)
    return np.bincount(np.unique(predictor.data.source_labels), shares, predictor.data.num_classes)


def calibration_for(plan: Plan) -> Calibration:
    """The estimate's error was measured on a frozen backbone's features of 224 px squares."""
    calibration = Calibration.of("+".join(named_parts(plan.backbone)))
    as_fitted = plan.stages[-1].frozen and (plan.image_size, plan.view) == (224, "square")
    return calibration if as_fitted else calibration.unchecked()


def examined(data: TrainingData) -> Images:
    """The target images that a `Decision` is about."""
    labelled = set(data.labelled.digests)
    rows = {row for row, digest in enumerate(data.target.digests) if digest in labelled}
    return data.target.take(sorted(rows.union(evenly_spaced(len(data.target), MAX_ROWS))))


def class_embeddings(predictor: Predictor, classes: Array) -> Array | None:
    """Of those classes' names or descriptions, if the backbone has an image-text model."""
    extractor, texts = predictor.extractor, [predictor.data.class_texts[i] for i in classes]
    width = feature_widths(extractor.pretrained)[-1]
    return embed_classes(texts, extractor.plan.backbone, width, extractor.store.folder)


def problem_of(
    predictor: Predictor,
    embeddings: Array | None,
    old_model: Callable[[Images], Array] | None = None,
) -> Problem:
    """Its classes are those that have a source image. `old_model` gives their probabilities."""
    data, extractor = predictor.data, predictor.extractor
    rows, (taught, labels) = _source_rows(data), np.unique(data.source_labels, return_inverse=True)
    sides = data.source.take(rows), examined(data)
    extractor.filled(extractor.pretrained, sides[0] + sides[1])  # as one meter
    source, target = map(extractor.pretrained_features, sides)
    widths = feature_widths(extractor.pretrained)
    problem = Problem.of(source, labels[rows], target, widths, embeddings)
    if data.stated_shares is not None:
        problem = problem._replace(stated_shares=data.stated_shares[taught])
    if old_model:
        return problem._replace(old_logits=logits_of(old_model(sides[0] + sides[1])))
    return problem


def _source_rows(data: TrainingData) -> Array:
    """Those that a `Problem` has, with every class among them."""
    _, first = np.unique(data.source_labels, return_index=True)
    return np.union1d(evenly_spaced(len(data.source), MAX_ROWS), first)


def _given(data: TrainingData, columns: Array) -> Given | None:
    if not data.labelled:
        return None
    label_of = dict(zip(data.labelled.digests, data.given_labels, strict=True))
    found = [(row, label_of[d]) for row, d in enumerate(examined(data).digests) if d in label_of]
    rows, labels = np.array(found).T
    return Given(rows, (labels[:, None] == columns).argmax(axis=1), len(columns) - 1)


def _with_every_class(decision: Decision, columns: Array, num_classes: int) -> Decision:
    used = columns[: decision.labels.shape[1]]
    placing = np.eye(max(num_classes, used.max() + 1), dtype="float32")[used]
    return decision._replace(
        labels=decision.labels @ placing,
        share_intervals=decision.share_intervals @ placing,
        candidates={name: columns[classes] for name, classes in decision.candidates.items()},
        unadapted_shares=decision.unadapted_shares @ placing[: len(decision.unadapted_shares)],
        checked=None if decision.checked is None else columns[decision.checked],
    )


def _linear_head(problem: Problem, linear: Linear, columns: Array, classes: int) -> keras.Model:
    """From the backbone's own features. A class that nothing has taught is never the answer."""
    used = columns[: len(linear.bias)]
    placing = np.eye(max(classes, used.max() + 1))[used]
    weights = linear.weights / problem.scale[:, None]
    bias = (linear.bias - problem.origin @ weights) @ placing - 1e3 * ~placing.any(axis=0)
    stack = [keras.layers.UnitNormalization(), keras.layers.Dense(len(bias))]
    head = keras.Sequential([keras.Input((len(weights),)), *stack], name="head")
    # The parts of a joined backbone's features are equally long.
    head.set_weights([np.sqrt(len(problem.blocks)) * weights @ placing, bias])
    return head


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
