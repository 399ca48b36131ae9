"""Runs a backbone over many images, each device on its share. All processes call these."""

from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np

from keras_vda.common import Array
from keras_vda.data.features import FeatureCache
from keras_vda.data.images import ImagePath
from keras_vda.data.tasks import Images
from keras_vda.data.threads import one_ahead
from keras_vda.data.views import load_pixels
from keras_vda.distribution.team import Team
from keras_vda.hardware import images_at_once
from keras_vda.networks.surgery import clone
from keras_vda.runs.signals import DeferredSignals

OnProgress = Callable[[int, int], None]


def fill_together(team: Team, cache: FeatureCache, images: Images, on_progress: OnProgress) -> None:
    """Afterwards every process's cache has every image, whether or not they share a folder."""
    rows = {digest: row for row, digest in enumerate(images.digests)}
    lacking = np.array([rows[digest] for digest in cache.missing(images.digests)], int)
    wanted = [each["rows"] for each in team.exchange({"rows": lacking})]
    images, done = images.take(np.unique(np.concatenate(wanted))), 0
    for vectors in features_together(
        team, cache.backbone, images.paths, cache.image_size, cache.view, on_progress
    ):
        cache.add(images.digests[done : done + len(vectors)], vectors)
        done += len(vectors)


def features_together(
    team: Team,
    backbone: keras.Model,
    paths: Sequence[ImagePath],
    size: int,
    view: str,
    on_progress: OnProgress,
) -> Iterator[Array]:
    """The features of all `paths`, batch by batch. A process decodes only its own files."""
    if not paths:
        return
    count = images_at_once() * team.engine.devices
    own = team.share.rows(count)

    def read(first: int) -> Array:
        pixels = load_pixels(paths[first : first + count][own], size, view)
        return np.pad(pixels, [(0, own.stop - own.start - len(pixels)), *[(0, 0)] * 3])

    with DeferredSignals() as signals:
        with team.copying():
            predict = team.engine.predictor(clone(backbone))
        starts = range(0, len(paths), count)
        for first, pixels in zip(starts, one_ahead(read, starts), strict=True):
            on_progress(first, len(paths))
            stop = team.begin_computation(signals.number)
            vectors = predict(pixels)[: len(paths) - first]
            team.end_computation()
            yield vectors
            if stop:
                signals.number = stop
                return
    on_progress(len(paths), len(paths))
