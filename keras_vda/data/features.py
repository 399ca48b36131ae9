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
from keras_vda.data.views import load_pixels
from keras_vda.errors import InputError
from keras_vda.networks.surgery import config_without

VIEWS_VERSION = 1  # raise it when a change to a view changes its pixels
BATCH_SIZE = 16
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
            for start in range(0, len(missing), BATCH_SIZE):
                on_progress(start, len(missing))
                # Another run may have got there first.
                batch = [d for d in missing[start : start + BATCH_SIZE] if not _lookup(database, d)]
                if batch:
                    rows = self._compute([files[digest] for digest in batch])
                    with database:
                        database.executemany(
                            "INSERT OR IGNORE INTO features VALUES (?, ?)",
                            zip(batch, map(np.ndarray.tobytes, rows), strict=True),
                        )
            if missing:
                on_progress(len(missing), len(missing))
            features = np.empty((len(paths), self.backbone.outputs[0].shape[-1]), "float32")
            for row, digest in enumerate(digests):
                features[row] = np.frombuffer(_lookup(database, digest), "<f4")
        return features

    def _compute(self, paths: list[Path]) -> Array:
        self.computed += len(paths)
        pixels = load_pixels(paths, self.image_size, self.view)
        return predict_padded(self.backbone, pixels).astype("<f4")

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
        self._caches: dict[tuple[int, int, str], FeatureCache] = {}

    @property
    def computed(self) -> int:
        return sum(cache.computed for cache in self._caches.values())

    def cache(self, backbone: keras.Model, image_size: int, view: str) -> FeatureCache:
        key = id(backbone), image_size, view
        if key not in self._caches:
            self._caches[key] = FeatureCache(self.folder, backbone, image_size, view)
        return self._caches[key]


def predict_padded(model: keras.Model, pixels: Array) -> Any:
    """Predict on up to `BATCH_SIZE` images at that one shape, so that nothing compiles twice."""
    padding = np.zeros((BATCH_SIZE - len(pixels), *pixels.shape[1:]), pixels.dtype)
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
