"""The commands, in processes of their own."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import keras
import pytest

from tests.samples import read_csv

SCRIPT = Path(__file__).parents[2] / "scripts" / "train.py"
once = pytest.mark.once


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def keras_vda(*arguments, blocked=()):
    program = f"import sys; sys.modules.update(dict.fromkeys({blocked!r}))\n"
    return python("-c", program + "import keras_vda_launcher as k; k.main()", *arguments)


def flags(settings):
    return [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]


@once
@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["--help"], 0, "predict"),
        (["train", "--help"], 0, "--method"),
        (["train", "--metod", "mcc"], 2, "--method"),
        (["train"], 2, "--source"),
        (["train", "--task=A-W", "--backend=jax"], 2, "pip install jax"),
    ],
)
def test_help_and_slips_are_answered_without_keras(arguments, status, text):
    result = keras_vda(*arguments, blocked=("keras", "keras_vda", "jax"))
    assert result.returncode == status
    assert text in result.stdout + result.stderr and "Traceback" not in result.stderr


@once
def test_a_signal_that_becomes_another_error_is_still_a_stop():
    program = """
import signal, sys, types, keras_vda_launcher
def draw(**_):
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        raise ValueError("Invalid bounding box") from None
sys.modules["keras_vda.cli.train"] = types.SimpleNamespace(main=draw)
keras_vda_launcher.main()
"""
    result = python("-c", program, "train", "--task=A-W")
    assert result.returncode == 128 + signal.SIGTERM
    assert "Repeat the command" in result.stderr and "Traceback" not in result.stderr


@once
def test_a_signal_after_the_work_is_done_leaves_no_traceback():
    program = """
import atexit, signal, sys, types, keras_vda_launcher
sys.modules["keras_vda.cli.train"] = types.SimpleNamespace(main=lambda **_: print("done"))
atexit.register(lambda: sys.stdout.flush() or signal.raise_signal(signal.SIGTERM))
keras_vda_launcher.main()
"""
    result = python("-c", program, "train", "--task=A-W")
    assert "done" in result.stdout and "Traceback" not in result.stderr


def test_train_takes_the_backend_from_its_flag_and_needs_no_other(studio, tmp_path, monkeypatch):
    backend = keras.backend.backend()
    others = tuple({"tensorflow", "jax", "torch"} - {backend})
    monkeypatch.setenv("KERAS_BACKEND", others[0])
    out = tmp_path / "run"
    for name in others:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = keras_vda("train", *flags(studio), "--backend", backend, "--out", out)
    assert result.returncode == 0, result.stderr
    first, *_, last = result.stdout.splitlines()
    metrics = json.loads((out / "metrics.json").read_text())
    assert "fast recipe" in first and first.endswith(backend)
    assert f"mcc {metrics['target_accuracy']:.1f} % (source-only" in last
    assert (out / "classes.txt").read_text() == "blue\ngreen\nred\n"

    monkeypatch.setenv("KERAS_BACKEND", backend)
    load = "import sys; sys.modules['keras_vda'] = None; import keras\n"
    load += "print(keras.saving.load_model(sys.argv[1]).output_shape)"
    assert python("-c", load, out / "model.keras").stdout.strip() == "(None, 3)"


@once
@pytest.mark.slow
def test_a_run_from_sigterm_to_shipping(studio, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")  # the quickest to start
    out = tmp_path / "run"
    command = [SCRIPT, *flags(studio | {"steps": 200}), "--out", out]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *command], **pipes) as process:
        assert any("mcc:" in line for line in process.stdout)
        process.send_signal(signal.SIGTERM)
        assert "Repeat the command" in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM
    step = int(re.search(r"Resuming mcc at step (\d+)", python(*command).stdout)[1])
    assert json.loads((out / "metrics.json").read_text())["resumed_from_step"] == 200 + step

    refusal = keras_vda("train", "--config", out / "config.json", "--seed=1", "--out", out)
    assert refusal.returncode == 2 and "Traceback" not in refusal.stderr
    assert re.findall(r"^  (.*)", refusal.stderr, re.MULTILINE) == ["seed: 0 there, 1 now"]

    keras_vda("predict", out, studio["target"], "--top-k=2", "--out", tmp_path / "p.csv")
    rows = read_csv(tmp_path / "p.csv")
    assert list(rows[0]) == ["path", "label", "confidence", "label_2", "confidence_2"]
    assert [r["label"] for r in rows] == [r["label"] for r in read_csv(out / "predictions.csv")]
    assert "Accuracy: 100.0 % of 18" in keras_vda("evaluate", out, studio["target"]).stdout
    assert "agrees" in keras_vda("export", out, "--out", tmp_path / "m.keras").stdout


@pytest.mark.slow
def test_the_demo_gains_twenty_points():
    printed = keras_vda("demo").stdout
    accuracy = {name: float(value) for name, value in re.findall(r"(\S+) +([\d.]+) %", printed)}
    assert min(accuracy["MCC"], accuracy["FixBi"]) >= accuracy["source-only"] + 20
