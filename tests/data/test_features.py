import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import keras
import numpy as np
import pytest

from keras_vda.data.cache.features import FILL_ATTEMPTS, FeatureCache
from keras_vda.data.cache.vectors import VectorFile
from keras_vda.data.images.views import load_pixels
from keras_vda.data.labels.domains import checked, read_domain
from keras_vda.hardware import images_at_once
from keras_vda.networks import load_backbone
from keras_vda.networks.surgery import clone
from tests.samples import tiny_backbone, write_domain

pytestmark = pytest.mark.once


@pytest.fixture
def backbone():
    return load_backbone(tiny_backbone())


@pytest.fixture
def photos(tmp_path):
    return write_domain(tmp_path / "photos", count=12)


def extract(backbone, folder, view="square", **options):
    cache, domain = (
        FeatureCache(folder.parent / "f", backbone, 16, view),
        checked(read_domain(folder)),
    )
    cache.fill(domain.paths, domain.digests, **options)
    expected = backbone.predict_on_batch(load_pixels(domain.paths, 16, view))
    np.testing.assert_allclose(cache.read(domain.digests), expected, atol=1e-5)
    return cache.computed


def test_features_follow_content_weights_and_preprocessing(backbone, photos):
    assert extract(backbone, photos) == 36
    rebuilt = load_backbone(tiny_backbone())
    assert extract(rebuilt, photos) == 36
    rebuilt.set_weights(backbone.get_weights())
    assert extract(rebuilt, shutil.copytree(photos, photos.with_name("moved"))) == 0
    assert extract(backbone, photos, "center-crop") == 36
    other = write_domain(photos.with_name("other"), seed=5)
    shutil.copy(other / "red" / "0.png", photos / "red" / "0.png")
    assert extract(backbone, photos) == 1

    rescaled = tiny_backbone()
    rescaled.layers[0].scale = 1 / 255
    rescaled.set_weights(backbone.get_weights())
    assert extract(load_backbone(rescaled), photos) == 36


def test_an_interruption_keeps_the_finished_batches(backbone, photos):
    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        extract(backbone, photos, on_progress=interrupt)
    assert extract(backbone, photos) == 36 - images_at_once()


def test_two_runs_at_once(backbone, photos):
    copies = [clone(backbone), clone(backbone)]  # on JAX, threads cannot share a model
    for copy in copies:
        copy.predict_on_batch(np.zeros((16, 16, 16, 3), "float32"))
    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(lambda copy: extract(copy, photos), copies)) >= 36
    assert extract(backbone, photos) == 0


def run_sql(file, statement, *values):
    with closing(sqlite3.connect(file)) as database, database:
        database.execute(statement, values)


ONE_ROW = "UPDATE features SET vector = ? WHERE rowid = 3"


@pytest.mark.parametrize(
    ("damage", "lost"),
    [
        (lambda file: run_sql(file, ONE_ROW, np.ones(8, "<f4").tobytes()), 1),
        (lambda file: run_sql(file, ONE_ROW, b"short"), 1),
        (lambda file: run_sql(file, ONE_ROW, None), 1),
        (lambda file: run_sql(file, "DROP TABLE features"), 36),
        (lambda file: file.write_bytes(b"damaged" * 100), 36),
        (lambda file: file.write_bytes(file.read_bytes()[:5000]), 36),
        (lambda file: file.write_bytes(b""), 36),
    ],
)
def test_damage_is_noticed_and_computed_again(backbone, photos, damage, lost):
    extract(backbone, photos)
    damage(next((photos.parent / "f").iterdir()))
    assert [extract(backbone, photos) for _ in range(2)] == [lost, 0]


def test_no_changed_byte_changes_a_feature(tmp_path):
    rng = np.random.default_rng(0)
    keys, vectors = [rng.bytes(32) for _ in range(60)], rng.normal(size=(60, 32)).astype("f4")
    file = VectorFile(tmp_path / "f", 32)
    file.add(keys, vectors)
    whole = np.fromfile(file.path, "uint8")
    for places in [*np.arange(0, 100, 3)[:, None], *rng.integers(len(whole), size=(100, 20))]:
        damaged = whole.copy()
        damaged[places] ^= 0xFF
        damaged.tofile(file.path)
        for _ in range(FILL_ATTEMPTS):
            found = dict(file.intact(keys))
            rows = [row for row, key in enumerate(keys) if key not in found]
            file.add([keys[row] for row in rows], vectors[rows])
        found = dict(file.intact(keys))
        np.testing.assert_array_equal([found[key] for key in keys], vectors)


def test_a_cache_without_checksums_keeps_its_sound_vectors(backbone, photos):
    extract(backbone, photos)
    file = next((photos.parent / "f").iterdir())
    run_sql(file, "DROP TABLE checksums")
    run_sql(file, ONE_ROW, np.full(8, np.nan, "<f4").tobytes())
    assert extract(backbone, photos) == 1


def test_rounded_features_are_kept_apart_from_exact_ones(backbone, photos, monkeypatch):
    extract(backbone, photos)
    monkeypatch.setattr("keras_vda.data.cache.features.arithmetic", lambda: "tf32")
    assert extract(backbone, photos) == 36


def test_features_follow_the_backbones_wiring_and_constants_but_not_its_names(photos):
    def backbone(divisor, swapped=False):
        pixels = keras.Input((16, 16, 3))
        parts = [keras.ops.mean(pixels / divisor, (1, 2)), keras.ops.max(pixels, (1, 2))]
        return keras.Model(pixels, parts[swapped] - parts[not swapped])

    computed = [extract(backbone(*each), photos) for each in [(255,), (255,), (127,), (127, True)]]
    assert computed == [36, 0, 36, 36]
