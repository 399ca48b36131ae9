import hashlib
import json

import keras
import numpy as np
import pytest
from sklearn.preprocessing import normalize

import keras_vda as vda
from keras_vda.backends import backend
from keras_vda.data.cache.features import FeatureCache, weights_digest
from keras_vda.data.cache.texts import embed_classes
from keras_vda.data.images.views import load_pixels
from keras_vda.data.labels.domains import checked, read_domain
from keras_vda.networks import load_backbone
from keras_vda.networks.backbones import FULL, feature_widths
from keras_vda.networks.positions import resample_table
from tests.samples import assert_same_weights, tiny_backbone, write_domain


def tiny_dino():
    import keras_hub

    shapes = {"image_shape": (98, 98, 3), "position_embedding_shape": (98, 98)}
    network = keras_hub.models.DINOV2Backbone(14, 1, 8, 2, 16, **shapes)
    table = network.embeddings.position_embeddings
    table.assign(np.random.default_rng(0).normal(size=table.shape))
    network.embeddings.interpolated_position_embeddings.assign(table.numpy())
    return network


def pixels(size):
    return np.random.default_rng(0).uniform(0, 255, (4, size, size, 3)).astype("float32")


@pytest.mark.once
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("side", [4, 7, 9])
def test_position_tables_are_resampled_as_pytorch_does(side, antialias):
    torch = pytest.importorskip("torch")

    table = np.random.default_rng(0).normal(size=(1, 50, 3))
    grid = torch.tensor(table[0, 1:]).T.reshape(1, 3, 7, 7)
    grid = torch.nn.functional.interpolate(grid, side, mode="bicubic", antialias=antialias)
    expected = np.concatenate([table[0, :1], grid.reshape(3, -1).T.numpy()])
    np.testing.assert_allclose(
        resample_table(table, side**2 + 1, antialias)[0], expected, atol=1e-6
    )


@pytest.mark.once
def test_a_local_folder_brings_its_normalisation_and_gives_the_class_token(tmp_path):
    network = tiny_dino()
    network.save_to_preset(tmp_path)
    statistics = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.6, 0.7]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(statistics))
    normalized = (pixels(98) / 255 - statistics["image_mean"]) / statistics["image_std"]
    expected = network.predict_on_batch({"images": normalized})[:, 0]
    features = load_backbone(tmp_path, 98).predict_on_batch(pixels(98))
    np.testing.assert_allclose(features, expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*states no normalisation")
def test_a_fine_tuned_dinov2_is_saved_whole(tmp_path):
    tiny_dino().save_to_preset(tmp_path / "dino")
    model = vda.MCC(vda.Classifier(tmp_path / "dino", 2, image_size=28, bottleneck=4))
    model.compile(vda.PaperSGD(0.1, backbone_rate=1.0))
    model.fit(vda.pair((pixels(28), [0, 1, 0, 1]), pixels(28), 4), verbose=0)
    model.save(tmp_path / "model.keras")
    assert_same_weights(model, keras.saving.load_model(tmp_path / "model.keras"))


def test_a_classifier_exposes_its_bottleneck():
    network = vda.Classifier(tiny_backbone(), 3, bottleneck=5)
    features, logits = map(keras.ops.convert_to_numpy, network.features_and_logits(pixels(16)))
    kernel, bias = network.head.layers[-1].get_weights()
    np.testing.assert_allclose(features @ kernel + bias, logits, atol=1e-6)
    np.testing.assert_allclose(network.predict_on_batch(pixels(16)), logits, atol=1e-6)


@pytest.mark.once
@pytest.mark.parametrize("name", ["resnet19", "hf://not-an-address/at/all", "."])
def test_weights_that_cannot_be_had_name_the_flag(name):
    with pytest.raises(vda.InputError, match="--backbone"):
        load_backbone(name)


@pytest.mark.once
@pytest.mark.parametrize("name", ["resnet18", "dinov2-small"])
def test_pretrained_features_tell_real_objects_apart(name, data_dir):
    folder = data_dir / "office31" / "amazon" / "images"
    paths = [
        p
        for kind in ("bike", "mug", "laptop_computer")
        for p in sorted((folder / kind).iterdir())[:3]
    ]
    features = load_backbone(name, 112).predict_on_batch(load_pixels(paths, 112))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    nearest = (features @ features.T - np.eye(9)).argmax(1)
    assert (nearest // 3 == np.arange(9) // 3).sum() >= 8


@pytest.mark.once
def test_siglip_gives_what_transformers_gives(tmp_path):
    """The expected values are every 128th of `SiglipModel`'s embeddings, in Transformers 5.27.1."""
    image = load_backbone("siglip2-base").predict_on_batch(pixels(224)[:1])
    expected = [0.0482, -0.4509, -0.3113, -0.4309, -0.0036, 0.0263]
    np.testing.assert_allclose(image[0, ::128], expected, atol=2e-4)
    expected = [0.2021, -0.5377, 0.1884, -0.2783, -0.1795, -0.7127]
    for _ in range(2):  # the second comes from the cache
        text = embed_classes(["Tomato_late_blight"], "siglip2-base", 768, tmp_path)
        np.testing.assert_allclose(text[0, ::128], expected, atol=2e-4)


@pytest.mark.slow
def test_siglip_has_one_digest_on_all_backends(tmp_path):
    backbone = load_backbone("siglip2-base", 16)
    narrow = [w.astype(f"{w.dtype.kind}4").tobytes() for w in backbone.get_weights()]
    backbone.save(tmp_path / "siglip.keras")
    for each in (backbone, keras.saving.load_model(tmp_path / "siglip.keras")):
        assert weights_digest(each) == hashlib.sha256(b"".join(narrow)).hexdigest()


@pytest.mark.once
def test_joined_backbones_give_their_features_side_by_side():
    joined = load_backbone("ResNet18+dinov2-small-patches", 42)
    assert feature_widths(joined) == [512, 4 * 384, 384]
    parts = np.split(joined.predict_on_batch(pixels(42)), [512, 2048], axis=1)
    for part, name in zip(parts[::2], ("resnet18", "dinov2-small"), strict=True):
        alone = load_backbone(name, 42).predict_on_batch(pixels(42))
        np.testing.assert_allclose(normalize(part), normalize(alone), atol=1e-5)


@pytest.mark.skipif(not backend.images_in_bfloat16, reason="this backend stays in float32")
def test_bfloat16_products_are_close_and_leave_the_backbone_exact(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_vda.data.cache.features.has_bfloat16_products", lambda: True)
    backbone, domain = load_backbone(FULL, 32), checked(read_domain(write_domain(tmp_path / "a")))
    paths, digests, found = domain.paths[:9], domain.digests[:9], {}
    for exact in (False, True):  # the second would find the first's rows or trace, if it could
        cache = FeatureCache(tmp_path, backbone, 32, "square", exact)
        cache.fill(paths, digests)
        found[exact] = cache.read(digests)
    errors = np.linalg.norm(found[False] - found[True], axis=1) / np.linalg.norm(
        found[True], axis=1
    )
    assert 1e-3 < errors.min() <= errors.max() < 0.05
    assert not FeatureCache(tmp_path, load_backbone(tiny_backbone()), 16, "square").rounds
