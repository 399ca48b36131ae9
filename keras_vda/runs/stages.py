"""Trains a plan's stages, and scores images with their results. It sees no target label."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from keras_vda.common import Array, Config
from keras_vda.data.features import FeatureCache, FeatureStore, pixel_batches, predict_padded
from keras_vda.data.pairing import Pairs, pair
from keras_vda.data.rows import ArrayTable, FileTable, evenly_spaced
from keras_vda.data.tasks import Images, TrainingData
from keras_vda.distribution.team import active_team
from keras_vda.hardware import images_at_once
from keras_vda.methods import Method
from keras_vda.networks import Classifier, build_head
from keras_vda.networks.surgery import clone, feature_tap
from keras_vda.runs.checkpoints import read_state, write_state
from keras_vda.runs.ensemble import Member, first_member, members_of
from keras_vda.runs.extraction import features_together, fill_together
from keras_vda.runs.fitting import StageFit
from keras_vda.runs.orders import Orders
from keras_vda.runs.plan import Plan, Stage
from keras_vda.runs.progress import Progress
from keras_vda.runs.stepping import Stepper
from keras_vda.selection.evidence import MAX_DISCRIMINATED_ROWS, MAX_ROWS, Evidence, Observation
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

    def on(self, data: TrainingData) -> "Trainer":
        if data is self.data:
            return self
        return Trainer(self.plan, data, self.pretrained, self.features, self.progress)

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
        keras.utils.set_random_seed(self.plan.seed_of(stage))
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
        orders = self._orders() if restored < stage.steps else None
        with (
            orders.training(backbone, stage, self.data, read_state(method))
            if orders
            else nullcontext()
        ):
            selected = fit.finish(log_dir)
        members = trained.members
        if self._policy and not stage.frozen:  # the result must also run well on a CPU
            members = [Member(clone(body, "float32"), head) for body, head in members]
        return Trained(members, stage.frozen, fit.history, restored, selected)

    def probabilities(self, trained: Trained, images: Images) -> Array:
        total = np.zeros((len(images), self.data.num_classes), "float32")
        for backbone, members in groupby(trained.members, lambda member: member.backbone):
            heads, done = [member.head for member in members], 0
            for features in self._blocks(backbone, images, trained.frozen):
                for head in heads:
                    total[done : done + len(features)] += _through(head, features).probabilities
                done += len(features)
        total /= len(trained.members)
        return total

    def embedding(self, trained: Trained, images: Images) -> Array:
        """What enters the first member's last layer."""
        backbone, head = trained.members[0]
        blocks = self._blocks(backbone, images, trained.frozen)
        return np.concatenate([_through(head, features).features for features in blocks])

    def evidence(self, trained: Trained, unadapted: Array | None = None) -> Evidence:
        """Its inputs are those that the stage trained on: cached features, or else pixels."""
        data, backbone = self.data, trained.members[0].backbone

        def table(
            images: Images, labels: Array | None = None, limit: int = MAX_ROWS
        ) -> ArrayTable | FileTable:
            """Only the rows that the scores would take."""
            rows = evenly_spaced(len(images), limit)
            images, labels = images.take(rows), None if labels is None else labels[rows]
            if trained.frozen:
                return ArrayTable(self._filled(backbone, images).read(images.digests), labels)
            return FileTable(images.paths, labels, self.plan.image_size, self.plan.view)

        def observe(batch: Array) -> Observation:
            each = [
                _through(head, batch if trained.frozen else predict_padded(body, batch))
                for body, head in trained.members
            ]
            return Observation(np.mean([one.probabilities for one in each], 0), each[0].features)

        source = held_out = None
        if data.held_out:
            source = table(data.source, limit=MAX_DISCRIMINATED_ROWS)
            held_out = table(data.held_out, data.held_out_labels)
        batch_size = HEAD_BATCH_SIZE if trained.frozen else images_at_once()
        target = table(data.target)
        return Evidence(
            observe, target, lambda: self._neighbors, source, held_out, unadapted, batch_size
        )

    @cached_property
    def _neighbors(self) -> Array:
        scored = self.data.target.take(evenly_spaced(len(self.data.target), MAX_ROWS))
        return nearest_neighbors(self.pretrained_features(scored), self.data.num_classes)

    def pretrained_features(self, images: Images) -> Array:
        return self._filled(self.pretrained, images).read(images.digests)

    def assist_training(self, stage: Stage, backbone: keras.Model, state: list[Array]) -> None:
        """Another process's part in the chief's `fit`."""
        method = stage.build_method(self._network(stage, backbone, None))
        stepper = Stepper(stage, method, self._pairs(stage, backbone), active_team())
        write_state(method, state)
        stepper.take_steps()

    def assist_extraction(self, backbone: keras.Model, images: Images, cached: bool) -> None:
        """Another process's part in computing the features that the chief needs."""
        team, size, view = active_team(), self.plan.image_size, self.plan.view
        assert team is not None
        if cached:
            fill_together(team, self._cache(backbone), images, lambda done, total: None)
        else:
            deque(features_together(team, backbone, images.paths, size, view, lambda *_: None), 0)

    def _orders(self) -> Orders | None:
        """None if there is no team, or it is not this process's to command now."""
        team = active_team()
        if team and team.is_chief and not team.occupied:
            return Orders(team, self.plan, self.pretrained)
        return None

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
                include_top=True,  # `load_backbone` has cut it already
            )
            head = network.head
        if start:
            head.set_weights(start.head.get_weights())
        return network

    def _pairs(self, stage: Stage, backbone: keras.Model) -> Pairs:
        data, size = self.data, self.plan.image_size
        # A stage that goes on from another should not see the same batches again.
        seed = self.plan.seed_of(stage) * 2 + (stage.starts_from is not None)
        if stage.frozen:
            cache = self._filled(backbone, data.source + data.target, for_all=True)
            source = cache.table(data.source.digests, data.source_labels)
            return pair(source, cache.table(data.target.digests), stage.batch_size, seed=seed)
        view = stage.augmentation or self.plan.view
        source_files = FileTable(data.source.paths, data.source_labels, size, view)
        target_files = FileTable(data.target.paths, None, size, view)
        return pair(source_files, target_files, stage.batch_size, seed=seed)

    def _cache(self, backbone: keras.Model) -> FeatureCache:
        return self.features.cache(backbone, self.plan.image_size, self.plan.view, self._policy)

    def _filled(self, backbone: keras.Model, images: Images, for_all: bool = False) -> FeatureCache:
        """The cache, once it has these images; `for_all`, once every process's has."""
        cache, orders = self._cache(backbone), self._orders()
        advance = partial(self.progress.advance, "features")
        if orders and (for_all or cache.missing(images.digests)):
            with orders.extracting(backbone, images, cached=True):
                fill_together(orders.team, cache, images, advance)
        else:
            cache.fill(images.paths, images.digests, advance)
        return cache

    def _blocks(self, backbone: keras.Model, images: Images, cached: bool) -> Iterator[Array]:
        """The images' features, a few thousand at a time."""
        starts = range(0, len(images), HEAD_BATCH_SIZE)
        if cached:
            cache = self._filled(backbone, images)
            yield from (cache.read(images.digests[i : i + HEAD_BATCH_SIZE]) for i in starts)
            return
        held: list[Array] = []
        for batch in self._computed(backbone, images):
            held.append(batch)
            if len(held) * len(held[0]) >= HEAD_BATCH_SIZE:
                yield np.concatenate(held)
                held = []
        if held:
            yield np.concatenate(held)

    def _computed(self, backbone: keras.Model, images: Images) -> Iterator[Array]:
        size, view = self.plan.image_size, self.plan.view
        advance, done = partial(self.progress.advance, "predicting"), 0
        if orders := self._orders():
            with orders.extracting(backbone, images, cached=False):
                yield from features_together(
                    orders.team, backbone, images.paths, size, view, advance
                )
            return
        for pixels in pixel_batches(images.paths, size, view):
            yield predict_padded(backbone, pixels)
            done += len(pixels)
            advance(done, len(images))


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
