"""`auto --recipe finetune`: trains a small network on the pixels, and adds its features.

The network learns the source's labels and the target's surest pseudo-labels, under strong
augmentation. After each round the target is labelled again, with the frozen features and its own.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import keras
import numpy as np

from keras_vda.auto.decision import Decision
from keras_vda.backends import backend
from keras_vda.backends.batch_norm import batch_norms
from keras_vda.common import MAX_ROWS, Array, evenly_spaced
from keras_vda.data.cache.features import pixel_batches
from keras_vda.data.tasks import Images, TrainingData
from keras_vda.networks.backbones import LOW_RESOLUTION, joined_backbone, load_backbone
from keras_vda.training.extraction import Extractor
from keras_vda.training.runner import Runner

# The share of each class's target images that each round learns, as in class-balanced self-training
# (Zou et al., 2018). Most errors are among the others, so the network does not learn those.
SUREST_SHARES = {"finetune-1": 0.5, "finetune-2": 0.65, "finetune-3": 0.8}
LABEL_SMOOTHING = 0.1
STATISTICS_IMAGES = 256  # of a domain, for its batch norm


class Finetuned(NamedTuple):
    decision: Decision
    backbone: keras.Model  # the new network beside the frozen one


def finetune(
    runner: Runner,
    source: Images,
    target: Images,
    first: Decision,
    revise: Callable[[Array], Decision],
) -> Finetuned:
    """Trains the plan's rounds.

    Args:
        source: The images that the estimator has seen. Likewise `target`.
        first: What `auto` concluded from the frozen features.
        revise: Concludes again, with these features of both added.
    """
    extractor, data = runner.predictor.extractor, runner.predictor.data
    network, decision = load_backbone(LOW_RESOLUTION, runner.plan.image_size), first
    classes = data.num_classes
    smoothed = (1 - LABEL_SMOOTHING) * np.eye(classes, dtype="float32") + LABEL_SMOOTHING / classes
    source_labels = smoothed[data.source_labels]
    for name, share in SUREST_SHARES.items():
        rows = surest(decision.labels, share, ~first.foreign)
        labels = smoothed[decision.labels[rows].argmax(axis=1)]
        taught = TrainingData(
            data.source,
            source_labels,
            target,
            classes,
            labelled=target.take(rows),
            given_labels=labels,
        )
        network.set_weights(runner.train(name, taught, network).members[0].backbone.get_weights())
        # The target comes last, so that the network keeps its statistics.
        features = [_in_own_statistics(extractor, network, side) for side in (source, target)]
        decision = revise(np.concatenate(features))
    backbone = joined_backbone(network, extractor.pretrained)
    extractor.fill_joined(backbone, network, data.source + data.target)
    return Finetuned(decision, backbone)


def surest(labels: Array, share: float, among: Array) -> Array:
    """That share of each class's rows, by their probability."""
    order = np.argsort(-labels.max(axis=1), kind="stable")
    order = order[among[order]]
    classes = labels.argmax(axis=1)[order]
    groups = (order[classes == each] for each in np.unique(classes))
    return np.sort(np.concatenate([rows[: math.ceil(share * len(rows))] for rows in groups]))


def _in_own_statistics(extractor: Extractor, network: keras.Model, images: Images) -> Array:
    """The images' features, with batch norm fitted to them (AdaBN; Li et al., 2016)."""
    plan, sample = extractor.plan, images.take(evenly_spaced(len(images), STATISTICS_IMAGES))
    estimate_statistics(network, pixel_batches(sample.paths, plan.image_size, plan.view))
    return np.concatenate([*extractor.blocks(network, images, False, MAX_ROWS)])


def estimate_statistics(network: keras.Model, batches: Iterable[Array]) -> None:
    """Replace the moving statistics by the mean of these batches'."""
    usual, seen = {layer: layer.momentum for layer in batch_norms(network)}, 0
    for batch in batches:
        seen += len(batch)
        for layer in usual:
            layer.momentum = 1 - len(batch) / seen
        with backend.fast_kernels(network, batch, training=True):
            network(batch, training=True)
    for layer, momentum in usual.items():
        layer.momentum = momentum
