"""The machine's NVIDIA GPUs, as its driver tells them without any backend."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

PATIENCE_S = 30
PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA, DISPLAY_CLASS = "0x10de", "0x03"


def query(field: str) -> list[str]:
    """One of `nvidia-smi`'s fields for each GPU; none without a working driver."""
    if program := shutil.which("nvidia-smi"):
        command = [program, f"--query-gpu={field}", "--format=csv,noheader,nounits"]
        with suppress(OSError, subprocess.SubprocessError):
            answer = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=PATIENCE_S)
            return answer.decode(errors="replace").strip().splitlines()
    return []


def are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def has_gpu_driver() -> bool:
    return not are_hidden() and bool(query("name"))


def has_card() -> bool:
    """Linux lists a card even if it has no driver."""
    with suppress(OSError):
        return any(
            (device / "vendor").read_text().startswith(NVIDIA)
            and (device / "class").read_text().startswith(DISPLAY_CLASS)
            for device in PCI_DEVICES.iterdir()
        )
    return False
