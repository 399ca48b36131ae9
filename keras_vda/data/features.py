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
from keras_vda.data.rows import ArrayTable, Row, Seed, Table
from keras_vda.data.views import load_pixels
from keras_vda.errors import InputError
from keras_vda.hardware import images_at_once
from keras_vda.networks.surgery import clone, config_without, without_names

VIEWS_VERSION = 1  # raise it when a change to a view changes its pixels
LOCK_TIMEOUT_S = 600
ROWS_PER_QUERY = 500
MAX_HELD_BYTES = 2**28  # of one side's features
# Parts of a Keras config that differ between equal models.
INCIDENTAL_KEYS = frozenset(
    {"shared_object_id", "trainable", "build_config", "compile_config", "seed"}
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
        self.width: int = backbone.outputs[0].shape[-1]
        self.computed = 0

    def features(
        self,
        paths: Sequence[Path],
        digests: Sequence[bytes],
        on_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> Array:
        """One row for each file. `digests` holds their `pixel_digest`s."""
        self.fill(paths, digests, on_progress)
        return self.read(digests)

    def fill(
        self,
        paths: Sequence[Path],
        digests: Sequence[bytes],
        on_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        """Compute what the cache lacks of these files."""
        if not (missing := self.missing(digests)):
            return
        files = dict(zip(digests, paths, strict=True))
        starts = range(0, len(missing), images_at_once())
        batches = pixel_batches([files[d] for d in missing], self.image_size, self.view)
        for start, pixels in zip(starts, batches, strict=True):
            on_progress(start, len(missing))
            batch = missing[start : start + len(pixels)]
            if new := self.missing(batch):  # another run may have got there first
                self.add(new, predict_padded(self.backbone, pixels[[*map(batch.index, new)]]))
        on_progress(len(missing), len(missing))

    def missing(self, digests: Sequence[bytes]) -> list[bytes]:
        """Those without features, each once."""
        distinct, query = list(dict.fromkeys(digests)), "SELECT image FROM features"
        with self._database() as database:
            stored = {row[0] for row in _rows_of(database, query, distinct)}
        return [digest for digest in distinct if digest not in stored]

    def add(self, digests: Sequence[bytes], vectors: Array) -> None:
        self.computed += len(digests)
        rows = [(d, v.tobytes()) for d, v in zip(digests, vectors.astype("<f4"), strict=True)]
        with self._database() as database, database:
            database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)

    def read(self, digests: Sequence[bytes]) -> Array:
        """One row for each digest, which must be in the cache."""
        features = np.empty((len(digests), self.width), "float32")
        with self._database() as database:
            for first in range(0, len(digests), ROWS_PER_QUERY):
                wanted = digests[first : first + ROWS_PER_QUERY]
                found = dict(_rows_of(database, "SELECT image, vector FROM features", wanted))
                if len(found) < len(set(wanted)):
                    raise InputError(f"{self.file} has lost features. Repeat the command.")
                vectors = np.frombuffer(b"".join(found[digest] for digest in wanted), "<f4")
                features[first : first + len(wanted)] = vectors.reshape(len(wanted), -1)
        return features

    def table(self, digests: Sequence[bytes], labels: Array | None = None) -> Table:
        """These rows for training: in memory if they are few, else read batch by batch."""
        if 4 * self.width * len(digests) <= MAX_HELD_BYTES:
            return ArrayTable(self.read(digests), labels)
        return CachedTable(self, digests, labels)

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


def _rows_of(database: sqlite3.Connection, query: str, digests: Sequence[bytes]) -> Iterator[Any]:
    for first in range(0, len(digests), ROWS_PER_QUERY):
        some = digests[first : first + ROWS_PER_QUERY]
        yield from database.execute(f"{query} WHERE image IN ({','.join('?' * len(some))})", some)


def _fingerprint(backbone: keras.Model, image_size: int, view: str) -> str:
    architecture = without_names(config_without(backbone, INCIDENTAL_KEYS))
    identity = [VIEWS_VERSION, image_size, view, architecture, weights_digest(backbone)]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]
