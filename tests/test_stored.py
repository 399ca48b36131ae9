"""What each format version stored must open, unchanged, in this release.

The samples are written by the `store` below as it was in each release, taken from git.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from filelock import FileLock

import keras_vda as vda
from keras_vda.methods import METHODS
from keras_vda.runs.directory import FORMAT_VERSION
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
RELEASES = {1: "3cdcc59a2eddb704344a7f963dad3194ffd17b75"}  # by format version
FIRST_RELEASE = "71111708b06862884bde1a730dc4616d0d10bf8f"
# One backend writes, so that the others also open what is not their own. torch compiles nothing.
WRITER = "torch"
WRITE = "import pathlib, tests.test_stored as t; t.store(pathlib.Path('samples').resolve())"
WRITE_MORE = """
import contextlib, os
folder = pathlib.Path("samples/auto")
t.write_domain(folder / "source"), t.write_domain(folder / "target", seed=1, haze=60)
t.tiny_backbone().save(folder / "backbone.keras")
for out, stop in {"finished": None, "early": "mcc-strong", "late": "auto"}.items():
    with contextlib.suppress(KeyboardInterrupt):
        t.train(folder, out, method="auto", progress=t.StopAt(stop, 3))

from PIL import Image
folder = t.shutil.copytree(folder, "samples/deep", ignore=lambda _, names: {
    "finished", "early", "late"} & set(names))
for file in pathlib.Path(folder).rglob("*.png"):
    Image.fromarray(t.np.asarray(Image.open(file).convert("L"), "uint16") * 128).save(file)
t.train(pathlib.Path(folder), "finished", method="source-only")
t.shutil.copytree("cache/features", "samples/cache/features")
"""


@pytest.fixture(
    scope="session",
    params=[
        *range(1, FORMAT_VERSION + 1),
        pytest.param(FIRST_RELEASE, marks=pytest.mark.slow),
    ],
    ids="v{!s:.7}".format,
)
def stored(request):
    """The samples of one release, kept in pytest's cache."""
    if request.param == FIRST_RELEASE:
        return written_by(FIRST_RELEASE, WRITE, request)
    return written_by(RELEASES[request.param], WRITE + WRITE_MORE, request)


@pytest.fixture
def version_1(request, tmp_path):
    samples = written_by(RELEASES[1], WRITE + WRITE_MORE, request)
    return shutil.copytree(samples, tmp_path / "samples")


def written_by(commit, program, request):
    if not shutil.which("git") or subprocess.call(["git", "cat-file", "-e", commit], cwd=ROOT):
        pytest.skip("earlier releases come from the git history, which this copy lacks")
    release = request.config.cache.mkdir(f"release-{commit}")
    with FileLock(release / "lock"):
        if not (release / "done").exists():
            shutil.rmtree(release / "samples", ignore_errors=True)
            archive = release / "source.zip"
            subprocess.run(["git", "archive", "-o", archive, commit], cwd=ROOT, check=True)
            shutil.unpack_archive(archive, release)
            variables = os.environ | {"KERAS_BACKEND": WRITER, "KERAS_VDA_CACHE": "cache"}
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


@pytest.mark.once
def test_saved_models_predict_and_train_on(stored):
    files = sorted(stored.glob("models/*.keras"))
    assert {"mcc", "fixbi"} < {file.stem for file in files}
    for file in files:
        model = keras.saving.load_model(file)
        found = {"now": model.predict(blobs(8)[0], verbose=0), "later": trained_further(model)}
        with np.load(file.with_suffix(".npz")) as expected:
            for when, values in found.items():
                np.testing.assert_allclose(values, expected[when], atol=1e-5, err_msg=file.name)


def test_a_finished_run_predicts_and_an_unfinished_one_goes_on(stored, tmp_path, no_report):
    folder = shutil.copytree(stored, tmp_path / "samples")
    runs = [vda.load_run(folder / "finished")]
    if keras.backend.backend() == WRITER:
        runs.append(train(folder, "unfinished"))
        assert runs[1].metrics["resumed_from_step"] > 12
    expected = [float(row["confidence"]) for row in read_csv(runs[0].directory.predictions)]
    for run in runs:
        found = [each.confidence for each in run.predict(folder / "target")]
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.once
@pytest.mark.parametrize("kind", ["auto", "deep"])
def test_a_run_predicts_what_it_did(kind, version_1):
    finished = vda.load_run(version_1 / kind / "finished")
    expected = [float(row["confidence"]) for row in read_csv(finished.directory.predictions)]
    found = [each.confidence for each in finished.predict(version_1 / kind / "target")]
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.once
def test_unfinished_auto_runs_go_on_with_their_cached_features(version_1, no_report):
    if keras.backend.backend() == WRITER:
        for out, has_steps in (("early", False), ("late", True)):
            config = json.loads((version_1 / "auto" / out / "config.json").read_bytes())
            own = {key: config[key] for key in ("format_version", "method", "stages")}
            run = train(version_1 / "auto", out, **own, cache_dir=version_1 / "cache")
            assert bool(run.metrics["resumed_from_step"]) == has_steps
            assert run.metrics["features_computed"] == 0 and run.config["closed_set"]


@pytest.mark.once
def test_a_run_with_the_earlier_defaults_is_found_by_its_command(version_1, no_report):
    earlier = {"select": None, "stages": {"dann": {"weight": 1, "select": None}}}
    first = train(version_1, "dann", baseline="dann", **earlier)
    assert train(version_1, "dann", baseline="dann").config == first.config
    with pytest.raises(vda.InputError, match="select: None there"):
        train(version_1, "dann", baseline="dann", select="snd")
    anew = train(version_1, "dann", baseline="dann", overwrite=True).config
    assert (anew["select"], anew["stages"]["dann"]["weight"]) == ("neighbor_agreement", 0.2)


def test_a_search_predicts_and_takes_more_trials(stored, tmp_path, no_report):
    folder = shutil.copytree(stored, tmp_path / "samples")
    assert len(vda.load_run(folder / "search").predict(folder / "target")) == 6
    if keras.backend.backend() == WRITER:
        before = read_csv(folder / "search" / "trials.csv")
        rows = train(folder, "search", vda.tune, trials=2).trials
        assert [row["seconds"] for row in rows[:-1]] == [float(row["seconds"]) for row in before]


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
