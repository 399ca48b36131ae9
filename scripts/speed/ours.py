"""keras_vda on the backend of KERAS_BACKEND, with the defaults that a run would have."""

import itertools
import os
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_vda as vda
from keras_vda.backends import backend
from keras_vda.data.cache.features import FeatureCache
from keras_vda.data.feeding.pairing import Pairs
from keras_vda.hardware import fastest_precision
from keras_vda.networks import build_head
from keras_vda.networks.surgery import clone
from keras_vda.training.stepping import steps_at_once
from speed import keras_networks
from speed import workload as w
from speed.workload import Marks, Workload

resnet50 = cache(keras_networks.resnet)


def input_pipeline(work: Workload) -> Marks:
    steps = itertools.count()
    pairs = _augmented(work, w.INPUT_BATCH, "random-resized-crop")
    batches = backend.endless(pairs.for_training, lambda: 0, pairs.reads_files)
    stream = (
        iter(batches) if keras.backend.backend() == "tensorflow" else (batches[i] for i in steps)
    )
    return work.repeated(lambda: [next(stream) for _ in range(work.input_steps)])


def head_training(work: Workload) -> Marks:
    source, labels, target = w.cached_features()
    method = vda.MCC(build_head(w.FEATURE_WIDTH, w.CLASSES))
    pairs = vda.pair((source, labels), target, w.HEAD_BATCH)
    return _fit(work, method, pairs, w.HEAD_STEPS, frozen=True)


def features(backbone: Callable[[], keras.Model], work: Workload) -> Marks:
    store = FeatureCache(Path(work.folder, "features"), backbone(), w.IMAGE_SIZE, "square")
    paths = work.paths("source")[: work.extracted]

    def extract() -> None:
        # With digests that it has never seen, the cache computes and writes every row.
        digests = [os.urandom(32) for _ in paths]
        store.fill(paths, digests)
        store.read(digests)

    return work.repeated(extract)


def mcc_step(work: Workload) -> Marks:
    pairs = _augmented(work, work.mcc_batch, "random-resized-crop")
    return _fit(work, vda.MCC(_classifier(bottleneck=1024)), pairs, work.steps)


def fixbi_step(work: Workload) -> Marks:
    pairs = _augmented(work, work.fixbi_batch, "random-crop")
    return _fit(work, vda.FixBi(_classifier(bottleneck=256), warmup_steps=0), pairs, work.steps)


def stock_head_training(work: Workload) -> Marks:
    source, labels, _ = w.cached_features()
    rows = slice(2 * w.HEAD_BATCH)
    head = build_head(w.FEATURE_WIDTH, w.CLASSES)
    return _fit_stock(work, head, (source[rows], labels[rows]), w.HEAD_STEPS, frozen=True)


def stock_mcc_step(work: Workload) -> Marks:
    rows, ours = 2 * work.mcc_batch, _classifier(bottleneck=1024)
    batch = np.ones((rows, w.IMAGE_SIZE, w.IMAGE_SIZE, 3), "float32"), np.zeros(rows, "int32")
    return _fit_stock(work, keras.Sequential([ours.backbone, ours.head]), batch, work.steps)


def _classifier(bottleneck: int) -> keras.Model:
    precision = fastest_precision()
    backbone = resnet50() if precision == "float32" else clone(resnet50(), f"mixed_{precision}")
    return vda.Classifier(backbone, w.CLASSES, w.IMAGE_SIZE, bottleneck)


def _augmented(work: Workload, batch_size: int, view: str) -> Pairs:
    source, target = (Path(work.folder, side) for side in ("source", "target"))
    return vda.pair(source, target, batch_size, image_size=w.IMAGE_SIZE, view=view)


def _fit_stock(
    work: Workload, network: keras.Model, batch: Any, steps: int, frozen: bool = False
) -> Marks:
    optimizer = keras.optimizers.SGD(0.001, 0.9, nesterov=True, weight_decay=1e-3)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    batches = backend.endless(lambda _: batch, lambda: 0, ahead=False)
    return _fit(work, network, batches, steps, frozen, optimizer=optimizer, loss=loss)


def _fit(
    work: Workload, model: keras.Model, data: Any, steps: int, frozen: bool = False, **options: Any
) -> Marks:
    marks = [time.time()]
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: float(logs["loss"]),  # as a run's progress does
        on_epoch_end=lambda epoch, logs: marks.append(time.time()),
    )
    at_once = steps_at_once(frozen, steps) if backend.groups_steps(in_cluster=False) else 1
    model.compile(steps_per_execution=at_once, **options)
    model.fit(data, epochs=1 + work.rounds, steps_per_epoch=steps, callbacks=[clock], verbose=0)
    return marks


if __name__ == "__main__":
    w.serve(
        {
            "input": input_pipeline,
            "head_training": head_training,
            "features_dinov2": partial(features, keras_networks.dinov2_small),
            "features_resnet50": partial(features, resnet50),
            "mcc_step": mcc_step,
            "fixbi_step": fixbi_step,
            "stock_head_training": stock_head_training,
            "stock_mcc_step": stock_mcc_step,
        }
    )
