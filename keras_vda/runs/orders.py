"""What the chief tells the other processes. They read no file of the run, and write none."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict

import keras
import numpy as np

from keras_vda.common import Array, Config
from keras_vda.data.features import weights_digest
from keras_vda.data.tasks import Images, TrainingData
from keras_vda.distribution.team import Team
from keras_vda.runs.plan import Plan, Stage

PLAN_KEYS = ("seed", "image_size", "view", "head_style", "bottleneck", "precision")


class Orders:
    """Within each block, the whole team does that task."""

    def __init__(self, team: Team, plan: Plan, pretrained: keras.Model) -> None:
        self.team, self.plan, self.pretrained = team, plan, pretrained

    @contextmanager
    def extracting(self, backbone: keras.Model, images: Images, cached: bool) -> Iterator[None]:
        order = {"task": "extract", "images": _digests(images), "cached": cached}
        with self._given(order, backbone):
            yield

    @contextmanager
    def training(
        self, backbone: keras.Model, stage: Stage, data: TrainingData, state: Sequence[Array]
    ) -> Iterator[None]:
        order = {"task": "train", "stage": asdict(stage), "classes": data.num_classes}
        order |= {"source": _digests(data.source), "target": _digests(data.target)}
        order |= {"labels": data.source_labels} | _numbered("state", state)
        with self._given(order, backbone if stage.frozen else self.pretrained):
            yield

    @contextmanager
    def _given(self, order: Config, backbone: keras.Model) -> Iterator[None]:
        if self.team.share.parts > 1:
            order["plan"] = {key: getattr(self.plan, key) for key in PLAN_KEYS}
            order["pretrained"] = weights_digest(self.pretrained)
            if backbone is not self.pretrained:
                order |= _numbered("backbone", backbone.get_weights())
            self.team.exchange(order)
        self.team.occupied = True
        try:
            yield
        finally:
            self.team.occupied = False


def arrays_of(order: Config, name: str) -> list[Array]:
    return [order[f"{name}_{i}"] for i in range(order.get(name, 0))]


def _numbered(name: str, arrays: Sequence[Array]) -> Config:
    return {name: len(arrays)} | {f"{name}_{i}": np.asarray(a) for i, a in enumerate(arrays)}


def _digests(images: Images) -> Array:
    """Each machine has its own paths for the images."""
    return np.frombuffer(b"".join(images.digests), "uint8").reshape(len(images), -1)
