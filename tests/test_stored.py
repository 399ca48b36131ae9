"""What each release stored must open, predict the same and resume, on every backend.

The samples are written by the `store` below as it was in each release, taken from git.
"""

import json
import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import keras
import numpy as np
import pytest
from filelock import FileLock

import keras_vda as vda
from keras_vda.methods import METHODS
from tests.samples import (
    StopAt,
    blob_pairs,
    blobs,
    read_csv,
    small_method,
    tiny_backbone,
    without_dropout,
    write_domain,
)

ROOT = Path(__file__).parents[1]
FIRST, VERSION_1, LATEST = "7111170", "3cdcc59", "527e233"
# What each release's `store` leaves out. The last two also had `auto`.
WRITE = "import pathlib, tests.test_stored as t; t.store(pathlib.Path('samples').resolve())"
WRITE_MORE = """
import contextlib, json, os
from PIL import Image

def killed(folder, out, stage, how=t.vda.train, **options):
    with contextlib.suppress(KeyboardInterrupt):
        t.train(folder, out, how, progress=t.StopAt(stage, 3), **options)

folder = pathlib.Path("samples")
killed(folder, "killed-search", "fixbi", t.vda.tune, trials=2)
t.train(folder, "dann", method="dann")
folder = pathlib.Path("samples/auto")
t.write_domain(folder / "source"), t.write_domain(folder / "target", seed=1, haze=60)
t.tiny_backbone().save(folder / "backbone.keras")
deep = pathlib.Path(t.shutil.copytree(folder, "samples/deep"))
t.train(folder, "finished", method="auto")
killed(folder, "killed", "auto", method="auto")
for file in deep.rglob("*.png"):
    Image.fromarray(t.np.asarray(Image.open(file).convert("L"), "uint16") * 128).save(file)
t.train(deep, "finished", method="source-only")
t.shutil.copytree("cache/features", "samples/cache/features")
os.chdir(folder)
small = {"image_size": 16, "bottleneck": 4, "steps": 6, "batch_size": 4}
t.vda.train("source", "target", method="auto", backbone="backbone.keras", seed=1, **small)
"""

releases = pytest.mark.parametrize("release", [VERSION_1, LATEST])
all_releases = pytest.mark.parametrize(
    "release", [pytest.param(FIRST, marks=pytest.mark.slow), VERSION_1, LATEST]
)


@pytest.fixture
def stored(release, request, tmp_path):
    """A copy of what `release` wrote on this backend, which pytest's cache keeps."""
    return shutil.copytree(written_by(release, keras.backend.backend(), request), tmp_path / "s")


def written_by(commit, backend, request):
    if not shutil.which("git") or subprocess.call(["git", "cat-file", "-e", commit], cwd=ROOT):
        pytest.skip("earlier releases come from the git history, which this copy lacks")
    program = WRITE + WRITE_MORE * (commit != FIRST)
    if backend != "torch":  # every backend loads torch's models, and compiling them all is slow
        program = program.replace("t.store", "t.METHODS = ['mcc']; t.store")
    release = request.config.cache.mkdir(f"{commit}-{backend}-{zlib.crc32(program.encode())}")
    with FileLock(release / "lock"):
        if not (release / "done").exists():
            shutil.rmtree(release / "samples", ignore_errors=True)
            archive = release / "source.zip"
            subprocess.run(["git", "archive", "-o", archive, commit], cwd=ROOT, check=True)
            shutil.unpack_archive(archive, release)
            variables = os.environ | {"KERAS_BACKEND": backend, "KERAS_VDA_CACHE": "cache"}
            subprocess.run([sys.executable, "-c", program], cwd=release, env=variables, check=True)
            (release / "done").touch()
    return release / "samples"


def train(folder, out, how=vda.train, **options):
    backbone = keras.saving.load_model(folder / "backbone.keras")
    sides = (folder / "source", folder / "target")
    small = {"image_size": 16, "bottleneck": 4, "steps": 6, "batch_size": 4}
    return how(*sides, backbone=backbone, out=folder / out, **{"method": "fixbi"} | small | options)


def trained_further(model):
    without_dropout(model).fit(blob_pairs(), verbose=0)
    return model.predict(blobs(8)[0], verbose=0)


@all_releases
def test_saved_models_predict_and_train_on(release, request):
    files = sorted(written_by(release, "torch", request).glob("models/*.keras"))
    assert {"mcc", "fixbi"} < {file.stem for file in files}
    for file in files if keras.backend.backend() == "torch" else [files[0].with_stem("fixbi")]:
        model = keras.saving.load_model(file)
        found = {"now": model.predict(blobs(8)[0], verbose=0), "later": trained_further(model)}
        with np.load(file.with_suffix(".npz")) as expected:
            for when, values in found.items():
                np.testing.assert_allclose(values, expected[when], atol=1e-5, err_msg=file.name)


def assert_predicts_as(run, finished, target):
    expected = [float(row["confidence"]) for row in read_csv(finished / "predictions.csv")]
    np.testing.assert_allclose([p.confidence for p in run.predict(target)], expected, atol=1e-4)


@all_releases
def test_a_killed_run_ends_as_the_finished_one_did(stored, no_report):
    resumed = train(stored, "unfinished")
    assert resumed.metrics["resumed_from_step"] > 12
    for run in (vda.load_run(stored / "finished"), resumed):
        assert_predicts_as(run, stored / "finished", stored / "target")


@releases
@pytest.mark.parametrize("kind", ["auto", "deep"])
def test_a_run_of_any_backend_predicts_what_it_did(kind, release, request):
    folder = written_by(release, "torch", request) / kind
    assert_predicts_as(vda.load_run(folder / "finished"), folder / "finished", folder / "target")


@releases
def test_auto_goes_on_with_its_cached_features(stored, no_report):
    folder = stored / "auto"
    config = json.loads((folder / "killed/config.json").read_bytes())
    own = {key: config[key] for key in ("format_version", "method", "stages")}
    run = train(folder, "killed", **own, cache_dir=stored / "cache")
    assert run.predictions.label.tolist() == [p.label for p in run.predict(folder / "target")]
    assert run.metrics["features_computed"] == 0 and not run.directory.checkpoints.exists()
    assert_predicts_as(vda.load_run(folder / "finished"), folder / "finished", folder / "target")
    new = vda.load_run(folder / "finished").adapt(folder / "target", out=folder / "adapted")
    assert new.metrics["target_accuracy"] >= new.metrics["baseline_accuracy"]


@pytest.mark.once
def test_a_command_without_out_finds_its_run(request, monkeypatch, tmp_path):
    samples = written_by(LATEST, keras.backend.backend(), request) / "auto"
    (earlier,) = shutil.copytree(samples / "runs", tmp_path / "runs").iterdir()
    monkeypatch.chdir(tmp_path)
    small = {"image_size": 16, "bottleneck": 4, "backbone": samples / "backbone.keras", "seed": 1}
    assert vda.train(samples / "source", samples / "target", **small).path.name == earlier.name


@pytest.mark.once
@pytest.mark.parametrize("release", [LATEST])
def test_a_run_with_the_earlier_defaults_is_found_by_its_command(stored, no_report):
    (stored / "dann/metrics.json").unlink()
    assert train(stored, "dann", method="dann").config["weight"] == 1
    with pytest.raises(vda.InputError, match="select: None there"):
        train(stored, "dann", method="dann", select="snd")
    anew = train(stored, "dann", method="dann", overwrite=True).config
    assert (anew["select"], anew["weight"]) == ("auto_agreement", 0.2)


@all_releases
def test_a_search_predicts_and_takes_more_trials(stored, no_report):
    assert_predicts_as(vda.load_run(stored / "search"), stored / "search/best", stored / "target")
    before = read_csv(stored / "search" / "trials.csv")
    rows = train(stored, "search", vda.tune, trials=2).trials
    assert [row["seconds"] for row in rows[:2]] == [float(row["seconds"]) for row in before]


@releases
def test_a_killed_search_goes_on_from_its_checkpoints(stored, no_report):
    folder = stored / "killed-search" / "checkpoints"
    before = {file.name for file in folder.glob("*.npz")}
    search = train(stored, "killed-search", vda.tune, trials=1)
    assert search.objective == "neighbor_agreement" and search.trials[1]["status"] == "completed"
    assert len(before) == 3 and {file.name for file in folder.glob("*.npz")} == before


def store(folder):
    (folder / "models").mkdir(parents=True)
    keras.utils.set_random_seed(0)
    for name in [*METHODS, "dann+mcc+minent+bsp"]:
        model = small_method(name)
        model(blobs()[0])  # a rival's dropout must exist before it can be switched off
        model.compile()
        now = trained_further(model)
        model.save(folder / "models" / f"{name}.keras")
        np.savez(folder / "models" / name, now=now, later=trained_further(model))
    tiny_backbone().save(folder / "backbone.keras")
    write_domain(folder / "source", count=2)
    write_domain(folder / "target", seed=1, haze=60, count=2)
    train(folder, "finished").directory.report.unlink()
    with pytest.raises(KeyboardInterrupt):
        train(folder, "unfinished", progress=StopAt("fixbi", 3))
    train(folder, "search", vda.tune, trials=1)
    for file in folder.glob("search/**/report.html"):
        file.unlink()
    for file in [*folder.rglob("*.json"), *folder.rglob("*.csv")]:
        file.write_text(file.read_text().replace(f"{folder}/", ""))
