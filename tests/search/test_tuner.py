"""The tuners and their oracles, apart from any run."""

import keras_tuner
import numpy as np
import pytest

import keras_vda as vda
from keras_vda.search import MethodHyperModel, Tuner, workers
from keras_vda.search.spaces import grid_values
from keras_vda.search.tuner import LabelFreeHyperModel
from keras_vda_launcher.settings import StageSettings
from keras_vda_launcher.spaces import Range, Space
from tests.samples import (
    blob_pairs,
    mlp,
)

once = pytest.mark.once
ALGORITHMS = ["bayesian", "random", "hyperband", "grid"]


class Parabola(LabelFreeHyperModel):
    """Trials that take no time. The one after `stop_after` is interrupted."""

    def __init__(self, space=None, stop_after=None):
        space = space or {"x": {"min": 0, "max": 4, "step": 0.25}, "y": [1, 2]}
        super().__init__(Space.read(space), StageSettings(x=1.0, y=2), "score")
        self.stop_after, self.finished = stop_after, []

    def build(self, hp):
        return self

    def save(self, file):
        file.touch()

    def fit(self, hp, model):
        if len(self.finished) == self.stop_after:
            raise KeyboardInterrupt
        x, y = (self.defaults | self.settings(hp)).options.values()
        self.finished.append((x, y, hp.values.get("tuner/share", 1)))
        if (x, y) == (0, 2):
            raise RuntimeError("out of memory")
        return {"score": -np.inf if x == 4 else y - (x - 3) ** 2}


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr("keras_vda.search.tuner.release_memory", lambda: None)


@once
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_tuner_starts_at_the_defaults_and_resumes(algorithm, tmp_path, quick):
    trials, done = 8 if algorithm == "bayesian" else 15, []
    for stop_after in (0, 2, 3, None):
        hypermodel = Parabola(stop_after=stop_after)
        tuner = Tuner(hypermodel, tmp_path, algorithm, trials)
        try:
            tuner.search()
        except KeyboardInterrupt:
            for file in tmp_path.glob("tuner/*/trial.json"):
                file.write_text('{"cut sh')  # KerasTuner's own files are not written atomically
        done += hypermodel.finished
    assert done[0] == (1.0, 2, 1)
    assert len(done) == len(set(done)) == len(tuner.oracle.end_order) == trials
    if algorithm != "bayesian":  # whose optimiser draws its starting points afresh
        Tuner(whole := Parabola(), tmp_path / "whole", algorithm, trials).search()
        assert done == whole.finished
    if algorithm == "hyperband":
        assert sorted(share for *_, share in done).count(1 / 9) >= 9 and done.count(done[0]) == 1
    best = tuner.oracle.get_best_trials()[0]
    assert best.score == max(y - (x - 3) ** 2 for x, y, _ in done if x != 4)


@once
@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_equal_scores_cause_no_warning(tmp_path, quick):
    hypermodel = Parabola({"x": {"min": 0, "max": 4}})
    hypermodel.fit = lambda hp, model: {"score": 0.5}
    (tuner := Tuner(hypermodel, tmp_path, "bayesian", 5)).search()
    assert [each.score for each in tuner.oracle.trials.values()] == [0.5] * 5


@once
@pytest.mark.parametrize(
    ("entry", "values"),
    [
        ({"min": 0.1, "max": 0.3, "step": 0.1}, (0.1, 0.2, 0.3)),
        ({"min": 0.1, "max": 0.35, "step": 0.1}, (0.1, 0.2, 0.3)),
        ({"min": 1e-3, "max": 1, "step": 10, "log": True}, (0.001, 0.01, 0.1, 1)),
    ],
)
def test_a_stepped_range_reaches_its_end(entry, values):
    assert grid_values(Range(**entry)) == values


@once
def test_a_grid_covers_its_space_once_and_a_changed_one_is_refused(tmp_path, quick):
    hypermodel = Parabola({"x": [0, 2, 4], "y": {"min": 1, "max": 4, "log": True}})
    Tuner(hypermodel, tmp_path, "grid", 50).search()
    grid = [(x, y, 1) for x in (0, 2, 4) for y in (1, 2, 4)]
    assert hypermodel.finished == [(1.0, 2, 1), *grid]  # (0, 2) fails, and the rest go on
    with pytest.raises(vda.InputError, match=r"space\.x: \[0, 2, 4\] there, \[0, 3\] now"):
        Tuner(Parabola({"x": [0, 3], "y": hypermodel.space["y"]}), tmp_path, "grid")


@once
def test_a_lost_workers_trial_goes_to_another_but_not_for_ever(tmp_path):
    oracle = Tuner(Parabola(), tmp_path, "random", 2).oracle
    lost = set()
    oracle.is_lost = lost.__contains__
    first, second = oracle.create_trial("a"), oracle.create_trial("b")
    assert oracle.create_trial("c").status == "IDLE"
    lost.add("a")
    assert oracle.create_trial("c") is first
    lost.add("c")
    assert oracle.create_trial("d").status == "IDLE" and first.status == "FAILED"
    oracle.update_trial(second.trial_id, {"score": 1.0})
    second.status = "COMPLETED"
    oracle.end_trial(second)
    assert oracle.create_trial("d").status == "STOPPED"


@once
def test_a_silent_worker_counts_as_lost(tmp_path, monkeypatch):
    pulses = workers.Pulses(tmp_path)
    monkeypatch.setattr(workers, "SILENCE_S", -1)
    assert pulses.is_lost("never there")
    pulses.file("silent").touch()
    assert pulses.is_lost("silent")
    monkeypatch.setattr(workers, "SILENCE_S", 1000)
    assert not pulses.is_lost("silent")


def test_any_network_is_tuned_by_our_tuner_or_a_stock_one(tmp_path):
    hypermodel = MethodHyperModel("mcc", mlp, blob_pairs(), epochs=4, learning_rate=0.05)
    ours = Tuner(hypermodel, tmp_path / "ours", "random", max_trials=2)
    stock = keras_tuner.RandomSearch(hypermodel, hypermodel.objective, 1, 1, directory=tmp_path)
    for tuner in (ours, stock):
        tuner.search()
        (model,), (trial,) = tuner.get_best_models(), tuner.oracle.get_best_trials()
        assert model.temperature == pytest.approx(trial.hyperparameters["temperature"], rel=1e-3)
        assert hypermodel.scores.measure(model) == {
            hypermodel.objective.name: pytest.approx(trial.score)
        }
