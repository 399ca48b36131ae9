import numpy as np
import pytest
from PIL import Image

import keras_vda as vda
from keras_vda import diagnostics
from keras_vda.data.benchmarks.catalogue import OFFICE31
from keras_vda.runs.experiment import Experiment
from keras_vda.runs.planning import make_plan
from keras_vda.studies import figures, formats, moons
from keras_vda.studies.grid import Grid
from keras_vda.studies.published import published
from keras_vda.studies.sheet import Result, Sheet
from keras_vda.studies.table import make_table
from keras_vda.studies.variants import SETS, plain
from keras_vda.training.fitting import StageFit
from keras_vda_launcher.configs import read_variant
from keras_vda_launcher.settings import Settings
from tests.samples import StopAt, read_csv, write_domain

pytestmark = pytest.mark.once


def test_a_table_gives_what_train_gives_and_trains_nothing_twice(
    studio, tmp_path, monkeypatch, no_report
):
    targets = [str(write_domain(tmp_path / n, seed=2, haze=h)) for n, h in (("a", 150), ("b", 90))]
    settings = studio | {"target": targets, "steps": 10}
    rows = dict(plain("source-only"), hot=read_variant("mcc:Temperature=4,weight=2"))

    def table(seeds, progress=None):
        given = Settings(**settings, out=tmp_path / "table", select="mixval")
        return make_table(given, rows, progress or vda.Progress(), seeds=seeds)

    with pytest.raises(KeyboardInterrupt):
        table(1, StopAt("mcc", 6))
    first = table(1)
    whole, *by_domain = (each for each in first.results if each.method == "hot")
    hot = settings | {"temperature": 4, "weight": 2, "progress": vda.Progress()}
    last = vda.train(**hot, select=None, out=tmp_path / "last").metrics
    # By a score that is not the recipe's, a table chooses among the stage's own checkpoints only.
    monkeypatch.setattr(
        "keras_vda.training.runner.Runner._unless_no_better", lambda *given: given[2]
    )
    chosen = vda.train(**hot, select="mixval", out=tmp_path / "chosen").metrics
    assert (whole.last, whole.label_free) == (last["target_accuracy"], chosen["target_accuracy"])
    assert whole.best_by_target_labels >= max(whole.last, whole.label_free)
    assert [each.last for each in by_domain] == [last["per_domain"][t]["accuracy"] for t in targets]

    monkeypatch.setattr(StageFit, "take_steps", lambda *_: pytest.fail("It trained again."))
    assert table(1) == first
    assert len(read_csv(tmp_path / "table" / "runs.csv")) == 6


@pytest.mark.parametrize("stored", ["mcc", "auto"])
def test_a_stored_runs_settings_serve_the_rows_of_other_methods(stored):
    def plan(method):
        return make_plan(Settings(method=method, backbone="resnet18"))

    settings = plan(stored).config() | {"format_version": 1, "task": "A-W"}
    grid = Grid(Settings(**settings), vda.Progress())
    for _, variant in plain("source-only", "mcc", "dann"):
        found = Experiment(grid._settings(variant, Settings(), 0), None).draft
        assert found == plan(variant.method)


def test_a_row_keeps_all_of_a_stored_runs_settings_that_it_can_take():
    given = {"method": "fixbi", "recipe": "fast", "preset": "paper", "baseline": "dann"}
    given["stages"] = {"source-only": {"learning_rate": 0.5}}
    settings = make_plan(Settings(**given)).config() | {"format_version": 1, "task": "A-W"}
    grid = Grid(Settings(**settings), vda.Progress())
    extended, other = (
        Experiment(grid._settings(variant, Settings(), 0), None).draft
        for _, variant in plain("fixbi+mcc", "mcc")
    )
    assert (extended.preset, extended.baseline) == ("paper", "dann")
    assert [plan.stage("source-only").learning_rate for plan in (extended, other)] == [0.5, 0.5]


def test_means_spreads_and_published_rows_in_every_format():
    tasks, odd = OFFICE31.tasks("closed"), "a|b_50%"
    results = [
        Result(method, task, "", seed, 80 + i + 2 * seed, 1, 99)
        for method in ("mcc", odd)
        for i, task in enumerate(tasks)
        for seed in (0, 1)
    ]
    papers = {"mcc": published(OFFICE31, "closed", "mcc")}
    sheet = Sheet("Title", "snd", ["mcc", odd], tasks, [0, 1], results[:-1], papers)
    page = formats.markdown(sheet)
    assert "| mcc | 81.0 ± 1.4 | 82.0 ± 1.4 |" in page and "| 86.0 ± 1.4 | 83.5 ± 1.4 |" in page
    assert r"| a\|b_50% | 81.0 ± 1.4" in page and "| diverged | diverged |" in page
    before, _, after = page.partition("Best checkpoint by target labels")
    assert "published" not in before
    assert "| mcc, published (MCC paper, ResNet-50) | 95.5 | 98.6 | 100.0 |" in after
    assert r"a|b\_50\% & 81.0 $\pm$ 1.4" in formats.latex(sheet)
    assert ["last", "mcc", "measured", "Mean", 83.5, 1.41, 2] in list(formats.csv_rows(sheet))


@pytest.mark.parametrize("recipe", ["fast", "paper", "finetune"])
def test_every_named_row_is_a_valid_plan(recipe):
    rows = dict(row for rows in SETS.values() for row in rows)
    for settings in rows.values():
        found = make_plan(settings.changed(recipe=recipe)).config()
        assert found.items() >= settings.as_json().items()


@pytest.mark.slow
def test_every_figure_is_drawn(studio, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "FACTORS", (1,))
    monkeypatch.setattr(figures, "COMPARED", ("source-only", "mcc"))
    monkeypatch.setattr(figures, "two_moons", lambda **given: moons.two_moons(["mcc"], **given))
    figures.make_figures(Settings(**studio | {"steps": 3, "out": tmp_path}), [], vda.Progress())
    for name in figures.FIGURES:
        assert np.asarray(Image.open(tmp_path / f"{name}.png").convert("L")).std() > 10


def test_the_diagnostics_find_what_theory_gives_for_gaussians():
    rng = np.random.default_rng(0)
    source, same = rng.normal(size=(3000, 2)), rng.normal(size=(600, 2))
    assert diagnostics.proxy_a_distance(source, same) < 0.1  # although the sizes differ
    # Means two deviations apart leave a best error of Φ(−1) = 0.159.
    apart = diagnostics.proxy_a_distance(source, same + np.array([2, 0]))
    assert apart == pytest.approx(2 * (1 - 2 * 0.159), abs=0.08)
    labels = source[:, 0] > 0
    assert diagnostics.ideal_joint_error(source, labels, same, same[:, 0] > 0) < 2
    opposed = diagnostics.ideal_joint_error(source, labels, same, same[:, 0] < 0)
    assert opposed == pytest.approx(100, abs=5)
