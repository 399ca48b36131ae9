"""A frozen backbone's features, computed once for each image and kept on disk."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_vda.common import Array
from keras_vda.data.images import one_ahead
from keras_vda.data.views import load_pixels
from keras_vda.errors import InputError
from keras_vda.hardware import images_at_once
from keras_vda.networks.surgery import clone, config_without

VIEWS_VERSION = 1  # raise it when a change to a view changes its pixels
LOCK_TIMEOUT_S = 600
# Parts of a Keras config that differ between equal models.
INCIDENTAL_KEYS = frozenset(
    {"name", "inbound_nodes", "input_layers", "output_layers", "shared_object_id", "trainable"}
    | {"build_config", "compile_config", "seed"}
)


class FeatureCache:
    """Features keyed by image content, in one SQLite file for each backbone and preprocessing.

    Each batch is one transaction, so an interrupted run keeps what it finished, and several runs
    can share the file.

    Attributes:
        computed: How many images this object has had to run through the backbone.
    """

    def __init__(self, folder: Path, backbone: keras.Model, image_size: int, view: str) -> None:
        self.backbone, self.image_size, self.view = backbone, image_size, view
        self.file = folder / f"{_fingerprint(backbone, image_size, view)}.sqlite"
        self.computed = 0

    def features(
        self,
        paths: Sequence[Path],
        digests: Sequence[bytes],
        on_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> Array:
        """One row for each file. `digests` holds their `pixel_digest`s."""
        files = dict(zip(digests, paths, strict=True))
        with self._database() as database:
            missing = [digest for digest in files if not _lookup(database, digest)]
            starts = range(0, len(missing), images_at_once())
            batches = pixel_batches([files[d] for d in missing], self.image_size, self.view)
            for start, pixels in zip(starts, batches, strict=True):
                on_progress(start, len(missing))
                self._add(database, missing[start : start + len(pixels)], pixels)
            if missing:
                on_progress(len(missing), len(missing))
            features = np.empty((len(paths), self.backbone.outputs[0].shape[-1]), "float32")
            for row, digest in enumerate(digests):
                features[row] = np.frombuffer(_lookup(database, digest), "<f4")
        return features

    def _add(self, database: sqlite3.Connection, digests: list[bytes], pixels: Array) -> None:
        # Another run may have got there first.
        new = [row for row, digest in enumerate(digests) if not _lookup(database, digest)]
        if new:
            self.computed += len(new)
            vectors = predict_padded(self.backbone, pixels[new]).astype("<f4")
            rows = [(digests[row], v.tobytes()) for row, v in zip(new, vectors, strict=True)]
            with database:
                database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.file, timeout=LOCK_TIMEOUT_S)) as database:
                database.execute("CREATE TABLE IF NOT EXISTS features (image PRIMARY KEY, vector)")
                yield database
        except (sqlite3.Error, OSError) as error:
            raise InputError(
                f"Cannot use the feature cache {self.file}: {error}. Free some space, delete that "
                "file, or choose another --cache-dir."
            ) from error


class FeatureStore:
    """The caches in one folder. Opening one hashes its backbone, so each is opened once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._caches: dict[tuple[keras.Model, int, str, str | None], FeatureCache] = {}

    @property
    def computed(self) -> int:
        return sum(cache.computed for cache in self._caches.values())

    def cache(
        self, backbone: keras.Model, image_size: int, view: str, policy: str | None = None
    ) -> FeatureCache:
        key = backbone, image_size, view, policy
        if key not in self._caches:
            working = clone(backbone, policy) if policy else backbone
            self._caches[key] = FeatureCache(self.folder, working, image_size, view)
        return self._caches[key]


def pixel_batches(paths: Sequence[Path], image_size: int, view: str) -> Iterator[Array]:
    """Batches for `predict_padded`. The next is decoded while the model works on this one."""
    count = images_at_once()
    batches = (paths[first : first + count] for first in range(0, len(paths), count))
    return one_ahead(lambda batch: load_pixels(batch, image_size, view), batches)


def predict_padded(model: keras.Model, pixels: Array) -> Any:
    """Predict on up to `images_at_once()` at that one shape, so that nothing compiles twice."""
    padding = np.zeros((images_at_once() - len(pixels), *pixels.shape[1:]), pixels.dtype)
    outputs = model.predict_on_batch(np.concatenate([pixels, padding]))
    return keras.tree.map_structure(lambda output: output[: len(pixels)], outputs)


def weights_digest(model: keras.Model) -> str:
    digest = hashlib.sha256()
    for weight in model.weights:
        digest.update(np.ascontiguousarray(weight.numpy()).tobytes())
    return digest.hexdigest()


def _lookup(database: sqlite3.Connection, digest: bytes) -> bytes:
    rows = database.execute("SELECT vector FROM features WHERE image = ?", [digest]).fetchall()
    return rows[0][0] if rows else b""


def _fingerprint(backbone: keras.Model, image_size: int, view: str) -> str:
    architecture = config_without(backbone, INCIDENTAL_KEYS)
    identity = [VIEWS_VERSION, image_size, view, architecture, weights_digest(backbone)]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]
