"""`keras-vda evaluate`"""

import shlex
from collections.abc import Sequence
from pathlib import Path

from keras_vda.cli.console import gate, note_shares
from keras_vda.common import Config
from keras_vda.files import Written, write_json
from keras_vda.reporting.metrics import commonest_confusions
from keras_vda.runs.outputs import check_output
from keras_vda.runs.run import load_run
from keras_vda.training.progress import ConsoleProgress

TITLES = {
    "precision": "precision",
    "recall": "recall",
    "roc_auc": "ROC area",
    "average_precision": "PR area",
}


def main(
    run: Path,
    labelled: tuple[str, ...],
    out: Path | None,
    root: str | None,
    strict: bool | None,
    overwrite: bool,
    recall: Sequence[str] = (),
    fail_below: float | None = None,
    **columns: str | None,
) -> int:
    loaded, console = load_run(run), ConsoleProgress()
    if out:
        check_output(out, labelled, overwrite)
    figures = loaded.evaluate(list(labelled), root, bool(strict), console, recall=recall, **columns)
    width = max(len(name) for name in figures["per_class"])
    for name, own in figures["per_class"].items():
        found = figures["detection"].get(name, {})
        more = [
            "{} {:.0f} ({:.0f} to {:.0f})".format(title, found[key], *found[f"{key}_interval"])
            for key, title in TITLES.items()
            if found.get(key) is not None
        ]
        console.note(
            "  ".join([f"{name:<{width}}  {own['accuracy']:5.1f} % of {own['images']}", *more])
        )
    if confusions := commonest_confusions(figures["confusion"], figures["classes"]):
        console.note("\nMost often confused:")
    for true, predicted, count in confusions:
        console.note(f"  {true} taken for {predicted}: {count}")
    console.note(
        f"\nAccuracy: {figures['accuracy']:.1f} % of {figures['images']} images "
        f"(balanced {figures['mean_class_accuracy']:.1f} %)"
    )
    low, high = figures["accuracy_interval"]
    console.note(f"95 % interval: {low:.1f} to {high:.1f} %, if the images were drawn at random")
    if "h_score" in figures:
        console.note(f"H-score of known and unknown classes: {figures['h_score']:.1f} %")
    console.note(
        f"\nIf they are a random sample of the {figures['drawn_from']} images, then those hold:"
        if figures["drawn_from"] > figures["images"]
        else "\nClass shares, with their 80 % ranges:"
    )
    note_shares(console, figures)
    if figures["drawn_from"] > figures["images"]:
        console.note(
            "Their accuracy is {:.0f} % ({:.0f} to {:.0f}). These are 80 % ranges.".format(
                figures["estimated_accuracy"], *figures["estimated_interval"]
            )
        )
    for name, own in figures.get("thresholds", {}).items():
        console.note(f"\n{_promise(name, own)}")
    if out:
        write_json(out, figures)
        Written().add(out)
    return gate(console, figures["accuracy"], fail_below)


def _promise(name: str, figures: Config) -> str:
    if figures["threshold"] is None:
        return (
            f"No threshold can promise a recall of {figures['wanted']:g} % for {name}. That needs "
            f"{figures['needed']} labelled images of it, and there are {figures['images']}."
        )
    low, high = figures["false_alarm_interval"]
    rule = shlex.quote(f"{name}={figures['threshold']}")
    return (
        f"To catch {figures['wanted']:g} % of {name} with 80 % confidence, use --threshold {rule}\n"
        f"Here that catches {figures['recall']:.1f} %, with false alarms on "
        f"{figures['false_alarm_rate']:.1f} % of the rest (95 % interval {low:.1f} to {high:.1f})."
    )
