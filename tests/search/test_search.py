import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest

import keras_vda as vda
from keras_vda.data.labels.domains import read_domain
from keras_vda.networks.backbones import FULL, load_backbone
from keras_vda.runs.planning import make_plan
from keras_vda.search.directory import ACCURACY_COLUMN, Candidate
from keras_vda.search.recipe_hypermodel import space_of
from keras_vda.search.results import choose
from keras_vda.training.runner import Runner
from keras_vda_launcher.configs import read_settings
from keras_vda_launcher.settings import SearchSettings
from tests.cli.test_cli import flags
from tests.samples import (
    COLORS,
    StopAt,
    assert_same_weights,
    read_csv,
    write_domain,
)

once = pytest.mark.once
SCRIPT = Path(__file__).parents[2] / "tuning" / "search.py"


@pytest.fixture
def tune(studio, tmp_path, no_report):
    def tune(out="search", **changes):
        usual = {"out": tmp_path / out, "progress": vda.Progress(), "trials": 3}
        return vda.tune(**usual | studio | changes)

    return tune


@once
def test_train_reproduces_the_winner_and_the_baseline_is_trained_once(tune, tmp_path, monkeypatch):
    fitted, fit = [], Runner._fit

    def counting(self, stage, *arguments):
        trained = fit(self, stage, *arguments)
        fitted.extend([stage.name] * (trained.restored_steps == 0))
        return trained

    monkeypatch.setattr(Runner, "_fit", counting)
    space = {"target_ratio": {"min": 0.1, "max": 0.4}}
    search = tune(method="fixbi", objective="entropy", space=space, trials=2)
    assert sorted(fitted) == ["fixbi", "fixbi", "mcc", "source-only"]
    rows = read_csv(search.directory.table)
    assert [row["trial"] for row in rows] == ["source-only", "1", "2", "starting model", "auto"]
    assert all(row[ACCURACY_COLUMN] and not row["source_ratio"] for row in rows[3:])
    assert (rows[1]["source_ratio"], rows[1]["learning_rate"]) == ("0.7", "0.003")
    assert search.best["score"] == float(rows[1]["entropy"])  # no trial is clearly better
    assert search.best["score"] + 0.01 > max(float(row["entropy"]) for row in rows[:3])

    again = vda.train(
        **json.loads(search.directory.best_config.read_text()), out=tmp_path / "again"
    )
    assert again.metrics["scores"]["entropy"] == search.best["score"]
    assert again.metrics["target_accuracy"] == search.best[ACCURACY_COLUMN]
    assert_same_weights(again.model, vda.load_run(search.directory.path).model)


@once
def test_target_labels_change_no_weight_no_score_and_no_choice(tune, studio, tmp_path):
    for i, path in enumerate(reversed(read_domain(studio["target"]).paths)):
        for folder in (tmp_path / "flat", tmp_path / "scrambled" / list(COLORS)[i % 3]):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{i}.png").write_bytes(path.read_bytes())
    settings = {"objective": "bnm", "select": "mixval", "trials": 2}
    searches = [tune("labelled", **settings)]
    searches += [tune(f"{n}-out", target=tmp_path / n, **settings) for n in ("flat", "scrambled")]
    truths = [search.best[ACCURACY_COLUMN] for search in searches]
    assert truths[1] is None and truths[0] > 90 > truths[2]
    unlabelled = {ACCURACY_COLUMN: None, "seconds": None}
    for other in searches[1:]:
        assert [r | unlabelled for r in other.trials] == [
            r | unlabelled for r in searches[0].trials
        ]
        assert other.run.metrics["scores"] == searches[0].run.metrics["scores"]
        assert_same_weights(other.run.model, searches[0].run.model)


@once
def test_a_search_resumes_grows_and_refuses_changes(tune, studio):
    settings = {"recipe": "paper", "tuner": "random", "objective": "ensv", "steps": 6}
    with pytest.raises(KeyboardInterrupt):
        tune(trials=1, progress=StopAt("mcc", 4), **settings)
    first = tune(trials=1, **settings).trials
    grown = tune(trials=2, **settings)
    assert [row["seconds"] for row in grown.trials[:2]] == [row["seconds"] for row in first[:2]]
    assert len(grown.trials) == 4 and grown.best["score"] == grown.best["ensv"]
    for change, message in [
        ({"objective": "snd"}, "objective: 'ensv' there, 'snd' now"),
        ({"space": {"weight": [1, 2]}}, r"space\.weight"),
        ({"target": studio["source"]}, "the target's images changed"),
    ]:
        with pytest.raises(vda.InputError, match=message):
            tune(**settings | change)


@once
def test_bad_trials_lose_to_source_only(tune):
    space = {"learning_rate": [1e12], "weight": None, "temperature": [2.5, 3]}
    search = tune(space=space, tuner="grid", trials=2, objective="source_accuracy")
    assert [row["status"] for row in search.trials[:3]] == ["completed", "completed", "failed"]
    assert search.best["trial"] == search.run.config["method"] == "source-only"  # it wins ties
    assert "the loss was not finite" in search.directory.report.read_text("utf-8")


@once
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": "val_accuracy"}, "Unknown score 'val_accuracy'"),
        ({"objective": "dev", "source_val": 0}, "--source-val"),
        ({"space": {"temprature": [1, 2]}}, "Did you mean 'temperature'"),
        ({"space": {"temperature": {"min": -1, "max": 2}}}, "temperature must be"),
        ({"space": {"weight": {"min": 0, "max": 2, "log": True}}}, "logarithmic"),
        ({"space": {"weight": {"min": 2}}}, "a min and a larger max"),
        ({"space": dict.fromkeys(["weight", "temperature", "learning_rate"])}, "nothing to"),
        ({"method": "source-only"}, "--method"),
    ],
)
def test_mistakes_are_named_before_any_image_is_read(settings, message):
    with pytest.raises(vda.InputError, match=message):
        vda.tune("no such folder", "nor this", **settings)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc").is_dir(), reason="finds the workers through /proc")
def test_two_workers_finish_a_search_when_one_is_killed(studio, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")  # the quickest to start
    out, space = tmp_path / "search", tmp_path / "space.yaml"
    space.write_text("Temperature: {min: 1, max: 4, log: yes}\nweight: [0.5, 1]\n")
    command = [SCRIPT, *flags(studio | {"steps": 150, "trials": 5, "workers": 2, "space": space})]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, *command, f"--out={out}"], **pipes) as chief:
        running = {}
        while len(running) < 2 and chief.poll() is None:
            time.sleep(0.05)
            if (out / "oracle.json").exists():
                running = json.loads((out / "oracle.json").read_text())["oracle"]["ongoing_trials"]
        assert running, chief.stdout.read()
        child = Path(f"/proc/{chief.pid}/task/{chief.pid}/children").read_text().split()[0]
        os.kill(int(child), signal.SIGKILL)
        printed = chief.communicate(timeout=300)[0]
    assert chief.returncode == 0 and "A worker ended with status -9" in printed, printed
    rows = read_csv(out / "trials.csv")
    assert [row["status"] for row in rows] == ["completed"] * 7
    assert {row["weight"] for row in rows[1:6]} <= {"0.5", "1.0"}
    assert isinstance(keras.saving.load_model(out / "best" / "model.keras"), keras.Model)


@pytest.mark.parametrize(
    ("scores", "chosen"),
    [
        ([0.5, 0.9, 0.905], 1),
        ([0.5, 0.9, 0.92, 0.95], 3),
        ([0.9, 0.9, 0.905], 0),
        ([0, None, 0.1], 2),
    ],
)
def test_only_a_clear_lead_displaces_the_defaults(scores, chosen):
    candidates = [
        Candidate(str(i), scores={} if score is None else {"dev": score})
        for i, score in enumerate(scores)
    ]
    directory = SimpleNamespace(predictions=lambda _: np.eye(2))
    assert choose(candidates, "dev", directory) is candidates[chosen]


def test_a_trial_that_the_others_contradict_does_not_displace_the_defaults():
    scores = {"source-only": 0.5, "defaults": 0.8, "odd": 0.99, "usual": 0.9}
    candidates = [Candidate(name, scores={"dev": score}) for name, score in scores.items()]
    classes = dict.fromkeys(scores, (0, 1, 1)) | {"odd": (0, 0, 1)}
    directory = SimpleNamespace(predictions=lambda name: np.eye(2)[list(classes[name])])
    assert choose(candidates, "dev", directory) is candidates[3]
    assert choose(candidates[:3], "dev", directory) is candidates[1]
    for each in candidates:  # unless `auto` is on its side
        each.scores["auto_agreement"] = each.scores["dev"]
    assert choose(candidates, "auto_agreement", directory) is candidates[2]


@once
def test_the_default_objective_is_the_agreement_with_autos_labels(tune, studio, tmp_path):
    between = {"yellow": (150, 150, 60), "grey": (110, 110, 110), "purple": (150, 60, 150)}
    target = write_domain(tmp_path / "mixed", seed=1, colors=COLORS | between)
    search, same_images = tune(target=target, trials=1, source_val=0), studio | {"target": target}
    auto = vda.train(**same_images | {"method": "auto"}, closed_set=True, out=tmp_path / "auto")
    same = (search.run.predictions.label == auto.predictions.label).mean()
    assert search.objective == "auto_agreement" and 0 < same < 1
    assert search.best["score"] == pytest.approx(same)
    assert search.trials[-1][ACCURACY_COLUMN] == auto.metrics["target_accuracy"]

    longer = tune(target=target, trials=2, source_val=0)
    first, second = (longer.directory.candidate(name).settings for name in "12")
    assert "select" not in first.given and "select" in second.given and second.select is None


@once
def test_without_a_backbone_the_judge_has_autos_own_and_is_asked_once(
    studio, tmp_path, monkeypatch, no_report
):
    color_blind = keras.Sequential(
        [
            keras.Input((224, 224, 3)),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(2, use_bias=False),
        ]
    )
    color_blind.set_weights([np.array([[0.01, 0], [0.01, 0], [0, 0.01]])])  # red is like green
    seeing = keras.Sequential([keras.Input((224, 224, 3)), keras.layers.GlobalAveragePooling2D()])
    backbones = {"dinov2-small": color_blind, FULL: seeing}
    monkeypatch.setattr(
        "keras_vda.runs.experiment.load_backbone", lambda name, *_: load_backbone(backbones[name])
    )
    monkeypatch.setattr("keras_vda.networks.hub.fetch", lambda _: None)
    monkeypatch.setattr("keras_vda.runs.auto.class_embeddings", lambda *_: None)
    usual = {"steps": 20, "progress": vda.Progress()}

    def rows(out, **changes):
        search = vda.tune(studio["source"], studio["target"], out=tmp_path / out, **usual | changes)
        return search.trials

    _, first, auto = rows("search", trials=1)
    assert auto[ACCURACY_COLUMN] == 100 and first["status"] == "collapsed"  # a class is missing
    del backbones[FULL]
    assert rows("search", trials=2)[-1] == auto
    assert rows("small", trials=1, backbone="dinov2-small")[-1][ACCURACY_COLUMN] < 100


@pytest.mark.once
def test_a_setting_left_out_of_the_space_stays_out_for_the_workers(tune):
    search = tune(trials=1, space={"weight": None})
    stored = read_settings(SearchSettings, search.directory.config)
    assert set(space_of(make_plan(stored), stored.space)) == {"temperature", "learning_rate"}
