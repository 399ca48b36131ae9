"""Trains a plan's stages, and scores images with their results. It sees no target label."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from keras_vda.common import Array, Config
from keras_vda.data.features import BATCH_SIZE, FeatureCache, predict_padded
from keras_vda.data.pairing import Pairs, pair
from keras_vda.data.rows import FileTable
from keras_vda.data.tasks import Images, TrainingData
from keras_vda.data.views import load_pixels
from keras_vda.networks import Classifier, build_head
from keras_vda.networks.surgery import clone, feature_tap
from keras_vda.runs.ensemble import Member, members_of
from keras_vda.runs.fitting import StageFit
from keras_vda.runs.plan import Plan, Stage
from keras_vda.runs.progress import Progress

HEAD_BATCH_SIZE = 4096


class Trained(NamedTuple):
    members: list[Member]
    frozen: bool
    history: list[Config] = []
    restored_steps: int = 0


class Trainer:
    """Holds what stages share: the pretrained backbone and its cached features."""

    def __init__(
        self,
        plan: Plan,
        data: TrainingData,
        pretrained: keras.Model,
        cache_dir: Path,
        progress: Progress,
    ) -> None:
        self.plan, self.data, self.cache_dir, self.progress = plan, data, cache_dir, progress
        self.pretrained = pretrained
        self._caches: dict[int, FeatureCache] = {}

    @property
    def features_computed(self) -> int:
        return sum(cache.computed for cache in self._caches.values())

    def train(
        self, stage: Stage, start: Member | None, checkpoint: Path, log_dir: Path | None = None
    ) -> Trained:
        backbone = start.backbone if start else self.pretrained
        pairs = self._pairs(stage, backbone)
        keras.utils.set_random_seed(self.plan.seed)
        method = stage.build_method(self._network(stage, backbone, start))
        fit = StageFit(stage, method, pairs, checkpoint, self.progress)
        restored = fit.step
        if 0 < restored < stage.steps:
            self.progress.note(f"Resuming {stage.name} at step {restored}")
        fit.finish(log_dir)
        return Trained(members_of(method, backbone), stage.frozen, fit.history, restored)

    def probabilities(self, trained: Trained, images: Images) -> Array:
        votes = []
        for backbone, head in trained.members:
            features = self._features(backbone, images, cached=trained.frozen)
            logits = head.predict(features, batch_size=HEAD_BATCH_SIZE, verbose=0)
            votes.append(keras.ops.convert_to_numpy(keras.ops.softmax(logits.astype("float32"))))
        return np.mean(votes, axis=0)

    def embedding(self, trained: Trained, images: Images) -> Array:
        """What enters the first member's last layer."""
        backbone, head = trained.members[0]
        features = self._features(backbone, images, cached=trained.frozen)
        hidden, _ = feature_tap(head)(keras.ops.convert_to_tensor(features), False)
        return keras.ops.convert_to_numpy(hidden).astype("float32")

    def _network(self, stage: Stage, backbone: keras.Model, start: Member | None) -> keras.Model:
        plan, classes = self.plan, self.data.num_classes
        if stage.frozen:
            width = backbone.outputs[0].shape[-1]
            network = head = build_head(width, classes, plan.bottleneck, plan.head_style)
        else:
            network = Classifier(
                clone(backbone), classes, plan.image_size, plan.bottleneck, plan.head_style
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
            if id(backbone) not in self._caches:
                folder = self.cache_dir / "features"
                self._caches[id(backbone)] = FeatureCache(folder, backbone, size, view)
            advance = partial(self.progress.advance, "features")
            return self._caches[id(backbone)].features(images.paths, images.digests, advance)
        batches = []
        for first in range(0, len(images), BATCH_SIZE):
            paths = images.paths[first : first + BATCH_SIZE]
            batches.append(predict_padded(backbone, load_pixels(paths, size, view)))
            self.progress.advance("predicting", first + len(paths), len(images))
        return np.concatenate(batches)
