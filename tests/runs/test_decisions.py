"""Thresholds, the check of a batch, and the evidence for a label."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import keras_vda as vda
from keras_vda.data.images.views import load_pixels
from keras_vda.runs.thresholds import Rule, decided, rules_in, threshold_for
from tests.samples import COLORS, exit_status, on_tensorflow, read_csv, write_domain

once = pytest.mark.once


@pytest.fixture(scope="module")
def run(studio, tmp_path_factory):
    folder = tmp_path_factory.mktemp("decisions")
    target = write_domain(folder / "target", seed=1, haze=60, count=30)
    settings = studio | {"target": target, "method": None, "cache_dir": folder / "cache"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("keras_vda.reporting.page.render_report", lambda *_: "")
        return vda.train(**settings, closed_set=True, out=folder / "run", progress=vda.Progress())


@pytest.fixture
def target(run):
    return run.path.parent / "target"


@pytest.fixture
def mixed(tmp_path):
    """From green to red, so that some images are near any threshold."""
    shares = np.linspace(0, 1, 40)[:, None]
    colors = shares * COLORS["red"] + (1 - shares) * COLORS["green"]
    return write_domain(tmp_path / "mixed", 2, 60, 1, {str(i): c for i, c in enumerate(colors)})


@once
@pytest.mark.parametrize(("images", "wanted"), [(16, 0.9), (60, 0.9), (100, 0.95)])
def test_a_promised_recall_holds_four_times_in_five(images, wanted):
    """The class's scores are uniform, so a threshold's true recall is one minus it."""
    rng, labels = np.random.default_rng(0), np.arange(2 * images) % 2
    rule, held = Rule("defect", 1, False, wanted), []
    for scores in rng.random((1000, 2 * images)):
        threshold = threshold_for(rule, labels, np.c_[1 - scores, scores])["threshold"]
        held.append(1 - threshold >= wanted)
    assert 0.78 < np.mean(held) < 0.92


@once
def test_too_few_images_promise_nothing_and_say_how_many_would():
    labels, rule = np.r_[0, np.ones(32, int)], Rule("defect", 1, False, 0.95)
    found = np.eye(2)[labels] * 0.8 + 0.1
    few, enough = (threshold_for(rule, labels[:n], found[:n]) for n in (32, 33))
    assert (few["threshold"], few["needed"]) == (None, 32)
    assert (enough["recall"], enough["false_alarm_rate"]) == (100, 0)


@once
def test_a_threshold_decides_for_its_class_alone():
    found, names = np.random.default_rng(0).dirichlet(np.ones(3), 500), ["ok", "Crack", "dent"]
    others = np.where(found[:, 0] > found[:, 2], 0, 2)
    for given, expected in {
        "crack=12%": np.where(found[:, 1] > 0.12, 1, others),
        "crack=0.7": np.where(found[:, 1] > 0.7, 1, others),
        "not ok=0.2": np.where(found[:, 0] < 0.8, 1 + found[:, 1:].argmax(axis=1), 0),
    }.items():
        answers = decided(found, rules_in(given, names, "--threshold")).argmax(axis=1)
        np.testing.assert_array_equal(answers, expected)


@once
def test_mistakes_are_named(run, target, tmp_path):
    for recall, message in {"purple=90%": "no class", "red=120%": "100%"}.items():
        with pytest.raises(vda.InputError, match=message):
            run.evaluate(target, recall=recall)
    with pytest.raises(vda.InputError, match="no class"):
        run.export(tmp_path / "model.keras", threshold="purple=0.1")
    shutil.copytree(target / "blue", tmp_path / "sample" / "blue")
    with pytest.raises(vda.InputError, match="labelled images that are red"):
        run.evaluate(tmp_path / "sample", recall="red=90%")


@once
def test_the_threshold_that_evaluate_finds_catches_what_it_says(run, target):
    found = run.evaluate(target, recall={"red": 0.8})["thresholds"]["red"]
    frame = run.predict_frame(target, probabilities=True, threshold={"red": found["threshold"]})
    is_red = frame.path.map(lambda path: Path(path).parent.name == "red")
    assert 100 * (frame.label == "red")[is_red].mean() == pytest.approx(found["recall"], abs=1e-3)
    assert 80 < found["recall"] < 100
    assert ((frame.probability_red > found["threshold"]) == (frame.label == "red")).all()
    np.testing.assert_allclose(frame.filter(like="probability_").sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("name", ["model.keras", pytest.param("model.onnx", marks=on_tensorflow)])
def test_an_export_decides_as_predict_does(run, mixed, tmp_path, name):
    rule, file = {"red": 0.01}, tmp_path / name
    usual, found = run.predict_frame(mixed), run.predict_frame(mixed, threshold=rule)
    run.export(file, threshold=rule)
    pixels = load_pixels([Path(path) for path in found.path], 16).astype("float32")
    if file.suffix == ".onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(file)
        (scores,) = session.run(None, {"pixels": pixels})
    else:
        scores = keras.saving.load_model(file).predict(pixels, verbose=0)
    assert [run.class_names[i] for i in scores.argmax(axis=1)] == found.label.tolist()
    assert (usual.label != found.label).any()


def test_a_batch_gets_the_advice_that_fits_it(run, tmp_path):
    same = write_domain(tmp_path / "same", seed=5, haze=60, count=20)
    other = write_domain(tmp_path / "other", seed=6, haze=-20, count=7)
    foreign = write_domain(tmp_path / "foreign", 7, count=20, colors={"white": (250, 250, 250)})
    dark = np.stack([np.asarray(Image.open(file)) // 10 for file in same.glob("*/*")])
    batches = {"nothing": same, "adapt": other, "label": [same, foreign], "camera": dark}
    found = {action: run.check(images) for action, images in batches.items()}
    assert [each["action"] for each in found.values()] == list(batches)
    assert found["label"]["unknown_share"] == pytest.approx(0.25, abs=0.08)
    own, *changed = (each["estimated_accuracy"] for each in found.values())
    assert max(changed) < own - 10

    one_class, few = run.check(same / "red"), run.check(sorted(other.glob("*/*"))[:19])
    assert one_class["estimated_accuracy"] > own - 10
    assert one_class["class_share_changes"]["red"] == pytest.approx(2 / 3, abs=1e-3)
    frozen = run.check([same / "red" / "0.png"] * 24)
    assert (frozen["action"], frozen["estimated_accuracy"]) == ("camera", None)
    for name in range(9):
        (same / f"{name}.png").write_bytes(b"\x89PNG")
    broken = run.check(same, progress=vda.Progress())
    assert (broken["action"], broken["skipped"]) == ("camera", 9)
    assert few["estimated_accuracy"] is None and "too small" in few["advice"]


@once
def test_a_bar_sets_the_exit_status_and_everything_is_still_written(run, target, tmp_path):
    other = write_domain(tmp_path / "other", seed=6, haze=-20, count=7)
    out, summary = tmp_path / "out.csv", tmp_path / "summary.json"
    bar = "--fail-below", run.check(target)["estimated_accuracy"] - 10
    for images, status, count in [(target, 0, 90), (other, 1, 21), (other / "red", 1, 7)]:
        flags = "--out", out, "--summary", summary
        assert exit_status("predict", run.path, images, *flags, *bar) == status
        assert len(read_csv(out)) == json.loads(summary.read_bytes())["images"] == count
    assert exit_status("predict", run.path, other, "--fail-below", "90%") == 1
    assert exit_status("predict", run.path, other, "--fail-below", 0.9) == 2
    shutil.copytree(target / "red", tmp_path / "wrong" / "blue")
    assert exit_status("evaluate", run.path, target, *bar) == 0
    assert exit_status("evaluate", run.path, tmp_path / "wrong", *bar) == 1


@once
def test_a_sample_of_the_target_speaks_for_all_of_it(run, target):
    sample = run.predictions[["path", "label"]].groupby("label").head(10).head(25)
    figures = run.evaluate(sample, progress=vda.Progress())
    assert figures["drawn_from"] == 90
    assert list(figures["class_shares"].values()) == pytest.approx([1 / 3] * 3, abs=1e-3)


@once
def test_neighbors_are_source_images_of_the_likeliest_classes(run, studio, target):
    image = target / "red" / "0.png"
    (found,), (prediction,) = run.neighbors(image, count=2), run.predict(image, top_k=2)
    assert list(found) == [name for name, _ in prediction.top]
    for name, paths in found.items():
        assert [Path(path).parent for path in paths] == [Path(studio["source"], name)] * 2
