"""The manual's examples run, and its commands and links are real."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import keras_vda as vda
from keras_vda.files import write_csv
from keras_vda.methods import METHODS
from keras_vda.runs.planning import make_plan
from keras_vda.search.recipe_hypermodel import space_of
from keras_vda.studies.figures import FIGURES
from keras_vda.studies.variants import SETS
from keras_vda_launcher import commands
from keras_vda_launcher.configs import read_settings, read_space
from keras_vda_launcher.settings import Settings
from tests.samples import (
    COLORS,
    assert_same_weights,
    blob_pairs,
    blobs,
    exit_status,
    mlp,
    on_tensorflow,
    read_csv,
    write_domain,
)

once = pytest.mark.once

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "tuning/README.md")]
PAGES += sorted(ROOT.glob("docs/*.md"))
# These pages' examples have tests of their own. Any other's classify a table.
TESTED_APART = ("api.md", "search.md", "images.md", "methods.md", "hardware.md")
TESTED_APART += ("labelling.md", "shipping.md")
PROGRAM = re.compile(r"keras-vda\b|python3? (?:scripts|tuning)/(train|search)\.py")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, languages):
    return re.findall(rf"```(?:{languages})\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def examples(page):
    return blocks(ROOT / "docs" / page, "python|py")


def command_lines(page):
    """The arguments of each of our commands in the page's shell blocks."""
    lines = "".join(blocks(page, "sh|bash|shell")).replace("\\\n", " ").splitlines()
    calls = filter(None, (PROGRAM.search(line.partition("#")[0]) for line in lines))
    return [shlex.split(f"{call[1] or ''} {call.string[call.end() :]}") for call in calls]


def run(*code):
    names = {"__name__": __name__}
    exec("\n".join(code), names)
    return names


@pytest.fixture
def reader(studio, tmp_path, monkeypatch, no_report):
    """The folders that the guides speak of, and a tiny backbone in place of the default."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(studio["source"], "studio")
    shutil.copytree(studio["target"], "field")
    small = {
        key: value for key, value in studio.items() if key not in ("source", "target", "method")
    }
    train, distill = vda.train, vda.Run.distill
    student = {key: small[key] for key in ("backbone", "image_size", "steps")}
    monkeypatch.setattr(vda, "train", lambda *sides, **given: train(*sides, **given | small))
    monkeypatch.setattr(vda.Run, "distill", lambda run, **given: distill(run, **given | student))
    yield
    METHODS.pop("coral", None)


@pytest.fixture
def started(monkeypatch):
    """What the command line would have started."""
    calls = []
    monkeypatch.setattr(commands, "start", lambda *_, **arguments: calls.append(arguments))
    monkeypatch.setattr(commands, "diagnose", lambda: calls.append({}) or ())
    return calls


@once
def test_the_examples_of_fit_and_of_the_tuner(reader):
    names = run(*examples("api.md"), *examples("search.md"))
    assert names["probabilities"].shape == (200, 3)
    assert names["stop"].best == max(names["model"].history.history["class_ami"])
    assert isinstance(names["best"], vda.MCC)


@once
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in TESTED_APART and blocks(page, "python|py")],
    ids=name_of,
)
def test_the_examples_on_a_table(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (source, labels), (target, truth) = blobs(90), blobs(90, seed=1, shift=0.3)
    names = np.array(["new", "worn", "broken"])
    pd.DataFrame(source).assign(label=names[labels]).to_csv("source.csv", index=False)
    pd.DataFrame(target).to_csv("target.csv", index=False)
    found = run(examples("api.md")[0], *blocks(page, "python|py"))
    assert np.mean(found["labels"] == names[truth]) > 0.75


def test_the_example_of_several_devices(monkeypatch):
    by_backend = dict(zip(("jax", "tensorflow", "torch"), examples("hardware.md"), strict=True))
    alone = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0", "WORLD_SIZE": "1", "RANK": "0"}
    for name, value in (alone | {"LOCAL_RANK": "0", "GLOO_SOCKET_IFNAME": "lo"}).items():
        monkeypatch.setenv(name, value)
    try:
        names = run(examples("api.md")[0], by_backend[keras.backend.backend()])
    finally:
        keras.distribution.set_distribution(None)
    if "torch" in names:
        names["torch"].distributed.destroy_process_group()
    losses = names["model"].history.history["loss"]
    assert losses[-1] < losses[0]


@once
def test_the_guide_to_your_own_images(reader):
    pages = "images.md", "labelling.md"
    names = run(*(code for page in pages for code in examples(page)))
    assert keras.saving.load_model("classifier.keras").output_shape == (None, 3)
    assert [row["path"] for row in read_csv(names["folder"] / "labels.csv")] == names["paths"]
    assert [len(each) for each in names["nearest"]] == [2] * 5


@once
def test_the_inspection_line(studio, tmp_path, monkeypatch, capsys, no_report):
    monkeypatch.chdir(tmp_path)
    colors = {"intact": COLORS["green"], "defect": COLORS["red"]}
    write_domain(Path("studio"), count=20, colors=colors)
    for seed, name in enumerate(["line", "week1", "week2", "new_site"], 1):
        for label, count in {"intact": 180, "defect": 20}.items():
            haze = 40 if name == "new_site" else 10
            write_domain(Path(name), seed, haze, count, {f"day-{count}": colors[label]})

    def truth(row):
        return "defect" if Path(row["path"]).parent.name == "day-20" else "intact"

    small = "--backbone", studio["backbone"], "--image-size", 16
    for arguments in command_lines(ROOT / "docs" / "inspection.md"):
        assert exit_status(*arguments, *small * (arguments[0] == "train")) == 0
        if arguments[0] == "label":
            rows = [(row["path"], truth(row)) for row in read_csv(Path("sample/labels.csv"))]
            write_csv(Path("sample/labels.csv"), [("path", "label"), *rows])
    assert "use --threshold defect=0." in capsys.readouterr().out
    assert all(row["label"] == truth(row) for row in read_csv(Path("week1.csv")))
    summary = json.loads(Path("week2.json").read_bytes())
    assert (summary["action"], summary["class_shares"]["defect"]) == ("nothing", 0.1)
    assert vda.load_run("runs/new_site").config["method"] == "adapt"


@on_tensorflow
def test_the_notebook(reader):
    cells = json.loads((ROOT / "examples" / "folders_to_export.ipynb").read_bytes())["cells"]
    names = run(*("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"))
    assert len(names["second"].given_labels) == 30
    assert names["answer"] == names["student"].predict(names["target"] / "150.png")[0].label


@on_tensorflow
def test_exports_run_without_keras(reader):
    trained = vda.train("studio", "field", method="source-only", out="run")
    Image.open("field/red/0.png").save("photo.jpg")
    common, *by_runtime = examples("shipping.md")
    blocked = "import sys; sys.modules.update(keras=None, tensorflow=None, keras_vda=None)"
    for name, own in zip(("small.onnx", "small.tflite"), by_runtime, strict=True):
        trained.export(name)
        code = "\n".join([blocked, common, own])
        assert subprocess.check_output([sys.executable, "-c", code], text=True) == "red\n"


def test_the_guide_adds_a_working_method(reader):
    method, registration = examples("methods.md")
    assert (method + registration).count("\n") <= 40
    assert not re.search("tensorflow|jax|torch", method)
    names = run(method, registration)
    assert names["run"].config["weight"] == 30 and names["run"].metrics["target_accuracy"] > 90
    assert float(read_csv(names["run"].directory.history)[-1]["mcc_loss"]) > 0

    gaps = []
    for weight in (0.01, 1000.0):
        keras.utils.set_random_seed(0)
        model = names["CORAL"](mlp(), weight=weight)
        model.compile(keras.optimizers.Adam(0.01))
        history = model.fit(blob_pairs(), epochs=20, verbose=0).history
        gaps.append(history["coral_loss"][-1] / weight)
    assert gaps[1] < gaps[0] / 2
    model.save("coral.keras")
    assert_same_weights(model, keras.saving.load_model("coral.keras"))


@once
@pytest.mark.parametrize("page", [page for page in PAGES if command_lines(page)], ids=name_of)
def test_the_commands_parse(page, started, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "tuning", "tuning")
    for file in map(Path, ("runs/field/config.json", "runs/search/best.json")):
        file.parent.mkdir(parents=True)
        file.write_text('{"task": "A-W"}')
    for name in ("small", "line"):
        Path("runs", name).mkdir()
    for arguments in command_lines(page):
        commands.main(arguments, standalone_mode=False)
        settings = started.pop().get("settings")
        if arguments[0] == "train" and (settings.options or settings.stages):
            make_plan(settings)  # only the plan knows the names that `--set` may give


@once
def test_every_table_and_figure_has_a_command_that_parses(started):
    page = (ROOT / "docs" / "papers.md").read_text("utf-8")
    for line in re.findall(r"\| `((?:table|figures) .*?)`", page):
        commands.main(shlex.split(line), standalone_mode=False)
    assert {name for each in started for name in each.get("sets", ())} == set(SETS)
    assert {name for each in started for name in each.get("names", ())} == set(FIGURES)


@once
@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@once
def test_the_readme_names_every_page_and_extra():
    readme = (ROOT / "README.md").read_text("utf-8")
    pages = [name_of(page) for page in PAGES if page != ROOT / "README.md"]
    assert [name for name in pages if f"]({name})" not in readme] == []
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert [name for name in project["optional-dependencies"] if f"`{name}`" not in readme] == []


@once
def test_the_example_config_holds_the_defaults():
    example = make_plan(read_settings(Settings, ROOT / "tuning" / "fixbi.yaml"))
    assert example == make_plan(Settings(method="fixbi"))


@once
@pytest.mark.parametrize(
    ("file", "method", "searched"),
    [
        ("mcc-grid", "mcc", "temperature weight"),
        ("wide", "mcc", "temperature weight learning_rate"),
        (
            "free-ratios",
            "fixbi",
            "source_ratio target_ratio warmup_share initial_temperature learning_rate",
        ),
    ],
)
def test_the_example_spaces(file, method, searched):
    plan = make_plan(Settings(method=method))
    assert set(space_of(plan, read_space(ROOT / "tuning" / f"{file}.yaml"))) == set(
        searched.split()
    )
