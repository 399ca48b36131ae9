"""Checks that run a command at its real size."""

import json
import subprocess
import sys
from typing import Any

from checks.findings import Findings

MIN_FAST_ACCURACY = 93  # it is near 96 on a CPU, and other random draws move it by a point or two


def fast(findings: Findings) -> None:
    accuracy = _train(findings, "--recipe=fast", "--method=fixbi", "--task=A-W")["target_accuracy"]
    findings.expect("target_accuracy", accuracy, accuracy >= MIN_FAST_ACCURACY)


def paper(findings: Findings) -> None:
    """The command itself fails on a loss that is not finite, or for lack of memory."""
    _train(findings, "--recipe=paper", "--method=mcc", "--task=A-W", *findings.flags)


def benchmark(findings: Findings) -> None:
    command = [sys.executable, "benchmark.py", "--json", *findings.flags]
    findings.figures |= json.loads(subprocess.check_output(command).splitlines()[-1])


def _train(findings: Findings, *flags: str) -> Any:
    out = findings.folder / "run"
    command = [sys.executable, "-m", "keras_vda_launcher", "train", *flags, f"--out={out}"]
    # With an empty cache, the features are this device's.
    subprocess.run([*command, f"--cache-dir={findings.folder / 'cache'}"], check=True)
    metrics, config = (json.loads((out / f"{n}.json").read_bytes()) for n in ("metrics", "config"))
    findings.figures |= {k: config[k] for k in ("task", "method", "backbone", "steps")}
    findings.figures["precision"] = config.get("precision", "float32")
    findings.figures |= {k: metrics[k] for k in ("target_accuracy", "source_only_accuracy")}
    findings.figures["warnings"] = metrics["warnings"]
    return metrics
