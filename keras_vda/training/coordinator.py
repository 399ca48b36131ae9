"""What the chief tells the workers. They read no file of the run, and write none."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import keras
import numpy as np

from keras_vda.common import Array, Config
from keras_vda.data.cache.features import weights_digest
from keras_vda.data.tasks import Images, TrainingData
from keras_vda.distribution.cluster import Cluster
from keras_vda.training.plan import Plan, Stage
from keras_vda_launcher.settings import ModelSettings


class Coordinator:
    """Within each block, the whole cluster does that job."""

    def __init__(self, cluster: Cluster, plan: Plan, pretrained: keras.Model) -> None:
        self.cluster, self.plan, self.pretrained = cluster, plan, pretrained

    def extracting(
        self, backbone: keras.Model, images: Images, cached: bool
    ) -> AbstractContextManager[None]:
        job = {"task": "extract", "images": _digests(images), "cached": cached}
        return self._given(job, backbone)

    def training(
        self, backbone: keras.Model, stage: Stage, data: TrainingData, state: Sequence[Array]
    ) -> AbstractContextManager[None]:
        job = {"task": "train", "stage": stage.as_json(), "classes": data.num_classes}
        job |= {"source": _digests(data.source), "target": _digests(data.target)}
        job |= {"labels": data.source_labels} | _numbered("state", state)
        return self._given(job, backbone if stage.frozen else self.pretrained)

    @contextmanager
    def _given(self, job: Config, backbone: keras.Model) -> Iterator[None]:
        if self.cluster.share.parts > 1:
            job["plan"] = {key: getattr(self.plan, key) for key in ModelSettings.about()}
            job["pretrained"] = weights_digest(self.pretrained)
            if backbone is not self.pretrained:
                job |= _numbered("backbone", backbone.get_weights())
            self.cluster.exchange(job)
        self.cluster.occupied = True
        try:
            yield
        finally:
            self.cluster.occupied = False


def arrays_of(job: Config, name: str) -> list[Array]:
    return [job[f"{name}_{i}"] for i in range(job.get(name, 0))]


def _numbered(name: str, arrays: Sequence[Array]) -> Config:
    return {name: len(arrays)} | {f"{name}_{i}": np.asarray(a) for i, a in enumerate(arrays)}


def _digests(images: Images) -> Array:
    """Each machine has its own paths for the images."""
    return np.frombuffer(b"".join(images.digests), "uint8").reshape(len(images), -1)
