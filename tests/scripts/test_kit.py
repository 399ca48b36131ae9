"""The GPU checks go on after a failure, and the kit carries them to a machine without a network."""

import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import pytest
from click.testing import CliRunner

from keras_vda_launcher.probe import Answer

pytestmark = pytest.mark.once

SCRIPTS = Path(__file__).parents[2] / "scripts"
CHECKS = """
import os, time
def device(findings): os._exit(139)
def parity(findings): findings.expect("error", 0.5, False)
def optimizer(findings): raise MemoryError("no room")
def recomputation(findings): time.sleep(60)
def methods(findings): findings.expect("moves by", 0.1, True)
"""


def wheel(folder, name, *requires):
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 2.0"]
    info = {
        "METADATA": "\n".join(lines + [f"Requires-Dist: {each}" for each in requires]),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-2.0-py3-none-any.whl", "w") as file:
        file.writestr(f"{name}.py", "")
        for part, text in info.items():
            file.writestr(f"{name}-2.0.dist-info/{part}", text)


def test_every_check_runs_whatever_fails(script, tmp_path, monkeypatch):
    check_gpu = script("check_gpu")
    shutil.copytree(SCRIPTS / "checks", tmp_path / "checks")
    (tmp_path / "checks" / "numerics.py").write_text(CHECKS)
    (tmp_path / "checks" / "small_runs.py").write_text("import what_is_missing")
    monkeypatch.setattr(check_gpu, "SCRIPTS", tmp_path)
    monkeypatch.setattr(check_gpu, "diagnose", list)
    monkeypatch.setattr(check_gpu, "ask", lambda backend: Answer([]))
    flags = [f"--out={tmp_path / 'out.json'}", "--backend=jax", "--timeout=3"]
    done = CliRunner().invoke(check_gpu.main, flags)
    assert done.exit_code == 1 and "Nothing ran on a GPU" in done.output
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["finished"] and not report["passed"]
    statuses = [each["status"] for each in report["checks"]]
    assert statuses == ["failed"] * 4 + ["passed"] + ["failed"] * 2 + ["skipped"] * 3
    reasons = ("status 139", "error: 0.5", "no room", "more than 3 s", "None", "what_is_missing")
    for reason, each in zip(reasons, report["checks"], strict=False):
        assert reason in str(each["reason"])


def test_wheels_suit_the_other_machine(script, tmp_path):
    only_there = "Only_There; python_version == '3.99'"
    wheel(tmp_path, "keras_hub", "tensorflow-text", only_there, "old>=2", "colorama; os_name=='nt'")
    for name in ("old", "new", "unlisted"):
        wheel(tmp_path, name)
    wheels = script("pack_kit").Wheels(tmp_path, "3.99", "x86_64")
    assert sorted(map(str, wheels.needs())) == ["old>=2", "only-there"]
    wheels.leave_out(["old==1.9\n", "New==1.0\n", "keras-hub==2.0\n", "# a comment\n"])
    assert set(wheels.files()) == {"keras-hub", "old", "unlisted"}


def test_a_kit_adds_what_is_missing_and_names_a_damaged_part(script, tmp_path):
    import pip

    content, kit, out = tmp_path / "content", tmp_path / "kit", tmp_path / "out.json"
    wheel(content / "wheels", "keras_hub", "tensorflow-text")
    wheel(content / "wheels", "absent_here")
    wheel(content / "wheels", "pytest")
    with zipfile.ZipFile(content / "wheels" / "pip-0-py3-none-any.whl", "w") as file:
        file.write(Path(pip.__file__).with_name("__main__.py"), "pip/__main__.py")
    (content / "scripts").mkdir()
    (content / "scripts" / "check_gpu.py").write_text("import absent_here; raise SystemExit(7)")
    archive = Path(shutil.make_archive(content, "zip", content))
    manifest = {"python": "{}.{}".format(*sys.version_info), "arch": platform.machine()}
    manifest["requirements"] = ["absent-here", "pytest"]
    manifest["parts"] = script("pack_kit").split(archive, kit, 1000)
    (kit / "kit.json").write_text(json.dumps(manifest))
    command = [sys.executable, shutil.copy(SCRIPTS / "run_kit.py", kit), f"--out={out}"]

    whole = (part := kit / "kit.zip.002").read_bytes()
    assert len(whole) == 1000
    part.write_bytes(whole[:-1])
    assert subprocess.run(command).returncode == 2
    assert "parts again: kit.zip.002." in json.loads(out.read_text())["error"]
    part.write_bytes(whole)
    assert subprocess.run(command).returncode == 7
    assert {each.stem for each in kit.glob("*/site/*.py")} == {"absent_here", "keras_hub"}


@pytest.mark.slow
def test_the_checks_pass_here(tmp_path):
    flags = [f"--backend={keras.backend.backend()}", f"--out={tmp_path / 'out.json'}"]
    on_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, SCRIPTS / "check_gpu.py", *flags], env=on_cpu, check=True)
    checks = json.loads((tmp_path / "out.json").read_text())["checks"]
    assert sum(each["status"] == "passed" for each in checks) >= 6
