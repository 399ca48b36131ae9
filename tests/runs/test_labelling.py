"""`label`, and training with what it asked for."""

import shlex
from pathlib import Path

import numpy as np
import pytest

import keras_vda as vda
from keras_vda.cli import label as command
from keras_vda.data.tasks import Images, TrainingData
from keras_vda.files import write_csv
from keras_vda_launcher.settings import LabelSettings
from tests.samples import COLORS, read_csv, write_domain

pytestmark = pytest.mark.once

GREY = {"grey": (128, 128, 128)}


@pytest.fixture
def target(tmp_path):
    return write_domain(tmp_path / "field", seed=1, count=12, colors=COLORS | GREY)


@pytest.fixture
def train(studio, target, tmp_path, no_report):
    def train(out, rows=None, **changes):
        usual = {"target": target, "out": tmp_path / out, "method": "auto", "steps": 60}
        if rows is not None:
            usual["target_labels"] = tmp_path / f"{out}.csv"
            write_csv(usual["target_labels"], [("path", "label"), *rows])
        return vda.train(**studio | usual | changes, progress=vda.Progress())

    return train


def answered(folder):
    return [
        (r["path"], r["label"] or Path(r["path"]).parent.name)
        for r in read_csv(folder / "labels.csv")
    ]


def test_two_rounds_add_a_class_and_never_score_what_was_trained_on(train, target, tmp_path):
    first = train("first")
    chosen = first.choose_for_labelling(8)
    rows = answered(first.label(8, out=tmp_path / "round1"))
    assert [path for path, _ in rows] == chosen and len(set(chosen)) == 8
    assert rows[0][1] == "grey", "the foreign group comes first"

    second = train("second", [*rows, (target / "no such file.png", "")])
    assert second.class_names == ["blue", "green", "red", "grey"]
    assert second.metrics["target_accuracy"] == 100
    assert [each["labelled"] for each in second.metrics["per_domain"].values()] == [40]
    with pytest.warns(UserWarning):
        assert second.evaluate(target)["images"] == 40

    quiet = {"progress": vda.Progress()}
    later = read_csv(second.label(5, out=tmp_path / "round2", **quiet) / "labels.csv")
    assert [(row["path"], row["label"]) for row in later[:8]] == rows
    assert [row["label"] for row in later[8:]] == [""] * 5
    assert not {row["path"] for row in later[8:]} & set(chosen)
    sample = second.choose_for_labelling(100, random=True, **quiet)
    assert len(sample) == 40 and not set(sample) & set(chosen)

    with pytest.raises(vda.InputError, match="labels of --target-labels changed"):
        train("second", [(rows[0][0], "red"), *rows[1:]])


def test_the_printed_command_goes_on_with_the_images_asked_for(train, target, tmp_path, capsys):
    write_csv(
        tmp_path / "val.csv", [("path", "label"), *((f, "red") for f in target.glob("red/*"))]
    )
    run = train("run", target_val=tmp_path / "val.csv", steps=2)
    assert "red" not in {Path(path).parent.name for path in run.choose_for_labelling(36)}
    site = str(write_domain(tmp_path / "site", seed=4))
    command.main(run.path, LabelSettings(target=site, count=2))
    words = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert words[:5] == ["keras-vda", "adapt", str(run.path), "--target", site]


def test_the_choice_does_not_depend_on_the_targets_own_labels(train, target, tmp_path):
    run = train("run", steps=8)
    flat = tmp_path / "flat"
    flat.mkdir()
    for number, file in enumerate(sorted(target.glob("*/*"), reverse=True)):
        (flat / f"{number}.png").write_bytes(file.read_bytes())
    for random in (False, True):
        picks = (
            run.choose_for_labelling(6, target=each, random=random, progress=vda.Progress())
            for each in (target, flat)
        )
        first, second = ([Path(path).read_bytes() for path in each] for each in picks)
        assert first == second


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "source-only"},
        {"method": "fixbi"},
        pytest.param({"method": "mcc", "recipe": "finetune"}, marks=pytest.mark.slow),
    ],
)
def test_other_methods_learn_from_the_labels_too(settings, train, target):
    rows = [(target / "grey" / f"{i}.png", "(Unknown)") for i in range(3)]
    run = train("run", rows, **settings)
    assert run.class_names == ["blue", "green", "red", "(unknown)"]
    assert run.metrics["per_class"]["(unknown)"]["images"] == 9
    assert run.metrics["h_score"] > 90


def test_unknown_labels_with_auto_and_in_a_closed_set(train, target):
    rows = [(target / "grey" / "0.png", "(unknown)"), (target / "red" / "0.png", "RED")]
    run = train("open", rows)
    assert run.class_names == ["blue", "green", "red", "(unknown)"]
    assert run.metrics["h_score"] == 100
    closed = train("closed", rows, closed_set=True, steps=2)
    assert closed.class_names == ["blue", "green", "red"]
    assert any("is not used (1 in all)" in text for text in closed.metrics["warnings"])


def test_labels_that_cannot_be_meant_are_refused_or_pointed_out(train, target, tmp_path):
    red = target / "red" / "0.png"
    with pytest.raises(vda.InputError, match="Fill in its column"):
        train("empty", [(red, "")])
    (tmp_path / "copy.png").write_bytes(red.read_bytes())
    with pytest.raises(vda.InputError, match="has the labels 'red' and 'blue'"):
        train("twice", [(red, "red"), (tmp_path / "copy.png", "blue")])
    slips = [(red, "gren"), (target / "grey" / "0.png", "unknown")]
    warnings = train("slip", slips, steps=2).metrics["warnings"]
    assert "The label 'unknown' adds a class. If it means '(unknown)', spell it so." in warnings
    assert "The new class 'gren' has 1 of the 5 labels that it should have." in warnings
    assert "The label 'gren' adds a class. If it means 'green', spell it so." in warnings


@pytest.mark.parametrize(("labelled", "share"), [(30, 1 / 3), (1, 1 / 11), (900, 0.6)])
def test_the_source_does_not_swamp_the_labels(labelled, share):
    def images(count, name):
        return Images([Path(name)] * count, [name.encode()] * count)

    target = images(labelled, "target")
    labels = np.arange(600) % 9
    data = TrainingData(images(600, "source"), labels, target, 10, (), target, np.full(labelled, 9))
    assert (data.with_labelled_in_source().source_labels == 9).mean() == pytest.approx(share)
