"""No command destroys a user's file or a finished run, however it ends."""

import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import keras
import pytest

import keras_vda as vda
from keras_vda.cli import evaluate, predict
from keras_vda.files import replacing
from keras_vda.studies.table import make_table
from keras_vda_launcher.settings import Settings
from tests.samples import StopAt, assert_same_weights, read_csv

pytestmark = pytest.mark.usefixtures("no_report")
once = pytest.mark.once


@pytest.fixture
def settings(studio, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(studio["target"], "field")
    shutil.copy(studio["backbone"], "backbone.keras")
    return studio | {"target": "field", "backbone": "backbone.keras", "out": "run", "steps": 6}


@pytest.fixture
def train(settings):
    return lambda how=vda.train, **more: how(**settings | {"progress": vda.Progress()} | more)


def contents(folder="."):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    hidden = {"cache", ".replacement", ".lock"}
    return {str(path): path.read_bytes() for path in files if not hidden & set(path.parts)}


@once
def test_out_replaces_only_what_the_same_command_wrote(train):
    run, other = train().path, train(out="other").path
    Path("labels.csv").write_text("path,label\nfield/red/0.png,red\n")
    Path("notes.csv").write_text("path,label,confidence\na.png,red,high\n")
    Path("link.csv").symlink_to("labels.csv")
    commands = {
        "p.csv": lambda images, out: predict.main(run, (images,), Path(out), 2, 0, None, None),
        "e.json": lambda images, out: evaluate.main(run, (images,), Path(out), None, None),
    }
    for out, command in [*commands.items()] * 2:
        command("field", out)
    before = contents()
    mine = ["labels.csv", "notes.csv", "link.csv", "field/red/0.png", run / "model.keras"]
    for own, command in commands.items():
        for out in [*mine, other / "predictions.csv", *commands.keys() - {own}]:
            for images in ("field", "labels.csv"):
                with pytest.raises(vda.InputError, match="Choose another name"):
                    command(images, out)
    with pytest.raises(vda.InputError, match="an input"):
        commands["p.csv"]("p.csv", "p.csv")
    with pytest.raises(vda.InputError, match="own files"):
        vda.load_run(run).export(other / "model.keras", overwrite=True)
    assert contents() == before


@once
def test_a_table_leaves_files_of_its_names_alone(settings, tmp_path):
    Path("runs.csv").write_text("mine")
    with pytest.raises(vda.InputError, match=r"no study, but has runs\.csv"):
        make_table(Settings(**settings | {"out": tmp_path}), {}, vda.Progress())
    assert Path("runs.csv").read_text() == "mine"


@once
def test_an_export_keeps_the_class_list_of_another(train):
    run = train()
    run.export("model.keras")
    Path("model.keras").rename("model.onnx")
    run.export("model.keras")
    run.class_names = ["a", "b", "c"]
    before = contents()
    with pytest.raises(vda.InputError, match=r"other classes, those of model\.onnx"):
        run.export("model.keras", overwrite=True)
    assert contents() == before
    Path("model.onnx").unlink()
    assert run.export("model.keras", overwrite=True).classes.read_text() == "a\nb\nc\n"


def test_a_new_saved_model_leaves_the_users_files_in_its_folder(train):
    mine = ["served/README", "served/assets/notes.txt", "served/variables/mine.txt"]
    for name in (*mine, "served/saved_model.pb"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("before")
    if keras.backend.backend() == "tensorflow":
        train(method="source-only").export("served", overwrite=True)
    else:
        with replacing(Path("served")) as scratch:
            (scratch / "assets").mkdir(parents=True)
            (scratch / "saved_model.pb").write_text("after")
    assert [name for name, text in sorted(contents("served").items()) if text == b"before"] == mine


@once
def test_the_old_run_is_whole_until_the_new_one_is(train, settings):
    old, expected = train(tensorboard=True), train(out="expected", seed=1)
    Path("run/tensorboard/notes.txt").write_text("mine")
    before = contents("run")
    with pytest.raises(vda.InputError, match="not finite"):
        train(overwrite=True, learning_rate=1e12)
    assert contents("run") == before

    program = f"""
import os, signal, keras_vda as vda
class Kill(vda.Progress):
    def advance(self, activity, done, total, detail=""):
        if (activity, done) == ("mcc", 3):
            os.kill(os.getpid(), signal.SIGKILL)
vda.train(**{settings}, seed=1, overwrite=True, progress=Kill())
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert contents("run") == before and vda.load_run("run").metrics == old.metrics

    new = train(overwrite=True, seed=1)
    assert new.metrics["resumed_from_step"] > 6
    assert_same_weights(new.model, expected.model)
    names = {str(path.relative_to("run")) for path in Path("run").rglob("*")}
    assert names - {path.name for path in expected.path.iterdir()} == {
        "tensorboard",
        "tensorboard/notes.txt",
    }


@once
def test_a_stop_while_the_new_run_moves_in_leaves_one_whole_run(train, monkeypatch):
    old, new = train(out="old"), train(out="new", method="source-only")
    move, seen = Path.replace, set()
    for last in count():
        run = shutil.copytree(old.path, f"run{last}")
        shutil.copytree(new.path, Path(run, ".replacement"))
        moves = iter(range(last))

        def replace(path, place, moves=moves):
            if next(moves, None) is None:
                raise KeyboardInterrupt
            return move(path, place)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace)
            try:
                type(old.directory)(Path(run)).adopt_replacement()
                break
            except KeyboardInterrupt:
                pass
        which = "old" if vda.load_run(run).config == old.config else "new"
        assert sorted(contents(run).values()) == sorted(contents(which).values())
        seen.add(which)
    assert seen == {"old", "new"}


@once
def test_the_old_search_is_whole_until_the_new_one_is(train):
    train(vda.tune, trials=2)
    Path("run/best/served.onnx").write_text("mine")
    before = contents("run")
    with pytest.raises(KeyboardInterrupt):
        train(vda.tune, trials=1, seed=1, overwrite=True, progress=StopAt("mcc", 3))
    assert contents("run") == before
    search = train(vda.tune, trials=1, seed=1, overwrite=True)
    assert search.run.path == Path("run/best") and vda.load_run("run").config["seed"] == 1
    assert Path("run/best/served.onnx").read_text() == "mine"
    assert not Path("run/candidates/2.json").exists() and not Path("run/.replacement").exists()
    assert len(train(vda.tune, trials=2, seed=1).trials) == 3


@once
@pytest.mark.parametrize("change", ["weights", "normalisation"])
def test_a_run_is_not_finished_with_another_backbone(train, change):
    run, backbone = train(), keras.saving.load_model("backbone.keras")
    backbone.save("backbone.keras")
    assert train().metrics == run.metrics
    if change == "weights":
        backbone.set_weights([2 * weight for weight in backbone.get_weights()])
    else:
        backbone.layers[0].scale = 1 / 255
    backbone.save("backbone.keras")
    before = contents("run")
    with pytest.raises(vda.InputError, match=r"backbone\.keras has changed"):
        train()
    assert contents("run") == before


@once
def test_a_run_is_not_finished_with_predictions_for_missing_files(train, tmp_path, monkeypatch):
    run = train()
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir("field")
        assert train(target=".", backbone="../backbone.keras", out="../run").metrics == run.metrics
    Path("field/red/5.png").rename("field/red/last.png")
    with pytest.raises(vda.InputError, match=r"renamed.*red/5\.png"):
        train()
    rows = read_csv(train(overwrite=True).directory.predictions)
    assert all(Path(row["path"]).exists() for row in rows)
