"""No command destroys a user's file or a finished run, however it ends."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import keras
import pytest
from click.testing import CliRunner

import keras_vda as vda
from keras_vda.cli import evaluate, predict
from keras_vda.files import replacing
from keras_vda.studies.table import make_table
from keras_vda_launcher import main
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
    usual = None, None
    commands = {
        "p.csv": lambda images, out: predict.main(
            run, (images,), Path(out), 2, 0, *usual, None, False
        ),
        "e.json": lambda images, out: evaluate.main(run, (images,), Path(out), *usual, False),
    }
    for out, command in [*commands.items()] * 2:
        command("field", out)
    before = contents()
    mine = ["labels.csv", "notes.csv", "link.csv", "field/red/0.png", run / "model.keras"]
    for command in commands.values():
        for out in [*mine, other / "predictions.csv"]:
            for images in ("field", "labels.csv"):
                with pytest.raises(vda.InputError, match="Choose another name"):
                    command(images, out)
    with pytest.raises(vda.InputError, match="an input"):
        commands["p.csv"]("p.csv", "p.csv")
    with pytest.raises(vda.InputError, match="an input"):
        predict.main(run, ("field",), Path("field/red/0.png"), 1, 0, *usual, None, True)
    with pytest.raises(vda.InputError, match="own files"):
        vda.load_run(run).export(other / "model.keras", overwrite=True)
    assert contents() == before


TRAINING = "--source field --target field --backbone backbone.keras --image-size 16 --steps 4"
WRITERS = {
    f"train {TRAINING} --out new": ["new/predictions.csv", "new/report.html", "new/classes.txt"],
    "predict run field --out p.csv": ["p.csv"],
    "evaluate run field --out e.json": ["e.json"],
    "label run --count 3 --out labels": ["labels/labels.csv", "labels/label.html"],
    "export run --out m.keras": ["m.keras", "m.classes.txt"],
    f"search {TRAINING} --trials 1 --out s": [
        *("s/trials.csv", "s/best.json", "s/report.html", "s/best/predictions.csv")
    ],
    f"table {TRAINING} --method mcc --seeds 1 --out t": [
        *("t/table.md", "t/table.tex", "t/table.csv", "t/runs.csv")
    ],
    f"figures class-accuracy {TRAINING} --out f": ["f/class-accuracy.png"],
}


@once
@pytest.mark.parametrize("command", WRITERS, ids=lambda each: each.split()[0])
def test_an_edit_outlives_the_repetition_of_its_command(command, train):
    def run(*more):
        return CliRunner().invoke(main, [*command.split(), *more])

    train()
    assert run().exit_code == 0
    for file in map(Path, WRITERS[command]):
        written = file.read_bytes()
        file.write_bytes(edited := written + b"field/red/0.png,my note\n")
        assert run().exit_code in (0, 2) and file.read_bytes() == edited, file
        file.write_bytes(written)
    assert run(*["--overwrite"] * command.startswith("export")).exit_code == 0


@once
def test_no_input_is_overwritten(train):
    train()
    train(vda.tune, trials=1, out="search")
    before = contents()
    for how, out, inside in ((vda.train, "run", "run"), (vda.tune, "search", "search/best")):
        for name in ("target_labels", "target_val", "source"):
            with pytest.raises(vda.InputError, match="an input"):
                train(how, out=out, overwrite=True, **{name: f"{inside}/predictions.csv"})
    assert contents() == before


@pytest.mark.parametrize("name", ["m.keras", "m", "m.onnx", "m.tflite"])
def test_a_stopped_export_leaves_no_model_beside_anothers_classes(name, train, monkeypatch):
    if name != "m.keras" and keras.backend.backend() != "tensorflow":
        pytest.skip("only TensorFlow writes this format")
    old, new = (train(method="source-only", out=str(seed), seed=seed) for seed in range(2))
    new.class_names, move = ["a", "b", "c"], os.replace
    old.export(f"old/{name}")
    for last in count():
        folder, moves = Path(shutil.copytree("old", f"try{last}")), iter(range(last + 1))

        def replace(path, place, moves=moves, last=last):
            if next(moves, None) == last:
                raise KeyboardInterrupt
            move(path, place)

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(os, "replace", replace)
            new.export(folder / name, overwrite=True)
            break
        model, classes = (
            folder / name / ("saved_model.pb" * (name == "m")),
            folder / "m.classes.txt",
        )
        if model.exists() and classes.exists():
            is_old = model.read_bytes() == Path("old", *model.parts[1:]).read_bytes()
            assert is_old == ("red" in classes.read_text())
        assert not list(folder.glob(".*"))
    assert (
        last >= 2 and new.export(Path("try1", name), overwrite=True).classes.read_text()[0] == "a"
    )


@once
def test_what_a_killed_export_left_is_removed(train):
    with replacing(Path("m.keras")) as scratch:
        scratch.touch()
    scratch.parent.mkdir()
    train().export("m.keras", overwrite=True)
    assert not scratch.parent.exists()


@once
def test_labels_name_images_as_predictions_do_and_outlive_the_cache(train, tmp_path, monkeypatch):
    shutil.make_archive("zipped", "zip", "field")
    for target in ("field", "zipped.zip"):
        run = train(target=target, out=tmp_path / f"{target}-run")
        file = run.label(4, out=tmp_path / f"{target}-labels") / "labels.csv"
        names = [row["path"] for row in read_csv(file)]
        assert set(names) < set(run.predictions["path"]) and len(names) == 4
        file.write_text("path,label\n" + "".join(f"{n},{Path(n).parent.name}\n" for n in names))
        shutil.rmtree("cache")
        with monkeypatch.context() as elsewhere:
            elsewhere.chdir(run.path)
            assert run.evaluate(file)["images"] == 4
            second = vda.train(**run.config | {"target_labels": file}, out=f"../{target}-second")
            assert len(read_csv(second.label(2, out=file.parent) / "labels.csv")) == 6


@once
def test_a_closed_set_keeps_its_foreign_labels_for_the_next_round(train):
    Path("labels").mkdir()
    Path("labels/labels.csv").write_text(
        "path,label\nfield/red/0.png,red\nfield/red/1.png,(unknown)"
    )
    run = train(method="auto", closed_set=True, target_labels="labels/labels.csv")
    labels = [row["label"] for row in read_csv(run.label(16, out="labels") / "labels.csv")]
    assert labels == ["red", "(unknown)"] + [""] * 16 and len(run.class_names) == 3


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
    names = [row["trial"] for row in train(vda.tune, trials=2, seed=1).trials]
    assert names == ["source-only", "1", "2", "auto"]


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
    with pytest.raises(vda.InputError, match=r"the backbone's \w+ changed"):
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
