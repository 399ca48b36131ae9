"""What each format version stored must open, unchanged, in this release.

`stored/v1` was written by `python -m tests.test_stored` at that version. Never write it again:
add a folder for each new version.
"""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_vda as vda
from keras_vda.methods import METHODS
from keras_vda.runs.directory import FORMAT_VERSION
from tests.samples import (
    blob_pairs,
    blobs,
    read_csv,
    small_method,
    tiny_backbone,
    without_dropout,
    write_domain,
)
from tests.test_runs import StopAt

STORED = Path(__file__).parent / "stored"
versions = pytest.mark.parametrize("version", [f"v{n + 1}" for n in range(FORMAT_VERSION)])


def train(folder, out, how=vda.train, **options):
    backbone = keras.saving.load_model(folder / "backbone.keras")
    sides = (folder / "source", folder / "target")
    small = {"image_size": 16, "bottleneck": 4, "steps": 6, "batch_size": 4}
    return how(*sides, method="fixbi", backbone=backbone, out=folder / out, **small, **options)


def trained_further(model):
    without_dropout(model).fit(blob_pairs(), verbose=0)
    return model.predict(blobs(8)[0], verbose=0)


@pytest.mark.once
@pytest.mark.parametrize("file", sorted(STORED.glob("*/models/*.keras")), ids=lambda f: f.stem)
def test_saved_models_predict_and_train_on(file):
    model = keras.saving.load_model(file)
    with np.load(file.with_suffix(".npz")) as expected:
        np.testing.assert_allclose(
            model.predict(blobs(8)[0], verbose=0), expected["now"], atol=1e-5
        )
        np.testing.assert_allclose(trained_further(model), expected["later"], atol=1e-5)


@versions
def test_a_finished_run_predicts_and_an_unfinished_one_goes_on(version, tmp_path, no_report):
    folder = shutil.copytree(STORED / version, tmp_path / version)
    runs = [vda.load_run(folder / "finished")]
    if keras.backend.backend() == runs[0].config["backend"]:
        runs.append(train(folder, "unfinished"))
        assert runs[1].metrics["resumed_from_step"] > 12
    expected = [float(row["confidence"]) for row in read_csv(runs[0].directory.predictions)]
    for run in runs:
        found = [each.confidence for each in run.predict(folder / "target")]
        np.testing.assert_allclose(found, expected, atol=1e-4)


@versions
def test_a_search_predicts_and_takes_more_trials(version, tmp_path, no_report):
    folder = shutil.copytree(STORED / version, tmp_path / version)
    assert len(vda.load_run(folder / "search").predict(folder / "target")) == 6
    if keras.backend.backend() == "tensorflow":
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


if __name__ == "__main__":
    store(STORED / f"v{FORMAT_VERSION}")
