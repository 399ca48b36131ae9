import json
from typing import Annotated

import click
import numpy as np
import pytest

from keras_vda import InputError
from keras_vda.runs.planning import make_plan
from keras_vda.training.plan import with_steps
from keras_vda_launcher.configs import read_settings
from keras_vda_launcher.fields import About
from keras_vda_launcher.options import flags
from keras_vda_launcher.settings import Settings, StageSettings

pytestmark = pytest.mark.once


def plan(method, recipe, **given):
    return make_plan(Settings(method=method, recipe=recipe, **given)).sized(795)


@pytest.fixture
def read(tmp_path):
    def read(stored, *assignments, **given):
        (tmp_path / "config.json").write_text(json.dumps(stored))
        return read_settings(Settings, tmp_path, assignments, **given)

    return read


def test_the_paper_recipe_holds_the_papers_numbers():
    def numbers(chosen):
        stage = chosen.stages[-1]
        return chosen.bottleneck, stage.batch_size, stage.steps, stage.learning_rate

    assert numbers(plan("mcc", "paper")) == (1024, 36, 10_000, 0.005)
    official = plan("mcc", "paper", preset="official")
    assert numbers(official) == (256, 28, 50_004, 0.003)
    assert (official.head_style, official.stages[-1].options["joint_pass"]) == ("official", False)
    fixbi = plan("fixbi", "paper")
    assert numbers(fixbi) == (256, 32, 4800, 0.001)
    assert [stage.name for stage in fixbi.stages] == ["source-only", "mstn", "fixbi"]


def test_the_manuals_flags_give_tllibs_pada_on_visda():
    given = {"method": "pada", "recipe": "paper", "backbone": "resnet50-tv", "steps": 10_000}
    chosen = make_plan(
        read_settings(Settings, None, ("weight=0.4", "ramp_share=1"), **given), ("visda2017",)
    )
    last = chosen.stages[-1]
    assert (chosen.backbone, last.batch_size, last.learning_rate) == ("resnet50-tv", 36, 0.002)
    assert with_steps(last.options, last.steps).items() >= {("weight", 0.4), ("ramp_steps", 10_000)}


def test_which_stages_a_setting_reaches():
    def rates(*arguments, **given):
        stages = plan(*arguments, learning_rate=0.5, steps=7, **given).stages
        assert {stage.steps for stage in stages} == {7}
        return [stage.learning_rate for stage in stages]

    assert rates("mcc", "fast") == [0.5, 0.5]
    assert rates("mcc", "finetune") == [0.01, 0.5, 0.01, 0.5]
    assert rates("fixbi", "fast", stages={"mcc": {"learning_rate": 0.2}}) == [0.01, 0.2, 0.5]


@pytest.mark.parametrize("recipe", ["fast", "finetune", "paper"])
@pytest.mark.parametrize("method", ["source-only", "mstn", "fixbi", "auto"])
def test_stored_settings_give_the_same_plan(method, recipe, read):
    first = plan(method, recipe, steps=9, seed=3)
    assert make_plan(read(first.config())) == first


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"temprature": 2}, "Did you mean 'temperature'"),
        ({"temperature": -1}, "above 0"),
        ({"baseline": "dann"}, "--baseline is for fixbi"),
        ({"preset": "paper"}, "tllib, official"),
        ({"steps": 1.5}, "whole number"),
        ({"learning_rate": float("nan")}, "learning_rate should be a finite number; got nan"),
        ({"batch_size": 1}, "batch_size should be greater than or equal to 2; got 1"),
        ({"steps": True}, "steps should be a number"),
        ({"precision": "bfloat"}, "Did you mean 'bfloat16'"),
        ({"stages": {"mcc": {"steps": 0}}}, "steps should be greater"),
        ({"stages": {"mcc": {"name": "x"}}}, "Unknown mcc setting 'name'"),
        ({"stages": {"dann": {}}}, "Unknown stage"),
        ({"backbone_rate": 0.1}, "--recipe finetune"),
    ],
)
def test_bad_settings_are_named(given, message):
    with pytest.raises(InputError, match=message):
        plan("mcc", "fast", **given)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '\ufeff{"Method": "MCC",\r\n"learning-rate": 1e-3, "joint_pass": false}'),
        ("a.toml", '# mine\nmethod = "mcc"\nlearning_rate = 1e-3\njoint_pass = false\n'),
        ("a.YAML", "method: mcc\n\nLearning rate: 1e-3\njoint_pass: No\n"),
    ],
)
def test_hand_written_files(name, text, tmp_path):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert read_settings(Settings, tmp_path / name).as_json() == {
        "method": "mcc",
        "learning_rate": 1e-3,
        "joint_pass": False,
        "stages": {},
    }


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.json", "{"), ("a.json", "[]"), ("a.json", '{"a": 1, "a": 2}'), ("a.yaml", "a: 1\nA: 2")],
)
def test_bad_files_are_named(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=name):
        read_settings(Settings, tmp_path / name)


@pytest.mark.parametrize(("old", "new"), [("auto", "mcc"), ("mcc", "auto")])
def test_a_stored_run_with_another_method_gives_that_methods_plan(old, new, read):
    stored = plan(old, "fast", backbone="resnet18").config() | {"format_version": 1}
    assert make_plan(read(stored, method=new)) == plan(new, "fast", backbone="resnet18")


def test_a_flag_reaches_the_same_stages_with_a_stored_run_as_without(read):
    stored = plan("mcc", "finetune").config()
    given = {"temperature": 3, "learning_rate": 0.5, "steps": 7}
    assert make_plan(read(stored, **given)) == plan("mcc", "finetune", **given)


def test_flags_override_a_stored_run(read):
    stored = {"format_version": 1, "task": "A-W", **plan("fixbi", "fast").config()}
    shorter = read(stored, "mcc.weight=2", steps=5, source=("a",), target=("b",))
    assert (shorter.task, shorter.source, shorter.steps) == (None, ["a"], 5)
    assert "steps" not in shorter.stages["mcc"].given
    assert shorter.stages["mcc"].options["weight"] == 2
    other = read(stored, method="dann")
    assert (other.task, other.steps) == ("A-W", 1000)
    assert not {"baseline", "preset", "source_ratio", "learning_rate"} & other.given


def test_numbers_are_stored_as_they_were_given():
    config = plan("mcc", "fast", weight_decay=0, learning_rate=1.0, steps=np.int64(3)).config()
    found = [config[key] for key in ("weight_decay", "learning_rate", "steps")]
    assert json.dumps(found) == "[0, 1.0, 3]"


def test_a_new_setting_gets_a_flag_and_is_stored():
    class Newer(StageSettings, frozen=True):
        momentum: Annotated[float, About("How much.", "SHARE")] = 0.9

    assert Newer(momentum=0.5).stored(Newer)["momentum"] == 0.5
    command = click.command()(flags(Newer)(lambda **given: given))
    assert command.main(["--momentum=0.5"], standalone_mode=False)["momentum"] == 0.5
