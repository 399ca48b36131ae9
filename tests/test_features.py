import shutil
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

from keras_vda import InputError
from keras_vda.data.domains import checked, read_domain
from keras_vda.data.features import FeatureCache
from keras_vda.data.views import load_pixels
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
    features = cache.features(domain.paths, domain.digests, **options)
    expected = backbone.predict_on_batch(load_pixels(domain.paths, 16, view))
    np.testing.assert_allclose(features, expected, atol=1e-5)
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
    assert extract(backbone, photos) == 36 - 16


def test_two_runs_at_once(backbone, photos):
    copies = [clone(backbone), clone(backbone)]  # on JAX, threads cannot share a model
    for copy in copies:
        copy.predict_on_batch(np.zeros((16, 16, 16, 3), "float32"))
    with ThreadPoolExecutor(2) as pool:
        assert sum(pool.map(lambda copy: extract(copy, photos), copies)) >= 36
    assert extract(backbone, photos) == 0


def test_a_damaged_cache_is_named(backbone, photos):
    extract(backbone, photos)
    next((photos.parent / "f").iterdir()).write_bytes(b"damaged" * 100)
    with pytest.raises(InputError, match=r"\.sqlite.*delete"):
        extract(backbone, photos)


def test_features_follow_the_backbones_wiring_and_constants_but_not_its_names(photos):
    def backbone(divisor, swapped=False):
        pixels = keras.Input((16, 16, 3))
        parts = [keras.ops.mean(pixels / divisor, (1, 2)), keras.ops.max(pixels, (1, 2))]
        return keras.Model(pixels, parts[swapped] - parts[not swapped])

    computed = [extract(backbone(*each), photos) for each in [(255,), (255,), (127,), (127, True)]]
    assert computed == [36, 0, 36, 36]
