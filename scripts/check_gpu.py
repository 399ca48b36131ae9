"""Checks this machine's GPU with each backend, and goes on whatever fails.

Without a GPU the checks run on the CPU, and those at full size (fast, paper, benchmark) only if
they are named. The exit status is 1 if any check fails.
"""

import json
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from speed.measuring import SCRIPTS, environment

from keras_vda_launcher.backends import BACKENDS, ask, installed_backends
from keras_vda_launcher.doctor import diagnose

# Each check is the function of its name in this module of `checks`.
CHECKS = (
    dict.fromkeys(("device", "parity", "optimizer", "recomputation", "methods"), "numerics")
    | dict.fromkeys(("export", "search"), "small_runs")
    | dict.fromkeys(("fast", "paper", "benchmark"), "commands")
)
GRACE_S = 20
LOG_CHARACTERS = 4000


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default="checks.json")
@click.option("--backend", "backends", multiple=True, type=click.Choice(BACKENDS))
@click.option("--check", "named", multiple=True, type=click.Choice(list(CHECKS)))
@click.option("--paper", metavar="FLAGS", default="--steps 300", help="For `keras-vda train`.")
@click.option("--benchmark", metavar="FLAGS", default="--quick", help="For benchmark.py.")
@click.option("--timeout", type=click.IntRange(1), metavar="SECONDS", default=3600, help="Of each.")
def main(
    out: Path, backends: Sequence[str], named: Sequence[str], timeout: int, **flags: str
) -> None:
    results: list[dict[str, Any]] = []
    gpus = {backend: ask(backend).gpus for backend in backends or installed_backends()}
    report = {"finished": False, "gpus": gpus, "machine": dict(diagnose()), "checks": results}

    def save() -> None:  # after every check, in case this process is killed
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(json.dumps(report, indent=2) + "\n")

    save()
    for backend in gpus:
        print(f"{backend} on {', '.join(gpus[backend]) or 'the CPU'}", flush=True)
        for name in named or CHECKS:
            own = shlex.split(flags.get(name, "")) + [f"--backend={backend}"] * (name in flags)
            if CHECKS[name] == "commands" and not (named or gpus[backend]):
                result = {"status": "skipped", "reason": f"slow on a CPU; --check {name} runs it"}
            else:
                result = run(name, backend, own, timeout)
            results.append({"backend": backend, "check": name} | result)
            save()
            print(f"  {result['status']:8}{name:15}{result['reason'] or ''}".rstrip(), flush=True)
    counts = Counter(result["status"] for result in results)
    report |= {"finished": True, "passed": bool(gpus) and not counts["failed"]}
    save()
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    print(f"{summary or 'No backend is installed'}. Wrote {out}.")
    if not any(gpus.values()):
        print("Nothing ran on a GPU.")
    sys.exit(not report["passed"])


def run(name: str, backend: str, flags: list[str], timeout: int) -> dict[str, Any]:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        log, written = Path(folder, "log"), Path(folder, "result.json")
        variables = environment(backend)
        command = [sys.executable, "-m", "checks", f"{CHECKS[name]}:{name}", folder, *flags]
        with log.open("wb") as file:
            process = subprocess.Popen(
                command, cwd=SCRIPTS, env=variables, stdout=file, stderr=file
            )
        result: dict[str, Any] = {"status": "failed", "reason": _wait(process, timeout)}
        if process.returncode == 0:
            result = json.loads(written.read_bytes())
        if result["status"] == "failed":
            result["log"] = log.read_text("utf-8", "replace")[-LOG_CHARACTERS:]
    return result | {"seconds": round(time.monotonic() - started, 1)}


def _wait(process: subprocess.Popen[bytes], timeout: int) -> str:
    """Returns how the process ended."""
    try:
        return f"it ended with status {process.wait(timeout)}"
    except subprocess.TimeoutExpired:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_S)
        process.kill()
        return f"it took more than {timeout} s"


if __name__ == "__main__":
    main()
