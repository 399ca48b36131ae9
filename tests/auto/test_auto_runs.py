"""Whole runs of `--method auto`, and their verdicts."""

import keras
import numpy as np
import pytest
from PIL import Image

import keras_vda as vda
from keras_vda.auto import pipeline
from keras_vda.auto.candidates.base import Candidate
from keras_vda.auto.confidence import (
    COEFFICIENTS,
)
from keras_vda.auto.decision import Decision
from keras_vda.auto.pipeline import Auto
from keras_vda.reporting.outcome import Outcome, Snapshot
from keras_vda.runs.experiment import Experiment
from keras_vda.training.runner import Runner
from keras_vda_launcher.settings import Settings
from tests.samples import COLORS, StopAt, assert_same_weights, read_csv, write_domain

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("no_report")]


@pytest.fixture
def train(studio, tmp_path):
    def train(out="run", **changes):
        usual = {"out": tmp_path / out, "progress": vda.Progress(), "method": None}
        return vda.train(**studio | usual | changes)

    return train


def test_the_default_run_finds_the_missing_class_ships_and_resumes(train, tmp_path):
    two = {name: COLORS[name] for name in ("blue", "red")}
    target = write_domain(tmp_path / "two", seed=1, haze=60, count=12, colors=two)
    run = train("whole", target=target)
    auto = run.metrics["auto"]
    assert (run.config["method"], run.metrics["target_accuracy"]) == ("auto", 100)
    assert auto["class_shares"] == {"blue": 0.5, "green": 0, "red": 0.5}
    assert auto["classes_present"] == ["blue", "red"]
    assert "2 of the 3 classes (blue, red)" in auto["text"] and not auto["outlines"]

    stored = [float(row["confidence"]) for row in read_csv(run.directory.predictions)]
    assert 100 * np.mean(stored) == pytest.approx(auto["estimated_accuracy"], abs=0.1)
    np.testing.assert_allclose([p.confidence for p in run.predict(target)], stored, atol=1e-5)

    for stage in ("mcc-strong", "auto"):
        with pytest.raises(KeyboardInterrupt):
            train(**run.config | {"progress": StopAt(stage, 15)})
    assert_same_weights(run.model, train(**run.config).model)


def test_a_target_of_one_class_is_no_collapse(train, tmp_path):
    target = write_domain(tmp_path / "one", 1, haze=60, count=12, colors={"red": COLORS["red"]})
    metrics = train(target=target / "red").metrics
    assert (metrics["auto"]["classes_present"], metrics["warnings"]) == (["red"], [])
    assert metrics["verdict"]["headline"] == "Adaptation changed no prediction."


@pytest.mark.parametrize(("reason", "strays"), [("some classes", 6), ("poor features", 1)])
def test_a_target_of_one_class_is_not_called_a_failure(reason, strays, studio, tmp_path):
    target = write_domain(tmp_path / "one", 1, count=20, colors={"red": COLORS["red"]}) / "red"
    task = Experiment(Settings(**studio | {"target": target}), vda.Progress()).task
    after, before = np.eye(3)[[2] * 20], np.eye(3)[[2] * (20 - strays) + [0] * strays]
    snapshots = [
        Snapshot(each, each[:0], each[:0], {"neighbor_agreement": score})
        for each, score in ((after, -np.inf), (before, 0.2))
    ]
    found = (np.arange(20), {}, [], after, np.zeros((20, len(COEFFICIENTS))))
    for gain, result in ((0.3, "probably helped"), (-0.3, "unknown")):
        decision = Decision(reason, 1, after[0] > 0, *found, coherence_gain=gain)
        assert (
            Outcome(task, *snapshots, None, [], decision).metrics()["verdict"]["result"] == result
        )


@pytest.mark.parametrize("turns", [0, 1])
def test_hog_labels_shapes_that_the_backbone_confuses_unless_turned(turns, train, tmp_path):
    def write_bars(side, seed, ink, turns=0):
        rng = np.random.default_rng(seed)
        for name, row in (("high", 3), ("middle", 7), ("low", 11)):
            (tmp_path / side / name).mkdir(parents=True)
            for i in range(12):
                pixels = rng.normal(128, 4, (16, 16))
                pixels[row : row + 2] += ink * rng.uniform(0.6, 1)
                image = Image.fromarray(np.rot90(pixels, turns).astype("uint8"))
                image.save(tmp_path / side / name / f"{i}.png")
        return tmp_path / side

    run = train(source=write_bars("bright", 0, 100), target=write_bars("dark", 1, -100, turns))
    auto = run.metrics["auto"]
    assert auto["outlines"] == ("HOG" in auto["text"]) == (not turns)
    assert auto["candidate_accuracies"]["source-only"] < 60
    assert turns or auto["candidate_accuracies"]["aligned"] == 100


def test_without_a_shift_nothing_is_adapted(train, tmp_path):
    sides = {s: write_domain(tmp_path / s, i, count=20) for i, s in enumerate(["source", "target"])}
    run = train(**sides)
    assert (run.metrics["auto"]["reason"], run.metrics["target_accuracy"]) == ("no shift", 100)
    assert {row["stage"] for row in read_csv(run.directory.history)} == {"source-only", "auto"}


def test_an_adaptation_that_scatters_similar_images_is_dropped(studio, tmp_path, monkeypatch):
    def fit(runner, stage, *rest, real=Runner._fit):
        trained = real(runner, stage, *rest)
        if stage.method == "mcc":  # in its place, a head that reads the features' noise
            head = trained.members[0].head
            noise = [keras.layers.Dense(64), keras.layers.Activation(keras.ops.sin)]
            noise[0].kernel_initializer = keras.initializers.RandomNormal(stddev=1e3, seed=0)
            stack = [keras.Input(head.inputs[0].shape[1:]), *noise, keras.layers.Dense(3)]
            trained.members[0] = trained.members[0]._replace(head=keras.Sequential(stack))
        return trained

    monkeypatch.setattr(Runner, "_fit", fit)
    experiment = Experiment(Settings(**studio | {"method": "auto"}), vda.Progress())
    decision = Auto(experiment.runner(lambda _, stage: tmp_path / f"{stage.name}.npz")).carry_out()
    assert (decision.reason, decision.chosen) == ("adapting hurt", ["source-only", "aligned"])


@pytest.mark.slow
def test_one_target_image_and_a_trained_backbone(train, studio):
    run = train(target=f"{studio['target']}/red/0.png", recipe="finetune", steps=10)
    assert [row["label"] for row in read_csv(run.directory.predictions)] == ["red"]


def test_a_new_candidate_votes_and_is_reported(train, monkeypatch):
    class Contrary(Candidate):
        name, kind = "contrary", "aligned"

        def predict(self, context):
            return np.roll(context.unadapted, 1, axis=1)

    usual = train("usual", steps=8).metrics["auto"]
    monkeypatch.setattr(pipeline, "CANDIDATES", [*pipeline.CANDIDATES, Contrary()])
    auto = train(steps=8).metrics["auto"]
    assert "contrary" in auto["chosen"] and auto["candidate_accuracies"]["contrary"] < 50
    assert auto["estimated_accuracy"] < usual["estimated_accuracy"]


def test_the_default_method_depends_on_nothing_else(train, studio):
    begun = train(method="mcc", steps=2)
    with pytest.raises(vda.InputError, match=r"'mcc' there, 'auto' now(.|\n)*--config"):
        train(steps=2)
    assert vda.train(**begun.config, out=begun.path).metrics == begun.metrics
    with pytest.raises(vda.InputError, match="--method mcc"):
        train(temperature=3)
    with pytest.raises(vda.InputError, match="nothing to tune"):
        vda.tune(**studio | {"method": "auto"})
