"""Whole runs on targets whose classes are uneven, or whose images are ruined."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

import keras_vda as vda
from keras_vda.files import write_csv
from keras_vda.networks.backbones import QUICK
from tests.samples import COLORS, read_csv, write_domain

pytestmark = pytest.mark.once


@pytest.fixture
def mostly_red(tmp_path):
    target = write_domain(tmp_path / "uneven", seed=1, haze=60, count=57)
    for name in COLORS.keys() - {"red"}:
        for file in sorted((target / name).iterdir())[2:]:
            file.unlink()
    return target


def test_real_tiles_that_are_mostly_intact_and_then_out_of_focus(data_dir, tmp_path, no_report):
    def listing(domain, step):
        files = sorted((data_dir / "shifts/magnetic_tiles" / domain).glob("*/*"))[::step]
        write_csv(
            tmp_path / f"{domain}.csv", [("path", "label"), *((f, f.parent.name) for f in files)]
        )
        return tmp_path / f"{domain}.csv", files

    (source, _), (target, files) = listing("bright", 3), listing("dim", 4)
    usual = {"steps": 300, "progress": vda.Progress()}
    run = vda.train(source, target, backbone=QUICK, out=tmp_path / "run", **usual)
    metrics, intact = run.metrics, np.mean([file.parent.name == "intact" for file in files])
    assert metrics["target_accuracy"] >= metrics["source_only_accuracy"] - 3  # two images
    low, high = metrics["auto"]["class_share_intervals"]["intact"]
    assert 0.3 < low <= intact <= high

    named = usual | {"method": "mcc", "backbone": QUICK, "steps": 600}
    kept, last = (
        vda.train(source, target, out=tmp_path / name, **named, **own).metrics
        for name, own in (("kept", {}), ("last", {"select": None}))
    )
    assert kept["target_accuracy"] >= kept["source_only_accuracy"] - 2 > last["target_accuracy"]

    (blurred := tmp_path / "blurred").mkdir()
    for number, file in enumerate(files[::3]):
        image = Image.open(file).resize((224, 224)).filter(ImageFilter.GaussianBlur(30))
        image.point(lambda value: value // 16).save(blurred / f"{number}.png")
    metrics = run.adapt(blurred, out=tmp_path / "adapted", **usual).metrics
    assert metrics["auto"]["estimated_accuracy"] < 50
    assert "helped" not in metrics["verdict"]["result"] and metrics["warnings"]


def test_the_shares_reach_train_and_adapt_and_are_stored(train, mostly_red, studio, tmp_path):
    run = train(target=mostly_red, target_shares={"RED": 0.9})
    assert run.config["target_shares"] == ["RED=0.9"] and run.metrics["target_accuracy"] == 100
    assert (
        run.metrics["mean_class_accuracy"] == 100 >= run.metrics["source_only_mean_class_accuracy"]
    )
    assert train(**run.config).metrics == run.metrics

    new = run.adapt(studio["target"], target_shares="even", out=tmp_path / "new", steps=20)
    assert new.config["target_shares"] == ["even"] and new.metrics["target_accuracy"] == 100


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ({"purple": 0.5}, "'purple', which is no class"),
        ("red=-5%", "from 0% to 100%"),
        ("red=95", "from 0% to 100%"),
        ("red=nan", "from 0% to 100%"),
        (["red=70%", "blue=0.4"], "add up to 110 %"),
        (["red=10%", "Red=20%"], "red twice"),
        (["even", "red=50%"], "just the word even"),
        ("red", "a class and a number"),
        ({"red": 0.2, "green": 0.2, "blue": 0.2}, "only 60% of the target"),
        ({"red": 0, "green": 0, "blue": 0}, "every class a share of 0"),
    ],
)
def test_shares_that_cannot_be_meant_are_refused_at_once(shares, message, train, tmp_path):
    with pytest.raises(vda.InputError, match=message):
        train(target_shares=shares)
    assert not (tmp_path / "run").exists()


def test_source_only_is_the_classifier_that_auto_starts_from(train, studio, tmp_path):
    hazy = write_domain(tmp_path / "hazy", seed=1, haze=150, count=12)
    metrics = train(target=hazy).metrics
    assert metrics["source_only_accuracy"] == metrics["auto"]["candidate_accuracies"]["probe"]


def test_given_labels_judge_the_run(train, mostly_red, tmp_path):
    files = sorted(mostly_red.glob("*/*"))
    write_csv(tmp_path / "target.csv", [("path",), *((file,) for file in files)])
    write_csv(
        tmp_path / "labels.csv", [("path", "label"), *((f, f.parent.name) for f in files[::2])]
    )
    run = train(target=tmp_path / "target.csv", target_labels=tmp_path / "labels.csv")
    text = run.metrics["verdict"]["text"]
    assert "cross-validation on those 31" in text and "label a few" not in text
    predicted = [row["label"] for row in read_csv(run.directory.predictions)]
    assert predicted == [file.parent.name for file in files]


def test_a_search_scores_a_target_that_is_mostly_one_class(studio, mostly_red, tmp_path, no_report):
    changes = {"target": mostly_red, "trials": 1, "out": tmp_path / "search", "steps": 40}
    search = vda.tune(**studio | changes, progress=vda.Progress())
    assert search.best["score"] is not None
    assert search.run.metrics["target_accuracy"] == 100
