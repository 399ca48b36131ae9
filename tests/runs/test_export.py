import json
import shutil

import keras
import numpy as np
import pytest
from scipy.special import softmax

import keras_vda as vda
from keras_vda.cli import export as command
from keras_vda.data.images.views import load_pixels
from keras_vda.networks import build_head, load_backbone
from keras_vda.runs.export import FORMATS, export_model, export_run
from keras_vda.runs.quantization import Sample, damage, quantize_onnx, target_sample
from keras_vda.training.ensemble import Member, assemble
from tests.networks.test_backbones import tiny_dino
from tests.samples import on_tensorflow, tiny_backbone, write_domain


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
    np.testing.assert_allclose(FORMATS[name].load(path)(pixels), expected, atol=1e-5)
    assert export.classes.read_text() == "a\nb\nc\n"
    with pytest.raises(vda.InputError, match="--overwrite"):
        export_model(lambda: ensemble, ["a", "b", "c"], path)


@on_tensorflow
def test_large_matrices_are_inside_the_onnx_file(tmp_path):
    stack = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(600)]
    model = keras.Sequential([keras.Input((8, 8, 3)), *stack, keras.layers.Dense(200, "softmax")])
    pixels = np.random.default_rng(1).uniform(0, 255, (5, 8, 8, 3)).astype("float32")
    path = export_model(lambda: model, [*map(str, range(200))], tmp_path / "model.onnx").path
    np.testing.assert_allclose(FORMATS["onnx"].load(path)(pixels), model(pixels), atol=1e-6)


@on_tensorflow
def test_onnx_describes_itself_and_may_keep_its_weights_apart(tmp_path, monkeypatch):
    import onnxruntime

    monkeypatch.setattr("keras_vda.runs.onnx_graph.MAX_BYTES", 1000)
    stack = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten()]
    model = keras.Sequential([keras.Input((8, 8, 3)), *stack, keras.layers.Dense(2, "softmax")])
    path = export_model(lambda: model, ["é", 'a "b"'], tmp_path / "m.onnx").path
    assert {each.name for each in tmp_path.iterdir()} == {"m.onnx", "m.onnx.data", "m.classes.txt"}
    session, pixels = onnxruntime.InferenceSession(path), np.full((1, 8, 8, 3), 99, "float32")
    (found,) = session.run(["probabilities"], {"pixels": pixels})
    np.testing.assert_allclose(found, model(pixels), atol=1e-6)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == ["é", 'a "b"']
    assert (metadata["image_size"], metadata["view"]) == ("8", "square")


@on_tensorflow
def test_a_backbone_of_mixed_precision_is_exported_in_float32(tmp_path):
    half, layers = {"dtype": "mixed_float16"}, keras.layers
    stack = [layers.Rescaling(1 / 64, **half), layers.Conv2D(4, 3, **half), layers.Flatten(**half)]
    model = keras.Sequential([keras.Input((4, 4, 3)), *stack, layers.Dense(2, "softmax")])
    path, pixels = tmp_path / "m.tflite", np.full((1, 4, 4, 3), 99, "float32")
    export_model(lambda: model, ["a", "b"], path)
    np.testing.assert_allclose(FORMATS["litert"].load(path)(pixels), model(pixels), atol=2e-3)


@pytest.mark.once
def test_an_export_that_disagrees_is_not_kept(ensemble, tmp_path, monkeypatch):
    wrong = FORMATS["keras"]._replace(load=lambda path: lambda pixels: np.zeros((len(pixels), 3)))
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


@pytest.fixture(scope="module")
def homeless(studio, tmp_path_factory):
    """A run whose own target is gone."""
    folder = tmp_path_factory.mktemp("homeless")
    target = shutil.copytree(studio["target"], folder / "target")
    settings = studio | {"target": target, "method": "source-only", "cache_dir": folder}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("keras_vda.reporting.page.render_report", lambda *_: "")
        run = vda.train(**settings, out=folder / "run", progress=vda.Progress())
    shutil.rmtree(target)
    return run


def weight_types(path):
    if path.suffix == ".onnx":
        import onnx

        tensors = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
        return {each.dtype.name for each in tensors if each.ndim > 1}
    from ai_edge_litert.interpreter import Interpreter

    return {each["dtype"].__name__ for each in Interpreter(str(path)).get_tensor_details()}


@on_tensorflow
@pytest.mark.parametrize("name", ["onnx", pytest.param("litert", marks=pytest.mark.slow)])
def test_int8_is_calibrated_and_checked_on_different_images(name, homeless, tmp_path, capsys):
    target = write_domain(tmp_path / "target", seed=3, haze=60)
    shutil.copytree(target, tmp_path / "copies")
    path = tmp_path / "out" / f"model{FORMATS[name].suffix}"
    command.main(homeless.path, None, path, False, True, [target, tmp_path / "copies"])
    said = capsys.readouterr().out
    assert ("calibrated on 6 target images" in said) == (name == "onnx")
    assert "100.0 % of 48 views" in said
    assert {each.name for each in path.parent.iterdir()} == {path.name, "model.classes.txt"}
    assert name == "litert" or "uint8" in weight_types(path)  # LiteRT leaves small weights alone
    pixels = load_pixels(sorted(target.glob("*/0.png")), 16)
    expected = homeless.model.predict_on_batch(pixels)
    found = FORMATS[name].load(path)(pixels)
    np.testing.assert_allclose(found, expected, atol=0.05)
    assert (found > 0).all() and (256 * found % 1).any()


@on_tensorflow
@pytest.mark.parametrize("name", ["onnx", "litert"])
def test_int8_leaves_the_early_layers_alone(name, tmp_path):
    stack = [keras.layers.Conv2D(width, 3, 4, "same") for width in (8, 32, 64)]
    stack += [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.Input((128, 128, 3)), keras.layers.Rescaling(1 / 255), *stack])
    model.layers[-1].bias.assign([3, 0])
    pixels = np.random.default_rng(0).uniform(0, 255, (4, 128, 128, 3)).astype("float32")
    path = tmp_path / f"model{FORMATS[name].suffix}"
    int8 = export_model(lambda: model, ["a", "b"], path, load_sample=lambda: Sample(pixels, pixels))
    assert "float32" in weight_types(path) and {"int8", "uint8"} & weight_types(path)
    assert int8.int8.megabytes < 0.6 * int8.int8.float_megabytes


@pytest.mark.once
def test_a_rare_class_is_calibrated_and_checked(homeless, tmp_path, monkeypatch):
    monkeypatch.setattr("keras_vda.runs.quantization.MAX_IMAGES", 9)
    target = write_domain(tmp_path / "target", seed=3, haze=60, count=40)
    for file in sorted(target.glob("blue/*"))[1:]:
        file.unlink()
    for pixels in target_sample(homeless, target):
        assert set(homeless.model.predict_on_batch(pixels).argmax(axis=1)) == {0, 1, 2}


@pytest.mark.once
def test_a_class_that_int8_loses_is_named_and_a_tie_that_turns_is_not():
    expected = np.array([[0.99, 0.01]] * 500 + [[0.51, 0.49]] * 20 + [[0.05, 0.95]] * 3)
    turned, lost = expected.copy(), expected.copy()
    turned[500:520], lost[-1] = [0.4, 0.6], [0.6, 0.4]
    weakened = np.r_[expected[:520], [[0.2, 0.8]] * 3]
    assert list(damage(expected, weakened, ["intact", "spot"])) == ["too much of spot"]
    assert not list(damage(expected, turned, ["intact", "spot"]))
    assert list(damage(expected, lost, ["intact", "spot"])) == ["too much of spot"]


@on_tensorflow
@pytest.mark.slow
@pytest.mark.parametrize("name", ["onnx", "litert"])
def test_a_transformer_is_quantised_without_calibration(name, ensemble, tmp_path):
    pixels = np.random.default_rng(1).uniform(0, 255, (12, 28, 28, 3)).astype("float32")
    path = tmp_path / f"model{FORMATS[name].suffix}"
    sample = Sample(pixels[:0], pixels)
    int8 = export_model(lambda: ensemble, ["a", "b", "c"], path, load_sample=lambda: sample).int8
    assert (int8.calibration_images, int8.agreement) == (0, 100)
    assert name == "litert" or "uint8" in weight_types(path)  # LiteRT leaves small matrices alone


@on_tensorflow
@pytest.mark.parametrize("calibrated", [True, False])
def test_int8_sums_of_large_products_do_not_saturate(calibrated, tmp_path):
    stack = [keras.layers.Flatten(), keras.layers.Dense(16, kernel_initializer="ones")]
    model = keras.Sequential([keras.Input((4, 4, 3)), *stack])
    pixels = np.random.default_rng(0).uniform(200, 255, (12, 4, 4, 3)).astype("float32")
    exported, path = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    export_model(lambda: model, list("abcdefghijklmnop"), exported)
    quantize_onnx(model, exported, pixels[: 12 * calibrated], path)
    assert "int8" not in weight_types(path)
    found = FORMATS["onnx"].load(path)(pixels)[:, 0]
    np.testing.assert_allclose(found, pixels.sum(axis=(1, 2, 3)), rtol=0.02)


@on_tensorflow
def test_a_model_that_int8_breaks_does_not_replace_the_old_export(tmp_path):
    # One huge feature sets the scale, and the two that decide the class are rounded to zero.
    stack = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3), keras.layers.ReLU()]
    model = keras.Sequential([keras.Input((4, 4, 3)), *stack, keras.layers.Dense(2, "softmax")])
    kernels = np.diag([1e-3, 1e-3, 1e3]), np.eye(3, 2)
    model.set_weights([kernels[0], np.zeros(3), kernels[1], np.zeros(2)])
    pixels = np.random.default_rng(0).uniform(0, 255, (30, 4, 4, 3)).astype("float32")
    path = tmp_path / "model.onnx"
    export_model(lambda: model, ["a", "b"], path)
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    sample = Sample(pixels[:10], pixels[10:])
    with pytest.raises(vda.InputError, match=r"loses .* 20 views.* not kept"):
        export_model(lambda: model, ["a", "b"], path, overwrite=True, load_sample=lambda: sample)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


@on_tensorflow
def test_int8_says_what_it_lacks(homeless, tmp_path):
    few = write_domain(tmp_path / "few", count=3)
    for name, options, message in [
        ("model.keras", {"int8": True}, "onnx and litert"),
        ("model.onnx", {"int8": True}, "any more. Give its images as --target"),
        ("model.onnx", {"int8": True, "target": few}, "there are 9"),
        ("model.onnx", {"target": few}, "--int8"),
    ]:
        with pytest.raises(vda.InputError, match=message):
            export_run(homeless, tmp_path / name, **options)
