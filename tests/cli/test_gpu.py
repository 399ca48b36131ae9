"""What is chosen and said on a machine with a GPU, whose driver and packages are stand-ins."""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import keras
import pytest
from click.testing import CliRunner

from keras_vda import hardware
from keras_vda.search import workers
from keras_vda_launcher import backends, commands, gpus, probe
from keras_vda_launcher.probe import Answer

once = pytest.mark.once
BACKEND = keras.backend.backend()
NVIDIA_SMI = """#!/bin/sh
case $1 in *=name) echo NVIDIA H100;; *=uuid) echo GPU-1;; *=index) echo 0;;
*.free) echo $FREE;; *.total) echo 80000;; *) echo 580.1;; esac
"""


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Puts a program on the path of a machine that has no other, no card and no settings."""
    for name in ("CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS", "KERAS_TORCH_DEVICE", "KERAS_BACKEND"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(gpus, "PCI_DEVICES", tmp_path / "pci")

    def add(name, text=NVIDIA_SMI):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)

    return add


@pytest.fixture
def machine(programs, monkeypatch):
    """Has a GPU and every backend; those named have CUDA."""

    def having(*with_cuda):
        programs("nvidia-smi")
        monkeypatch.setattr(backends, "installed_backends", lambda: list(backends.BACKENDS))
        monkeypatch.setattr(backends, "has_cuda", with_cuda.__contains__)

    return having


@once
@pytest.mark.parametrize(
    ("with_cuda", "working", "expected"),
    [
        ([], [], "tensorflow"),
        (["torch"], ["torch"], "torch"),
        (["torch"], [], "tensorflow"),  # a card too old for its kernels
        (["tensorflow", "jax"], ["tensorflow", "jax"], "jax"),
        (["tensorflow", "torch"], ["torch"], "torch"),
        (backends.BACKENDS, ["jax", "torch"], "jax"),
    ],
)
def test_the_default_backend_can_use_the_gpu(with_cuda, working, expected, machine, monkeypatch):
    machine(*with_cuda)
    monkeypatch.setattr(backends, "ask", lambda name: Answer(["H100"] * (name in working)))
    assert backends.best_backend() == expected
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert backends.best_backend() == "tensorflow"


@once
@pytest.mark.parametrize(
    ("packages", "expected"),
    [
        ([], False),
        (["nvidia-cudnn-cu13"], False),  # torch's
        (["nvidia-cudnn-cu12"], True),
        (["nvidia-cudnn-cu12", "tensorflow-cpu"], False),
    ],
)
def test_tensorflow_needs_more_than_a_compiler(packages, expected, programs, monkeypatch):
    programs("ptxas")
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr("ctypes.util.find_library", lambda name: None)
    monkeypatch.setattr(backends, "version", dict.fromkeys(packages, "1.0").get)
    assert backends.has_cuda("tensorflow") is expected


def test_an_unused_gpu_is_named_with_the_remedy(machine, monkeypatch):
    if hardware.device_name() != "the CPU":
        pytest.skip("this machine's GPU is used")
    monkeypatch.setattr("sys.platform", "linux")
    assert hardware.unused_gpu() is None and hardware.arithmetic() is None
    machine()
    remedy = {"tensorflow": "tensorflow[and-cuda]", "jax": "jax[cuda12]", "torch": "pytorch.org"}
    assert "NVIDIA H100" in hardware.unused_gpu() and remedy[BACKEND] in hardware.unused_gpu()
    other = "jax" if BACKEND == "torch" else "torch"
    machine(BACKEND, other)
    assert "driver" in hardware.unused_gpu() and f"--backend {other}" in hardware.unused_gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert hardware.unused_gpu() is None


@once
def test_a_card_without_a_working_driver_is_noticed(programs):
    programs("nvidia-smi", "#!/bin/sh\necho Failed to initialize NVML; exit 18")
    assert not gpus.has_gpu_driver() and backends.why_on_cpu("jax") is None
    (card := gpus.PCI_DEVICES / "0000:01:00.0").mkdir(parents=True)
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    assert "no working driver" in backends.why_on_cpu("jax")


@pytest.fixture
def forbid_tf32():
    if BACKEND == "jax":
        import jax

        yield lambda: jax.config.update("jax_default_matmul_precision", "highest")
        jax.config.update("jax_default_matmul_precision", None)
    elif BACKEND == "torch":
        from torch.backends import cudnn

        yield lambda: setattr(cudnn, "allow_tf32", False)
        cudnn.allow_tf32 = True
    else:
        import tensorflow as tf

        yield lambda: tf.config.experimental.enable_tensor_float_32_execution(False)
        tf.config.experimental.enable_tensor_float_32_execution(True)


@pytest.mark.parametrize(
    ("major", "rounding", "precision"), [(7, None, "float16"), (9, "tf32", "bfloat16")]
)
def test_a_gpus_name_and_arithmetic(major, rounding, precision, forbid_tf32, monkeypatch):
    gpu = SimpleNamespace(name="X", major=major, device_kind="X", compute_capability=f"{major}.0")
    details = {"device_name": "X", "compute_capability": (major, 0)}
    answers = {
        "jax": {"local_devices": lambda: [gpu]},
        "torch": {"cuda.get_device_properties": lambda _: gpu, "version.cuda": "13.0"},
        "tensorflow": {
            "config.get_visible_devices": lambda _: [gpu],
            "config.experimental.get_device_details": lambda _: details,
        },
    }
    for name, answer in answers[BACKEND].items():
        monkeypatch.setattr(f"{BACKEND}.{name}", answer)
    monkeypatch.setattr(hardware, "has_accelerator", lambda: True)
    assert (hardware.device_name(), hardware.fastest_precision()) == ("X", precision)
    assert hardware.arithmetic() == rounding and hardware.unused_gpu() is None
    forbid_tf32()
    assert hardware.arithmetic() is None


@once
def test_the_doctor_outlives_broken_backends(programs, tmp_path):
    programs("nvidia-smi")
    programs("keras.py", "raise SystemExit('the doctor must not need Keras')")
    programs("tensorflow.py", "import os; os._exit(132)")
    programs("jax.py", "raise ImportError('jaxlib is too old')")
    programs("torch.py", "import unittest.mock, sys; sys.modules['torch'] = unittest.mock.Mock()")
    variables = os.environ | {"PYTHONPATH": str(tmp_path), "KERAS_BACKEND": "jax"}
    command = [sys.executable, "-m", "keras_vda_launcher", "doctor"]
    printed = subprocess.check_output(command, env=variables, text=True)
    report = {line[:16].strip(): line[17:] for line in printed.splitlines()}
    assert report["keras"] == keras.__version__
    assert report["Cache"] == os.environ["KERAS_VDA_CACHE"]
    assert report["NVIDIA GPUs"] == "NVIDIA H100; driver 580.1"
    assert "status 132" in report["tensorflow"] and "jaxlib is too old" in report["jax"]
    assert "--backend torch" in report["Advice"]


@once
def test_the_doctor_says_what_to_install(machine, monkeypatch):
    machine()
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(backends, "ask", lambda name: Answer([]))
    assert "tensorflow[and-cuda]" in CliRunner().invoke(commands.main, ["doctor"]).output
    monkeypatch.setattr(backends, "installed_backends", list)
    assert "No backend works" in CliRunner().invoke(commands.main, ["doctor"]).output


@pytest.mark.slow
def test_a_real_backend_answers():
    assert probe.ask(BACKEND, os.environ | {"CUDA_VISIBLE_DEVICES": ""}).error is None


@pytest.mark.skipif(BACKEND != "jax", reason="JAX reserves memory, and tells if it has started")
def test_a_chief_in_python_asks_for_no_memory_before_jax_starts():
    program = (
        "import os, jax, keras_vda as vda; vda.tune; jax.config.update('jax_num_cpu_devices', 2)\n"
        f"print(*map(os.environ.get, {list(backends.MEMORY_ON_DEMAND)}))"
    )
    variables = {k: v for k, v in os.environ.items() if k not in backends.MEMORY_ON_DEMAND}
    printed = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)
    assert printed.split() == ["true", "false"]


@once
@pytest.mark.parametrize(("free", "warnings"), [(70_000, 0), (19_000, 1)])
def test_workers_are_not_left_without_memory_in_silence(free, warnings, machine, monkeypatch):
    machine()
    monkeypatch.setenv("FREE", str(free))
    workers._make_room(workers.gpu_ids(), progress := Mock())
    assert progress.warn.call_count == warnings
