"""A frozen backbone's features, computed once for each image and kept on disk."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_vda.backends import backend
from keras_vda.backends.layers import bfloat16_products
from keras_vda.common import Array
from keras_vda.data.cache.vectors import VectorFile
from keras_vda.data.feeding.rows import ArrayTable, Row, Seed, Table
from keras_vda.data.images.reading import ImagePath
from keras_vda.data.images.views import load_pixels
from keras_vda.errors import InputError
from keras_vda.hardware import (
    arithmetic,
    has_bfloat16_products,
    images_at_once,
    release_freed_memory,
)
from keras_vda.networks import siglip
from keras_vda.networks.surgery import clone, config_without, without_names
from keras_vda.threads import one_ahead

VIEWS_VERSION = 1  # raise it when a change to a view changes its pixels
FILL_ATTEMPTS = 3  # damage that shows only while writing takes the whole file with it
MAX_HELD_BYTES = 2**28  # of one side's features
# Parts of a Keras config that differ between equal models.
INCIDENTAL_KEYS = frozenset(
    {"shared_object_id", "trainable", "build_config", "compile_config", "seed"}
)


class FeatureCache:
    """Features keyed by image content, in one SQLite file for each backbone and preprocessing.

    An interrupted run keeps the batches that it finished, and several runs can share the file.

    Args:
        digest: The backbone's `weights_digest`, if that is known.

    Attributes:
        computed: How many images this object has had to run through the backbone.
        rounds: Whether its products are in bfloat16. That was only checked with SigLIP 2.
    """

    def __init__(
        self,
        folder: Path,
        backbone: keras.Model,
        image_size: int,
        view: str,
        exact: bool = False,
        digest: str | None = None,
    ) -> None:
        self.backbone, self.image_size, self.view = backbone, image_size, view
        self.rounds = not exact and has_bfloat16_products() and siglip.is_part_of(backbone)
        rounding = "bfloat16 products" if self.rounds else arithmetic()
        identity = [VIEWS_VERSION, image_size, view, _architecture(backbone)]
        identity += filter(None, [digest or weights_digest(backbone), rounding])
        self.file = folder / f"{_json_digest(identity)[:32]}.sqlite"
        self.width: int = backbone.outputs[0].shape[-1]
        self.computed = 0
        self._vectors = VectorFile(self.file, self.width)
        release_freed_memory()

    def fill(
        self,
        paths: Sequence[ImagePath],
        digests: Sequence[bytes],
        on_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        """Compute what the cache lacks of these files. `digests` holds their `pixel_digest`s."""
        for _ in range(FILL_ATTEMPTS):
            if not (missing := self.missing(digests)):
                return
            files = dict(zip(digests, paths, strict=True))
            starts = range(0, len(missing), images_at_once())
            batches = pixel_batches([files[d] for d in missing], self.image_size, self.view)
            for start, pixels in zip(starts, batches, strict=True):
                on_progress(start, len(missing))
                batch = missing[start : start + len(pixels)]
                if new := self.missing(batch):  # another run may have got there first
                    self.add(new, self._features(pixels[[*map(batch.index, new)]]))
            on_progress(len(missing), len(missing))

    def _features(self, pixels: Array) -> Array:
        if not self.rounds:
            return predict_padded(self.backbone, pixels)
        size = backend.images_in_bfloat16
        batches = np.split(pixels, range(size, len(pixels), size))
        with bfloat16_products(self.backbone):
            return np.concatenate([predict_padded(self._compiled, each, size) for each in batches])

    @cached_property
    def _compiled(self) -> keras.Model:
        """The same layers in another model, so that the backbone's own trace stays in float32."""
        model = keras.Model(self.backbone.input, self.backbone.output)
        model.compile(jit_compile=backend.compiles)
        return model

    def missing(self, digests: Sequence[bytes]) -> list[bytes]:
        """Those without intact features, each once."""
        distinct = list(dict.fromkeys(digests))
        stored = {digest for digest, _ in self._vectors.intact(distinct)}
        return [digest for digest in distinct if digest not in stored]

    def add(self, digests: Sequence[bytes], vectors: Array) -> None:
        self.computed += len(digests)
        self._vectors.add(digests, vectors)

    def read(self, digests: Sequence[bytes]) -> Array:
        """One row for each digest, which must be in the cache."""
        rows: dict[bytes, list[int]] = {}
        for row, digest in enumerate(digests):
            rows.setdefault(digest, []).append(row)
        features = np.empty((len(digests), self.width), "float32")
        for digest, vector in self._vectors.intact(list(rows)):
            features[rows.pop(digest)] = vector
        if rows:
            raise InputError(f"{self.file} has lost features during the run. Repeat the command.")
        return features

    def table(self, digests: Sequence[bytes], labels: Array | None = None) -> Table:
        """These rows for training: in memory if they are few, else read batch by batch."""
        if 4 * self.width * len(digests) <= MAX_HELD_BYTES:
            return ArrayTable(self.read(digests), labels)
        return CachedTable(self, digests, labels)


class CachedTable:
    """Rows that stay in the cache until a batch needs them."""

    def __init__(self, cache: FeatureCache, digests: Sequence[bytes], labels: Array | None) -> None:
        self.cache, self.digests, self.labels = cache, digests, labels

    def __len__(self) -> int:
        return len(self.digests)

    def take(self, indices: Array, seed: Seed) -> Row:
        features = self.cache.read([self.digests[i] for i in indices])
        return features, None if self.labels is None else self.labels[indices]


class FeatureStore:
    """The caches in one folder. Each backbone is hashed once, so its weights must not change."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.digest = folder, cache(weights_digest)
        self._caches: dict[tuple[Any, ...], FeatureCache] = {}

    @property
    def computed(self) -> int:
        return sum(cache.computed for cache in self._caches.values())

    def cache(
        self,
        backbone: keras.Model,
        image_size: int,
        view: str,
        policy: str | None = None,
        exact: bool = False,
    ) -> FeatureCache:
        key = backbone, image_size, view, policy, exact
        if key not in self._caches:
            working = clone(backbone, policy) if policy else backbone
            self._caches[key] = FeatureCache(
                self.folder, working, image_size, view, exact or bool(policy), self.digest(working)
            )
        return self._caches[key]


def pixel_batches(paths: Sequence[ImagePath], image_size: int, view: str) -> Iterator[Array]:
    """Batches for `predict_padded`. The next is decoded while the model works on this one."""
    count = images_at_once()
    batches = (paths[first : first + count] for first in range(0, len(paths), count))
    return one_ahead(lambda batch: load_pixels(batch, image_size, view), batches)


def predict_padded(model: keras.Model, pixels: Array, size: int | None = None) -> Any:
    """Predict at one batch size, by default `images_at_once()`, so that nothing compiles twice."""
    padding = [(0, (size or images_at_once()) - len(pixels))] + [(0, 0)] * (pixels.ndim - 1)
    with backend.fast_kernels(model, pixels, training=False):
        outputs = model.predict_on_batch(np.pad(pixels, padding))
    return keras.tree.map_structure(lambda output: output[: len(pixels)], outputs)


def weights_digest(model: keras.Model) -> str:
    digest = hashlib.sha256()
    for weight in model.weights:
        # KerasHub makes this one int64 on TensorFlow alone.
        dtype = "int32" if weight.path.endswith("siglip_embedding/position_ids") else None
        digest.update(np.ascontiguousarray(weight.numpy(), dtype).view("uint8").data)
    return digest.hexdigest()


def architecture_digest(model: keras.Model) -> str:
    return _json_digest(_architecture(model))


def _architecture(model: keras.Model) -> Any:
    return without_names(config_without(model, INCIDENTAL_KEYS))


def _json_digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
