import keras
import numpy as np
import pytest
from scipy.special import softmax

import keras_vda as vda
from keras_vda.networks import build_head, load_backbone
from keras_vda.runs.export import FORMATS, export_model
from keras_vda.training.ensemble import Member, assemble
from tests.networks.test_backbones import tiny_dino
from tests.samples import tiny_backbone


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dino")
    tiny_dino().save_to_preset(folder)
    with pytest.warns(UserWarning, match="normalisation"):
        backbone = load_backbone(folder, 28)
    return assemble([Member(backbone, build_head(8, 3, 4)) for _ in range(2)], 28)


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_predicts_the_same_or_says_that_it_cannot(name, ensemble, tmp_path):
    path = tmp_path / f"model{FORMATS[name].suffix}"
    if keras.backend.backend() not in FORMATS[name].backends:
        with pytest.raises(vda.InputError, match="--backend tensorflow"):
            export_model(lambda: ensemble, ["a", "b", "c"], path)
        return
    export = export_model(lambda: ensemble, ["a", "b", "c"], path)
    pixels = np.random.default_rng(1).uniform(0, 255, (5, 28, 28, 3)).astype("float32")
    expected = ensemble.predict_on_batch(pixels)
    np.testing.assert_allclose(FORMATS[name].run(path, pixels), expected, atol=1e-5)
    assert export.classes.read_text() == "a\nb\nc\n"
    with pytest.raises(vda.InputError, match="--overwrite"):
        export_model(lambda: ensemble, ["a", "b", "c"], path)


@pytest.mark.once
def test_an_export_that_disagrees_is_not_kept(ensemble, tmp_path, monkeypatch):
    wrong = FORMATS["keras"]._replace(run=lambda path, pixels: np.zeros((len(pixels), 3)))
    monkeypatch.setitem(FORMATS, "keras", wrong)
    with pytest.raises(vda.InputError, match="differs from the run"):
        export_model(lambda: ensemble, ["a", "b", "c"], tmp_path / "model.keras")
    assert not list(tmp_path.iterdir())


@pytest.mark.once
def test_a_shipped_model_averages_all_its_networks():
    backbone = load_backbone(tiny_backbone())
    heads = [build_head(8, 3, 4) for _ in range(3)]
    pixels = np.random.default_rng(0).uniform(0, 255, (4, 16, 16, 3)).astype("float32")
    features = backbone.predict_on_batch(pixels)
    expected = np.mean([softmax(head.predict_on_batch(features), axis=1) for head in heads], axis=0)
    model = assemble([Member(backbone, head) for head in heads], 16)
    np.testing.assert_allclose(model.predict_on_batch(pixels), expected, atol=1e-6)
