"""Trains a plan's stages, and scores images with their results. It sees no target label."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from keras_vda.common import Array, Config
from keras_vda.data.features import FeatureStore, pixel_batches, predict_padded
from keras_vda.data.pairing import Pairs, pair
from keras_vda.data.rows import ArrayTable, FileTable, evenly_spaced
from keras_vda.data.tasks import Images, TrainingData
from keras_vda.hardware import images_at_once
from keras_vda.methods import Method
from keras_vda.networks import Classifier, build_head
from keras_vda.networks.surgery import clone, feature_tap
from keras_vda.runs.ensemble import Member, first_member, members_of
from keras_vda.runs.fitting import StageFit
from keras_vda.runs.plan import Plan, Stage
from keras_vda.runs.progress import Progress
from keras_vda.selection.evidence import MAX_ROWS, Evidence, Observation
from keras_vda.selection.neighbors import nearest_neighbors

HEAD_BATCH_SIZE = 4096
HEAD_BATCH_STEP = 1024


class Trained(NamedTuple):
    members: list[Member]
    frozen: bool
    history: list[Config] = []
    restored_steps: int = 0
    selected_step: int | None = None


class Trainer:
    """Holds what stages share: the pretrained backbone and its cached features.

    Attributes:
        adopted: Models from elsewhere that a stage may start from, by name.
    """

    def __init__(
        self,
        plan: Plan,
        data: TrainingData,
        pretrained: keras.Model,
        features: FeatureStore,
        progress: Progress,
    ) -> None:
        self.plan, self.data, self.features, self.progress = plan, data, features, progress
        self.pretrained = pretrained
        self.adopted: dict[str, Trained] = {}
        self._policy = None if plan.precision == "float32" else f"mixed_{plan.precision}"

    def adopt_baseline(self, model: keras.Model) -> None:
        self.adopted["baseline"] = Trained([first_member(model)], self.plan.stages[-1].frozen)

    def train(
        self,
        stage: Stage,
        start: Member | None,
        checkpoint: Path,
        log_dir: Path | None = None,
        watch: Callable[[int, Trained], None] | None = None,
    ) -> Trained:
        return self.fit(stage, self.build(stage, start), start, checkpoint, log_dir, watch)

    def build(self, stage: Stage, start: Member | None) -> Method:
        """The stage's model before its first step."""
        keras.utils.set_random_seed(self.plan.seed)
        backbone = start.backbone if start else self.pretrained
        return stage.build_method(self._network(stage, backbone, start))

    def fit(
        self,
        stage: Stage,
        method: Method,
        start: Member | None,
        checkpoint: Path,
        log_dir: Path | None = None,
        watch: Callable[[int, Trained], None] | None = None,
    ) -> Trained:
        """Train what `build` gave, or restore it as far as `checkpoint` goes.

        `watch` is shown the step and the model at each candidate checkpoint.
        """
        backbone = start.backbone if start else self.pretrained
        trained = Trained(members_of(method, backbone), stage.frozen)
        pairs = self._pairs(stage, backbone)

        def judge(score: str) -> float:
            return self.evidence(trained).scores([score])[score]

        show = (lambda step: watch(step, trained)) if watch else None
        fit = StageFit(stage, method, pairs, checkpoint, self.progress, judge, show)
        restored = fit.step
        if 0 < restored < stage.steps:
            self.progress.note(f"Resuming {stage.name} at step {restored}")
        selected = fit.finish(log_dir)
        members = trained.members
        if self._policy and not stage.frozen:  # the result must also run well on a CPU
            members = [Member(clone(body, "float32"), head) for body, head in members]
        return Trained(members, stage.frozen, fit.history, restored, selected)

    def probabilities(self, trained: Trained, images: Images) -> Array:
        return np.mean([self._apply(trained, m, images).probabilities for m in trained.members], 0)

    def embedding(self, trained: Trained, images: Images) -> Array:
        """What enters the first member's last layer."""
        return self._apply(trained, trained.members[0], images).features

    def evidence(self, trained: Trained, unadapted: Array | None = None) -> Evidence:
        """Its inputs are those that the stage trained on: cached features, or else pixels."""
        data, backbone = self.data, trained.members[0].backbone

        def table(images: Images, labels: Array | None = None) -> ArrayTable | FileTable:
            if trained.frozen:
                return ArrayTable(self._features(backbone, images, cached=True), labels)
            return FileTable(images.paths, labels, self.plan.image_size, self.plan.view)

        def observe(batch: Array) -> Observation:
            each = [
                _through(head, batch if trained.frozen else predict_padded(body, batch))
                for body, head in trained.members
            ]
            return Observation(np.mean([one.probabilities for one in each], 0), each[0].features)

        source = held_out = None
        if data.held_out:
            source, held_out = table(data.source), table(data.held_out, data.held_out_labels)
        batch_size = HEAD_BATCH_SIZE if trained.frozen else images_at_once()
        target = table(data.target)
        return Evidence(
            observe, target, lambda: self._neighbors, source, held_out, unadapted, batch_size
        )

    @cached_property
    def _neighbors(self) -> Array:
        scored = self.data.target.take(evenly_spaced(len(self.data.target), MAX_ROWS))
        features = self._features(self.pretrained, scored, cached=True)
        return nearest_neighbors(features, self.data.num_classes)

    def _apply(self, trained: Trained, member: Member, images: Images) -> Observation:
        return _through(member.head, self._features(member.backbone, images, cached=trained.frozen))

    def _network(self, stage: Stage, backbone: keras.Model, start: Member | None) -> keras.Model:
        plan, classes = self.plan, self.data.num_classes
        if stage.frozen:
            width = backbone.outputs[0].shape[-1]
            network = head = build_head(width, classes, plan.bottleneck, plan.head_style)
        else:
            network = Classifier(
                clone(backbone, self._policy),
                classes,
                plan.image_size,
                plan.bottleneck,
                plan.head_style,
            )
            head = network.head
        if start:
            head.set_weights(start.head.get_weights())
        return network

    def _pairs(self, stage: Stage, backbone: keras.Model) -> Pairs:
        data, size = self.data, self.plan.image_size
        # A stage that goes on from another should not see the same batches again.
        seed = self.plan.seed * 2 + (stage.starts_from is not None)
        if stage.frozen:
            features = self._features(backbone, data.source + data.target, cached=True)
            source, target = np.split(features, [len(data.source)])
            return pair((source, data.source_labels), target, stage.batch_size, seed=seed)
        view = stage.augmentation or self.plan.view
        source_files = FileTable(data.source.paths, data.source_labels, size, view)
        target_files = FileTable(data.target.paths, None, size, view)
        return pair(source_files, target_files, stage.batch_size, seed=seed)

    def _features(self, backbone: keras.Model, images: Images, cached: bool) -> Array:
        size, view = self.plan.image_size, self.plan.view
        if cached:
            cache = self.features.cache(backbone, size, view, self._policy)
            advance = partial(self.progress.advance, "features")
            return cache.features(images.paths, images.digests, advance)
        batches, done = [], 0
        for pixels in pixel_batches(images.paths, size, view):
            batches.append(predict_padded(backbone, pixels))
            done += len(pixels)
            self.progress.advance("predicting", done, len(images))
        return np.concatenate(batches)


def _through(head: keras.Model, features: Array) -> Observation:
    parts = []
    for first in range(0, len(features), HEAD_BATCH_SIZE):
        rows = features[first : first + HEAD_BATCH_SIZE]
        # JAX compiles every operation again for every new shape.
        batch = np.pad(rows, [(0, -len(rows) % HEAD_BATCH_STEP), (0, 0)])
        outputs = feature_tap(head)(ops.convert_to_tensor(batch), False)
        hidden, logits = (ops.cast(x, "float32") for x in outputs)
        parts.append([ops.convert_to_numpy(x)[: len(rows)] for x in (ops.softmax(logits), hidden)])
    return Observation(*map(np.concatenate, zip(*parts, strict=True)))
