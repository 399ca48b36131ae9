"""Runs a backbone over many images: through the cache if it is frozen, and on every device."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from weakref import WeakKeyDictionary

import keras
import numpy as np

from keras_vda.common import Array
from keras_vda.data.cache.features import FeatureCache, FeatureStore, pixel_batches, predict_padded
from keras_vda.data.images.views import load_pixels
from keras_vda.data.tasks import Images
from keras_vda.distribution.cluster import Cluster, active_cluster
from keras_vda.hardware import images_at_once
from keras_vda.networks.backbones import feature_widths, joined_features
from keras_vda.networks.surgery import clone
from keras_vda.threads import one_ahead
from keras_vda.training.coordinator import Coordinator
from keras_vda.training.plan import Plan
from keras_vda.training.progress import Progress
from keras_vda.training.signals import DeferredSignals

OnProgress = Callable[[int, int], None]
MAX_REMEMBERED = 10_000  # images, for each trained backbone


class Extractor:
    """The pretrained backbone, and the features of it or of a trained one."""

    def __init__(
        self, plan: Plan, pretrained: keras.Model, store: FeatureStore, progress: Progress
    ) -> None:
        self.plan, self.pretrained, self.store, self.progress = plan, pretrained, store, progress
        self.policy = None if plan.precision == "float32" else f"mixed_{plan.precision}"
        self._remembered: WeakKeyDictionary[keras.Model, dict[bytes, Array]] = WeakKeyDictionary()

    def remember(self, backbone: keras.Model) -> None:
        """For a backbone whose training has ended: a run's results read the same images often."""
        self._remembered[backbone] = {}

    def of_pixels(self, backbone: keras.Model, pixels: Array) -> Array:
        """The features of one batch."""
        if (known := self._remembered.get(backbone)) is None:
            return predict_padded(backbone, pixels)
        keys = [hashlib.sha256(image.tobytes()).digest() for image in pixels]
        if known.keys() >= set(keys):
            return np.stack([known[key] for key in keys])
        features = predict_padded(backbone, pixels)
        if len(known) < MAX_REMEMBERED:
            known.update(zip(keys, features, strict=True))
        return features

    def pretrained_features(self, images: Images) -> Array:
        return self.filled(self.pretrained, images).read(images.digests)

    def coordinator(self, backbone: keras.Model) -> Coordinator | None:
        """None if there is no cluster, or it is not this process's to direct now.

        Also for a backbone of another architecture than the pretrained one, which workers lack.
        """
        cluster = active_cluster()
        if not cluster or not cluster.is_chief or cluster.occupied:
            return None
        own, usual = ([w.shape for w in each.weights] for each in (backbone, self.pretrained))
        return Coordinator(cluster, self.plan, self.pretrained) if own == usual else None

    def fill_joined(self, joined: keras.Model, first: keras.Model, images: Images) -> None:
        """Cache the features of `first` joined with the pretrained backbone, which need not run."""
        cache, frozen, done = self._cache(joined), self.filled(self.pretrained, images), 0
        ends = np.cumsum(feature_widths(self.pretrained))[:-1]
        for own in self._computed(first, images):
            digests, done = images.digests[done : done + len(own)], done + len(own)
            cache.add(digests, joined_features([own, *np.hsplit(frozen.read(digests), ends)]))

    def extract_as_worker(
        self, cluster: Cluster, backbone: keras.Model, images: Images, cached: bool
    ) -> None:
        """Another process's part in computing the features that the chief needs."""
        advance = partial(self.progress.advance, "")
        if cached:
            self._fill_together(cluster, self._cache(backbone), images, advance)
        else:
            deque(self._together(cluster, backbone, images, advance), 0)

    def _cache(self, backbone: keras.Model) -> FeatureCache:
        exact = active_cluster() is not None  # its devices compute on copies of the backbone
        return self.store.cache(backbone, self.plan.image_size, self.plan.view, self.policy, exact)

    def filled(self, backbone: keras.Model, images: Images, for_all: bool = False) -> FeatureCache:
        """The cache, once it has these images; `for_all`, once every process's has."""
        cache, coordinator = self._cache(backbone), self.coordinator(backbone)
        advance = partial(self.progress.advance, "features")
        if coordinator and (for_all or cache.missing(images.digests)):
            with coordinator.extracting(backbone, images, cached=True):
                self._fill_together(coordinator.cluster, cache, images, advance)
        else:
            cache.fill(images.paths, images.digests, advance)
        return cache

    def blocks(
        self, backbone: keras.Model, images: Images, cached: bool, size: int
    ) -> Iterator[Array]:
        """The images' features, about `size` at a time."""
        starts = range(0, len(images), size)
        if cached:
            cache = self.filled(backbone, images)
            yield from (cache.read(images.digests[i : i + size]) for i in starts)
            return
        held: list[Array] = []
        for batch in self._computed(backbone, images):
            held.append(batch)
            if len(held) * len(held[0]) >= size:
                yield np.concatenate(held)
                held = []
        if held:
            yield np.concatenate(held)

    def _computed(self, backbone: keras.Model, images: Images) -> Iterator[Array]:
        advance, done = partial(self.progress.advance, "predicting"), 0
        if coordinator := self.coordinator(backbone):
            with coordinator.extracting(backbone, images, cached=False):
                yield from self._together(coordinator.cluster, backbone, images, advance)
            return
        for pixels in pixel_batches(images.paths, self.plan.image_size, self.plan.view):
            yield self.of_pixels(backbone, pixels)
            done += len(pixels)
            advance(done, len(images))

    def _fill_together(
        self, cluster: Cluster, cache: FeatureCache, images: Images, on_progress: OnProgress
    ) -> None:
        """Afterwards every process's cache has every image, whether or not they share a folder."""
        rows = {digest: row for row, digest in enumerate(images.digests)}
        lacking = np.array([rows[digest] for digest in cache.missing(images.digests)], int)
        wanted = [each["rows"] for each in cluster.exchange({"rows": lacking})]
        images, done = images.take(np.unique(np.concatenate(wanted))), 0
        for vectors in self._together(cluster, cache.backbone, images, on_progress):
            cache.add(images.digests[done : done + len(vectors)], vectors)
            done += len(vectors)

    def _together(
        self, cluster: Cluster, backbone: keras.Model, images: Images, on_progress: OnProgress
    ) -> Iterator[Array]:
        """The features of all `images`, batch by batch. A process decodes only its own files."""
        paths, size, view = images.paths, self.plan.image_size, self.plan.view
        if not paths:
            return
        count = images_at_once() * cluster.engine.devices
        own = cluster.share.rows(count)

        def read(first: int) -> Array:
            pixels = load_pixels(paths[first : first + count][own], size, view)
            return np.pad(pixels, [(0, own.stop - own.start - len(pixels)), *[(0, 0)] * 3])

        with DeferredSignals() as signals:
            with cluster.copying():
                predict = cluster.engine.predictor(clone(backbone))
            starts = range(0, len(paths), count)
            for first, pixels in zip(starts, one_ahead(read, starts), strict=True):
                on_progress(first, len(paths))
                stop = cluster.begin_computation(signals.number)
                vectors = predict(pixels)[: len(paths) - first]
                cluster.end_computation()
                yield vectors
                if stop:
                    signals.number = stop
                    return
        on_progress(len(paths), len(paths))
