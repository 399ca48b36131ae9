"""`adapt`: a new site, without the source."""

import shutil

import pytest

import keras_vda as vda
from tests.samples import COLORS, StopAt, assert_same_weights, write_domain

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
def site(tmp_path):
    """In a red light."""
    tinted = {
        name: (0.3 * r + 170, 0.3 * g + 20, 0.3 * b + 20) for name, (r, g, b) in COLORS.items()
    }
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
    assert (
        contents(new.path)[new.directory.class_statistics] == before[run.directory.class_statistics]
    )

    with pytest.raises(KeyboardInterrupt):
        run.adapt(site, out=tmp_path / "killed", steps=60, progress=StopAt("auto", 30))
    resumed = run.adapt(site, out=tmp_path / "killed", **settings)
    assert resumed.metrics["resumed_from_step"]
    assert_same_weights(resumed.model, new.model)

    for out in (run.path, run.path / "inside"):
        with pytest.raises(vda.InputError, match="within the run"):
            run.adapt(site, out=out, overwrite=True, progress=QUIET)
    with pytest.raises(vda.InputError, match="made by `adapt`"):
        vda.train(**new.config)
    assert contents(run.path) == before


def test_a_run_without_statistics_adapts_from_its_model(run, studio, tmp_path, no_report):
    run.directory.class_statistics.write_bytes(b"damaged")
    with pytest.raises(vda.InputError, match="delete it to adapt from the model alone"):
        run.adapt(studio["target"], progress=QUIET)
    run.directory.class_statistics.unlink()
    site = write_domain(tmp_path / "dark", seed=3, haze=-40, count=12)
    new = run.adapt(site, out=tmp_path / "new", steps=60, progress=QUIET)
    assert new.metrics["target_accuracy"] == 100 and not new.directory.class_statistics.exists()
    assert new.metrics["auto"]["estimated_interval"] == [0, 100]


def test_a_class_that_labels_add_reaches_the_next_site(run, tmp_path, no_report):
    colors = COLORS | {"grey": (128, 128, 128)}
    first, second = (
        write_domain(tmp_path / str(haze), seed=haze, haze=haze, count=12, colors=colors)
        for haze in (10, 40)
    )
    labels = tmp_path / "labels.txt"
    labels.write_text("".join(f"{first}/grey/{i}.png grey\n" for i in range(5)))
    settings = {"steps": 60, "progress": QUIET}
    taught = run.adapt(first, target_labels=labels, out=tmp_path / "taught", **settings)
    later = taught.adapt(second, out=tmp_path / "later", **settings)
    assert later.class_names == ["blue", "green", "red", "grey"]
    assert later.metrics["target_accuracy"] == 100
    assert later.evaluate(first, progress=QUIET)["images"] == 43
    assert len(later.choose_for_labelling(4)) == 4


def test_settings_that_it_cannot_use_are_refused(run, site):
    with pytest.raises(vda.InputError, match="backbone"):
        run.adapt(site, backbone="resnet18")
