import json

import click
import pytest

from keras_vda import InputError
from keras_vda.runs.plan import make_plan, with_steps
from keras_vda_launcher.settings import merged, read_config

pytestmark = pytest.mark.once


def plan(method, recipe, **given):
    return make_plan({"method": method, "recipe": recipe, **given}, shorter_domain=795)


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
    flags = {"method": "pada", "recipe": "paper", "backbone": "resnet50-tv", "steps": 10_000}
    chosen = make_plan(merged({}, flags, ("weight=0.4", "ramp_share=1")), 1, ("visda2017",))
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
def test_stored_settings_give_the_same_plan(method, recipe, tmp_path):
    first = plan(method, recipe, steps=9, seed=3)
    (tmp_path / "config.json").write_text(json.dumps(first.settings()))
    assert make_plan(merged(read_config(tmp_path), {}, ()), shorter_domain=1) == first


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"temprature": 2}, "Did you mean 'temperature'"),
        ({"temperature": -1}, "above 0"),
        ({"baseline": "dann"}, "--baseline is for fixbi"),
        ({"preset": "paper"}, "tllib, official"),
        ({"steps": 1.5}, "whole number"),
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
    assert read_config(tmp_path / name) == {
        "method": "mcc",
        "learning_rate": 1e-3,
        "joint_pass": False,
    }


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.json", "{"), ("a.json", "[]"), ("a.json", '{"a": 1, "a": 2}'), ("a.yaml", "a: 1\nA: 2")],
)
def test_bad_files_are_named(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(click.ClickException, match=name):
        read_config(tmp_path / name)


def test_another_method_does_not_inherit_autos_long_last_stage():
    stored = plan("auto", "fast").settings() | {"format_version": 1}
    assert make_plan(merged(stored, {"method": "mcc"}, ()), 1) == plan("mcc", "fast")


@pytest.mark.parametrize("method", ["mcc", "fixbi"])
def test_auto_keeps_its_long_last_stage_after_another_method(method):
    stored = plan(method, "fast").settings() | {"format_version": 1}
    assert make_plan(merged(stored, {"method": "auto"}, ()), 1) == plan("auto", "fast")


def test_a_flag_reaches_the_same_stages_with_a_stored_run_as_without():
    stored = plan("mcc", "finetune").settings()
    flags = {"temperature": 3, "learning_rate": 0.5, "steps": 7}
    assert make_plan(merged(stored, flags, ()), 1) == plan("mcc", "finetune", **flags)


def test_flags_override_a_stored_run():
    stored = {"format_version": 1, "task": "A-W", **plan("fixbi", "fast").settings()}
    shorter = merged(stored, {"steps": 5, "source": ("a",), "target": ("b",)}, ("mcc.weight=2",))
    assert "task" not in shorter and shorter["source"] == ["a"]
    assert (shorter["steps"], "steps" in shorter["stages"]["mcc"]) == (5, False)
    assert shorter["stages"]["mcc"]["weight"] == 2
    other = merged(stored, {"method": "dann"}, ())
    assert (other["task"], other["steps"]) == ("A-W", 1000)
    assert not {"baseline", "preset", "source_ratio", "learning_rate"} & other.keys()
