"""Whole runs of `--method auto`, and their verdicts."""

from pathlib import Path

import keras
import numpy as np
import pytest

import keras_vda as vda
from keras_vda.auto.candidates import CANDIDATES, probe
from keras_vda.data.images.views import load_pixels
from keras_vda.files import write_csv
from keras_vda.networks.backbones import FULL
from keras_vda.runs.auto import calibration_for
from keras_vda.runs.experiment import Experiment
from keras_vda.runs.planning import make_plan
from keras_vda_launcher.settings import Settings
from tests.samples import COLORS, StopAt, assert_same_weights, read_csv, write_domain

pytestmark = pytest.mark.once


class Listener(vda.Progress):
    def __init__(self):
        self.heard = []

    def note(self, message):
        self.heard.append(message)

    warn = note


def test_real_photos_with_foreign_ones_among_them(data_dir, tmp_path):
    def listing(domain, counts):
        folder, file = data_dir / "office31" / domain / "images", tmp_path / f"{domain}.csv"
        rows = [(f, c) for c, n in counts.items() for f in sorted((folder / c).iterdir())[::2][:n]]
        write_csv(file, [("path", "label"), *rows])
        return file

    known = ["back_pack", "bike", "mug"]
    source = listing("amazon", dict.fromkeys(known, 6))
    target = listing("webcam", dict.fromkeys(known, 7) | {"keyboard": 9})
    run = vda.train(source, target, out=tmp_path / "run", steps=200, progress=Listener())
    metrics, auto = run.metrics, run.metrics["auto"]
    assert run.config["backbone"] == FULL and auto["chosen"] == ["probe", "names"]
    assert metrics["h_score"] > 90 and metrics["source_only_accuracy"] <= 70
    assert auto["estimated_interval"][0] < metrics["target_accuracy"]
    assert run.directory.classes.read_text().splitlines() == [*known, "(unknown)"]
    (group,) = auto["unknown_groups"]
    assert len(group) > 7 and all("keyboard" in name for name in group)
    assert f"Group 1: {len(group)} images" in run.directory.report.read_text("utf-8")

    listed = read_csv(source) + [row | {"label": -1} for row in read_csv(target)]
    features = run.embed([source, target])
    model = run.estimator().fit(features, [row["label"] for row in listed])
    assert [*model.transduction_[18:]] == [*run.predictions.label]
    assert 100 * model.estimated_accuracy_ == pytest.approx(auto["estimated_accuracy"], abs=0.1)

    rows = read_csv(run.directory.predictions)[::14]
    pixels = load_pixels([tmp_path / row["path"] for row in rows], 224, "square")
    probabilities = keras.saving.load_model(run.directory.model).predict_on_batch(pixels)
    assert [run.class_names[i] for i in probabilities.argmax(1)] == [r["label"] for r in rows]
    assert rows[-1]["label"] == "(unknown)"
    confidences = [float(row["confidence"]) for row in rows]
    rounding = 0.02 if run.config["machine"]["bfloat16_products"] else 1e-4
    np.testing.assert_allclose(probabilities.max(axis=1), confidences, atol=rounding)


def test_the_default_run_finds_the_missing_class_ships_and_resumes(train, tmp_path):
    two = {name: COLORS[name] for name in ("blue", "red")}
    target = write_domain(tmp_path / "two", seed=1, haze=60, count=12, colors=two)
    run = train("whole", target=target)
    auto = run.metrics["auto"]
    assert (run.config["method"], run.metrics["target_accuracy"]) == ("auto", 100)
    assert auto["class_shares"] == {"blue": 0.5, "green": 0, "red": 0.5}
    assert auto["classes_present"] == ["blue", "red"] and "h_score" not in run.metrics
    assert "2 of the 3 classes (blue, red)" in auto["text"] and "never checked" in auto["text"]

    stored = [float(row["confidence"]) for row in read_csv(run.directory.predictions)]
    assert 100 * np.mean(stored) == pytest.approx(auto["estimated_accuracy"], abs=0.1)
    np.testing.assert_allclose([p.confidence for p in run.predict(target)], stored, atol=1e-5)

    with pytest.raises(KeyboardInterrupt):
        train(**run.config | {"progress": StopAt("features", 0), "cache_dir": tmp_path / "new"})
    assert_same_weights(run.model, train(**run.config).model)


def test_the_estimator_gives_the_runs_answers_from_its_features(train, studio, tmp_path):
    colors = COLORS | {"grey": (128, 128, 128)}
    target = write_domain(tmp_path / "four", seed=1, haze=30, count=12, colors=colors)
    run, sources = train(target=target), sorted(Path(studio["source"]).glob("*/*"))
    rows = run.embed([*sources, *run.predictions.path])
    labels = [file.parent.name for file in sources] + [-1] * 48
    model = run.estimator().fit(rows, labels)
    assert [*model.transduction_[-48:]] == [
        *run.predictions.label
    ] and "(unknown)" in model.classes_
    confidences = model.predict_proba(rows[-48:]).max(axis=1)
    np.testing.assert_allclose(confidences, run.predictions.confidence, atol=1e-2)


def test_fixbi_goes_on_from_an_auto_run(train):
    start = train("auto", closed_set=True)
    for recipe in ("fast", "finetune"):
        run = train(recipe, method="fixbi", baseline=start.path, recipe=recipe, steps=2)
        assert run.metrics["baseline_accuracy"] == run.metrics["target_accuracy"] == 100


def test_a_class_that_the_source_lacks_is_unknown_unless_the_set_is_closed(train, tmp_path):
    colors = COLORS | {"grey": (128, 128, 128)}
    target = write_domain(tmp_path / "four", seed=1, count=12, colors=colors)
    run = train("open", target=target, target_val=target, steps=60)
    assert run.class_names == ["blue", "green", "red", "(unknown)"]
    assert run.metrics["h_score"] == run.metrics["target_val"]["h_score"] == 100
    with pytest.warns(UserWarning, match="the source lacks: grey"):
        assert run.evaluate(target)["per_class"]["(unknown)"] == {"images": 12, "accuracy": 100}
    pixels = load_pixels([target / name / "0.png" for name in ("red", "grey")], 16, "square")
    assert run.evaluate((pixels, np.array([2, 3])))["h_score"] == 100
    with pytest.raises(vda.InputError, match="--closed-set"):
        train("fixbi", target=target, method="fixbi", baseline=run.path)

    closed = train("closed", target=target, closed_set=True)
    assert closed.class_names == ["blue", "green", "red"]
    assert (closed.metrics["h_score"], closed.metrics["target_accuracy"]) == (0, 75)
    with pytest.warns(UserWarning, match="the source lacks: grey"):
        assert closed.evaluate(target)["accuracy"] == 75


def test_unlabelling_the_foreign_images_does_not_return_the_old_figures(train, studio, tmp_path):
    def listing(label):
        rows = [(f"{studio['target']}/{name}/0.png", name) for name in ("red", "blue")]
        green = (f"{studio['target']}/green/0.png", label)
        write_csv(tmp_path / "target.csv", [("path", "label"), *rows, green])
        return tmp_path / "target.csv"

    train(target=listing("zebra"), steps=2)
    with pytest.raises(vda.InputError, match="labels to score have changed"):
        train(target=listing(""), steps=2)


def test_a_target_that_is_known_to_be_of_one_class_is_no_collapse(train, tmp_path):
    target = write_domain(tmp_path / "one", 1, haze=60, count=12, colors={"red": COLORS["red"]})
    metrics = train(target=target / "red", target_shares="red=100%").metrics
    assert metrics["auto"]["classes_present"] == ["red"]
    assert not any("collapsed" in text for text in metrics["warnings"])
    assert metrics["verdict"]["headline"] == "Adaptation changed no prediction."


@pytest.mark.slow
@pytest.mark.parametrize("own", [{}, {"backbone_rate": 0.1}])
def test_one_target_image_and_a_trained_backbone(own, train, studio):
    run = train(target=f"{studio['target']}/red/0.png", recipe="finetune", steps=10, **own)
    assert [row["label"] for row in read_csv(run.directory.predictions)] == ["red"]


def test_a_new_candidate_counts_and_is_reported(train, monkeypatch):
    monkeypatch.setitem(CANDIDATES, "contrary", lambda p: 5 * np.roll(probe(p), 1, axis=1))
    auto = train(steps=8).metrics["auto"]
    assert auto["chosen"] == ["probe", "contrary"]
    assert auto["candidate_accuracies"] == {"probe": 100, "contrary": 0}


@pytest.mark.parametrize("change", [{}, {"image_size": 96}, {"recipe": "paper"}])
def test_a_range_is_claimed_only_for_the_features_that_it_was_fitted_on(change):
    plan = make_plan(Settings(backbone=FULL, **change))
    assert (calibration_for(plan).errors is None) == bool(change)


def test_a_benchmarks_task_is_closed_unless_it_is_an_open_split():
    def is_closed(**settings):
        given = Settings(task="A-W", recipe="fast", backbone="resnet18", **settings)
        return Experiment(given, vda.Progress()).draft.closed_set

    assert is_closed() and is_closed(partial=True) and not is_closed(open_split="universal")


def test_the_default_method_depends_on_nothing_else(train, studio):
    begun = train(method="mcc", steps=2)
    with pytest.raises(vda.InputError, match=r"'mcc' there, 'auto' now(.|\n)*--config"):
        train(steps=2)
    assert vda.train(**begun.config, out=begun.path).metrics == begun.metrics
    with pytest.raises(vda.InputError, match="--method mcc"):
        train(temperature=3)
    with pytest.raises(vda.InputError, match="nothing to tune"):
        vda.tune(**studio | {"method": "auto"})


def test_the_maps_show_each_models_logits_and_not_their_common_features(train):
    with np.load(train().directory.reference) as saved:
        shown, probabilities = saved["target_embedding"], saved["probabilities"]
    own = np.sort(keras.ops.convert_to_numpy(keras.ops.softmax(shown)), axis=0)
    np.testing.assert_allclose(own, np.sort(probabilities, axis=0), atol=1e-5)
