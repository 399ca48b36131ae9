"""`adapt`: a new site, without the source."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import keras_vda as vda
from keras_vda.files import write_csv
from keras_vda.training.progress import WarningProgress
from tests.samples import COLORS, StopAt, assert_same_weights, read_csv, write_domain

pytestmark = pytest.mark.once

QUIET = vda.Progress()


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def run(studio, tmp_path):
    """Its source and the feature cache are gone."""
    source = shutil.copytree(studio["source"], tmp_path / "source")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("keras_vda.reporting.page.render_report", lambda *_: "")
        settings = studio | {"source": source, "method": "auto", "steps": 60}
        run = vda.train(**settings, out=tmp_path / "run", progress=QUIET)
    shutil.rmtree(source)
    shutil.rmtree(tmp_path / "cache")
    return run


@pytest.fixture
def tinted(run, tmp_path):
    """Colours just red enough to mislead the run."""
    for tint in np.arange(0.4, 0.8, 0.025):
        colors = {
            name: (1 - tint) * np.array(c) + (250 * tint, 10, 10) for name, c in COLORS.items()
        }
        folder = write_domain(tmp_path / f"tint-{tint:.3f}", seed=2, count=12, colors=colors)
        if run.evaluate(folder, progress=QUIET)["accuracy"] < 70:
            break
    return colors


@pytest.fixture
def site(tinted, tmp_path):
    return write_domain(tmp_path / "site", seed=2, count=12, colors=tinted)


def test_it_beats_the_old_model_resumes_and_changes_nothing(run, site, tmp_path):
    before, settings = contents(run.path), {"steps": 60, "progress": QUIET}
    new = run.adapt(site, out=tmp_path / "new", **settings)
    metrics = new.metrics
    assert metrics["baseline_accuracy"] == run.evaluate(site, progress=QUIET)["accuracy"] < 70
    assert metrics["target_accuracy"] == new.evaluate(site, progress=QUIET)["accuracy"] > 90
    assert metrics["source_only_accuracy"] is None and metrics["verdict"]["result"] == "helped"
    report = new.directory.report.read_text("utf-8")
    assert "the old model" in report and "source-only" not in report
    np.testing.assert_equal(*(dict(np.load(r.directory.class_statistics)) for r in (run, new)))

    with pytest.raises(KeyboardInterrupt):
        stop = {"progress": StopAt("features", 0), "cache_dir": tmp_path / "empty"}
        run.adapt(site, out=tmp_path / "killed", **stop)
    resumed = run.adapt(site, out=tmp_path / "killed", **settings)
    assert_same_weights(resumed.model, new.model)

    for out in (run.path, run.path / "inside"):
        with pytest.raises(vda.InputError, match="within the run"):
            run.adapt(site, out=out, overwrite=True, progress=QUIET)
    with pytest.raises(vda.InputError, match="made by `adapt`"):
        vda.train(**new.config)
    assert contents(run.path) == before


def test_a_run_without_statistics_adapts_from_its_model(run, studio, tmp_path, no_report):
    run.directory.class_statistics.write_bytes(b"damaged")
    with pytest.raises(vda.InputError, match="delete it to do without"):
        run.adapt(studio["target"], progress=QUIET)
    run.directory.class_statistics.unlink()
    site = write_domain(tmp_path / "dark", seed=3, haze=-40, count=12)
    new = run.adapt(site, out=tmp_path / "new", steps=60, progress=QUIET)
    assert new.metrics["target_accuracy"] == 100 and not new.directory.class_statistics.exists()
    assert new.metrics["auto"]["estimated_interval"] == [0, 100]
    old, now = (new.metrics["scores"][f"{each}mean_confidence"] for each in ("baseline_", ""))
    assert now <= old + 1e-3


def test_a_class_that_labels_add_reaches_the_next_site(run, tmp_path, no_report):
    colors = COLORS | {"grey": (128, 128, 128)}
    first, second = (
        write_domain(tmp_path / str(haze), seed=haze, haze=haze, count=12, colors=colors)
        for haze in (10, 25)
    )
    labels = tmp_path / "labels.txt"
    labels.write_text("".join(f"{first}/grey/{i}.png grey\n" for i in range(5)))
    settings = {"steps": 60, "progress": QUIET}
    taught = run.adapt(first, target_labels=labels, out=tmp_path / "taught", **settings)
    later = taught.adapt(second, out=tmp_path / "later", **settings)
    assert later.class_names == ["blue", "green", "red", "grey"]
    assert later.metrics["auto"] and later.metrics["target_accuracy"] == 100
    assert later.evaluate(first, progress=QUIET)["images"] == 43
    for each, earlier in ((taught, 5), (later, 0)):
        rows = read_csv(each.label(4, progress=QUIET) / "labels.csv")
        assert [row["label"] for row in rows] == ["grey"] * earlier + [""] * 4


def test_settings_that_it_cannot_use_are_refused(run, site):
    with pytest.raises(vda.InputError, match="backbone"):
        run.adapt(site, backbone="resnet18")


def test_what_labels_taught_is_kept_in_their_own_domain(run, site, tinted, tmp_path, no_report):
    labels = tmp_path / "labels.txt"
    labels.write_text(f"{site}/red/0.png red\n")
    settings = {"steps": 20, "progress": QUIET}
    taught = run.adapt(site, target_labels=labels, out=tmp_path / "taught", **settings)
    more = write_domain(tmp_path / "more", seed=3, count=12, colors=tinted)
    again = taught.adapt(more, out=tmp_path / "again", **settings)
    assert_same_weights(again.model, taught.model)
    assert "old model is kept" in again.metrics["warnings"][-1]
    assert again.metrics["target_accuracy"] == again.metrics["baseline_accuracy"]


def test_the_report_compares_each_of_several_sites(run, site, studio, tmp_path):
    new = run.adapt([site, studio["target"]], out=tmp_path / "new", steps=2, progress=QUIET)
    old = new.metrics["per_domain"][str(site)]["baseline_accuracy"]
    by_domain = new.directory.report.read_text("utf-8").partition("by target domain")[2]
    assert f"{old:.1f}" in by_domain


def test_training_on_predictions_names_adapt(run, studio, tmp_path, no_report):
    settings = studio | {"source": run.directory.predictions, "method": "auto", "steps": 2}
    with pytest.warns(UserWarning, match=r"a model's predictions.* `keras-vda adapt`"):
        vda.train(**settings, out=tmp_path / "new", progress=WarningProgress())


@pytest.mark.once
def test_it_reads_tables_as_its_run_did(studio, tmp_path, no_report):
    def table(side):
        files = sorted(Path(studio[side]).glob("*/*"))
        rows = [(files[0], file, file.parent.name, "red") for file in files]
        write_csv(tmp_path / f"{side}.csv", [("file", "photo", "final", "label"), *rows])
        return tmp_path / f"{side}.csv"

    tables = {side: table(side) for side in ("source", "target")}
    columns, quiet = {"path_column": "photo", "label_column": "final"}, vda.Progress()
    run = vda.train(**studio | tables | columns, out=tmp_path / "run", progress=quiet)
    new = run.adapt(tables["target"], out=tmp_path / "new", steps=5, progress=quiet)
    assert new.config["data"]["target_digest"] == run.config["data"]["target_digest"]
    assert new.metrics["baseline_accuracy"] == run.metrics["target_accuracy"]
    with pytest.raises(vda.InputError, match=r"replace that run\.$"):  # adapt has no --config
        run.adapt(tables["source"], out=new.path, steps=5, progress=quiet)
