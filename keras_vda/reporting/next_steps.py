"""The commands that are worth running after a run."""

import shlex
from pathlib import Path

from keras_vda.common import Config

GOOD_ENOUGH = 90  # from this estimate on, thirty labels seldom gain


def next_steps(run: Path, metrics: Config, can_label: bool) -> list[tuple[str, str]]:
    """One to three, each with its purpose. `can_label` says that the target is on disk."""
    auto = metrics["auto"] or {}
    steps: list[tuple[str, list[object]]] = []
    measured = (metrics["target_val"] or {}).get("accuracy", metrics["target_accuracy"])
    accuracy = auto.get("estimated_accuracy", 100) if measured is None else measured
    has_failed = metrics["verdict"]["result"] in ("hurt", "probably hurt", "collapsed")
    if can_label and "distillation" not in metrics and (accuracy < GOOD_ENOUGH or has_failed):
        steps.append(("To improve it, label the images that teach most", ["label", run]))
    if can_label and measured is None:
        steps.append(
            (
                "To know its accuracy, label a random sample",
                ["label", run, "--random", "--count", 50],
            )
        )
    if not (has_failed and steps):
        steps.append(("To use it elsewhere, export it", ["export", run, "--out", f"{run}.keras"]))
    return [(why, shlex.join(["keras-vda", *map(str, words)])) for why, words in steps]
