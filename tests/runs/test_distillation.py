import shutil
from pathlib import Path

import numpy as np
import pytest

import keras_vda as vda
from keras_vda.cli import distill as command
from keras_vda.data.labels.domains import Domain, checked
from keras_vda.training.runner import Runner
from keras_vda_launcher.settings import DistillSettings
from tests.samples import COLORS, StopAt, assert_same_weights, read_csv, write_domain

once, slow = pytest.mark.once, pytest.mark.slow


@pytest.fixture(scope="module")
def teacher(studio, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("keras_vda.reporting.page.render_report", lambda *_: "")
        settings = studio | {"method": "source-only", "out": folder / "run", "cache_dir": folder}
        return vda.train(**settings, progress=vda.Progress())


@pytest.fixture
def teach(studio, tmp_path, no_report):
    def teach(run, out="student", **options):
        small = {"backbone": studio["backbone"], "image_size": 16, "steps": 12}
        options = small | {"progress": vda.Progress()} | options
        return vda.load_run(run.path).distill(out=tmp_path / out, **options)

    return teach


@pytest.fixture
def lessons(monkeypatch):
    """The data that each stage is given."""
    seen, train = [], Runner.train
    monkeypatch.setattr(Runner, "train", lambda *call: seen.append(call[-1]) or train(*call))
    return seen


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def mean_confidence(run):
    return np.mean([float(row["confidence"]) for row in read_csv(run.directory.predictions)])


@once
def test_the_command_gives_an_ordinary_run(teacher, studio, tmp_path, capsys, lessons):
    before, out = contents(teacher.path), tmp_path / "student"
    settings = DistillSettings(out=out, steps=12, backbone=studio["backbone"], image_size=16)
    command.main(teacher.path, settings)
    student = vda.load_run(out)
    figures = student.metrics["distillation"]
    assert contents(teacher.path) == before
    assert student.class_names == teacher.class_names
    assert student.evaluate(studio["target"])["accuracy"] == student.metrics["target_accuracy"] > 90
    assert figures["agreement"] == 100 and figures["milliseconds"] > 0
    assert figures["megabytes"] == pytest.approx(
        student.directory.model.stat().st_size / 1e6, abs=0.01
    )
    assert "agrees with its teacher on 100.0 % of 2 target images" in capsys.readouterr().out
    assert student.metrics["verdict"]["headline"] in student.directory.report.read_text("utf-8")
    assert mean_confidence(student) <= mean_confidence(teacher) + 1e-4

    seen = {*lessons[0].source.digests, *lessons[0].target.digests}
    files = list(Path(studio["target"]).glob("*/*"))
    target = checked(Domain("target", files, [None] * len(files)))
    assert len(set(target.digests) - seen) == figures["held_back_images"]


def test_a_killed_student_resumes_and_target_labels_change_nothing(
    teacher, teach, studio, tmp_path
):
    flat = tmp_path / "flat"
    flat.mkdir()
    for number, file in enumerate(sorted(Path(studio["target"]).glob("*/*"), reverse=True)):
        shutil.copy(file, flat / f"{number}.png")
    with pytest.raises(KeyboardInterrupt):
        teach(teacher, target=flat, progress=StopAt("student", 7))
    resumed = teach(teacher, target=flat)
    assert 0 < resumed.metrics["resumed_from_step"] < 12
    assert resumed.metrics["target_accuracy"] is None
    assert_same_weights(resumed.model, teach(teacher, "whole").model)


@once
def test_the_users_labels_overrule_the_teacher_without_a_source(teach, studio, tmp_path, lessons):
    source = shutil.copytree(studio["source"], tmp_path / "source")
    labelled = write_domain(tmp_path / "labelled", seed=2, count=2, colors={"pale": (230,) * 3})
    own = shutil.copytree(studio["target"], tmp_path / "target") / "red" / "0.png"
    shutil.copy(own, labelled / "pale" / "copy.png")
    places = {"source": source, "target": own.parents[1], "target_labels": labelled}
    teacher = vda.train(**studio | places, out=tmp_path / "run", progress=vda.Progress())
    shutil.rmtree(source)
    lessons.clear()
    student = teach(teacher)
    data, pale = lessons[0], student.class_names.index("pale")
    assert set(data.labelled.digests) == teacher.given_labels.keys()
    assert data.given_labels.tolist() == [pale] * 3
    assert not set(data.labelled.digests) & set(data.source.digests)
    assert student.predict(labelled / "pale" / "0.png")[0].label == "pale"


@once
@slow
def test_a_student_answers_unknown_as_its_teacher_does(teach, studio, tmp_path):
    target = write_domain(tmp_path / "four", seed=1, count=12, colors=COLORS | {"grey": (128,) * 3})
    settings = studio | {"target": target, "method": "auto", "steps": 60}
    teacher = vda.train(**settings, out=tmp_path / "run", progress=vda.Progress())
    student = teach(teacher, steps=40)
    assert student.directory.classes.read_text() == "blue\ngreen\nred\n(unknown)\n"
    assert student.metrics["h_score"] == 100
    assert mean_confidence(student) <= mean_confidence(teacher) + 1e-4


@once
def test_mistakes_are_refused_before_anything_is_written(teacher, teach, tmp_path):
    with pytest.raises(vda.InputError, match="10 different target images"):
        teach(teacher, target=write_domain(tmp_path / "few", count=3))
    with pytest.raises(vda.InputError, match="steps"):
        teach(teacher, steps=0)
    with pytest.raises(vda.InputError, match="seed"):
        teach(teacher, seed=-1)
    with pytest.raises(vda.InputError, match="Unknown backbone"):
        teach(teacher, backbone="mobilenet")
    with pytest.raises(vda.InputError, match="within the run"):
        teach(teacher, teacher.path)
    assert not (tmp_path / "student").exists()
