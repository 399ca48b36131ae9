"""What every command does about errors and warnings, and lines that several print."""

import logging
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from keras_vda.common import Config
from keras_vda.errors import InputError
from keras_vda.runs.stored import StoredRun
from keras_vda.training.progress import ConsoleProgress, Progress, printable

NOT_MET, MISTAKE = 1, 2
SHOWN_CLASSES = 10


def guarded(command: Callable[..., int | None], **arguments: Any) -> int:
    """Run the command and return its exit status."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Every stage has a new model, which TensorFlow takes for needless retracing.
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    try:
        return command(**arguments) or 0
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        line_break = "\n" if sys.stdout.isatty() else ""
        print(f"{line_break}Error: {printable(str(error))}", file=sys.stderr)
        return MISTAKE
    return 0


def gate(
    console: Progress, accuracy: float | None, bar: float | None, name: str = "accuracy"
) -> int:
    """The exit status of `--fail-below`. An accuracy that is not known does not meet it."""
    if bar is None or (accuracy is not None and accuracy >= bar):
        return 0
    found = "is not known" if accuracy is None else f"is {accuracy:.1f} %"
    console.note(f"Failed: the {name} {found}, and --fail-below asks for {bar:g} %.")
    return NOT_MET


def note_shares(console: Progress, figures: Config) -> None:
    """Of the commonest classes, with their ranges and changes where those are known."""
    shares, changes = figures["class_shares"], figures.get("class_share_changes")
    names = sorted(shares, key=shares.get, reverse=True)[:SHOWN_CLASSES]
    for name in names:
        low, high = (100 * end for end in figures["class_share_intervals"][name])
        line = f"  {name:<{max(map(len, names))}}  {100 * shares[name]:3.0f} %"
        line += f" ({low:.0f} to {high:.0f})" * ((low, high) != (0, 100))
        console.note(line + (f", {100 * changes[name]:+z.0f} from the run's" if changes else ""))


def summarize(console: ConsoleProgress, run: StoredRun) -> None:
    metrics, method = run.metrics, run.config["method"]
    repeat_warnings(console, run)
    if metrics.get("auto"):
        console.note(f"\n{metrics['auto']['text']}")
    console.note(f"\nReport: {run.directory.report}\n{metrics['verdict']['text']}")
    note_validation(console, run)
    if metrics["target_accuracy"] is None:
        return
    if len(metrics["per_domain"]) > 1:
        for name, figures in metrics["per_domain"].items():
            if figures["accuracy"] is not None:
                console.note(f"  {name}: {figures['accuracy']:.1f} % ({_compared(run, figures)})")
    if metrics["metric"] != "mean_class_accuracy":
        _note_balanced(console, run, metrics, "Balanced accuracy")
    beside = [_compared(run, metrics)] * (method != "source-only")
    if metrics["baseline_accuracy"] is not None and "parent" not in run.config:
        beside.append(f"starting model {metrics['baseline_accuracy']:.1f} %")
    if "h_score" in metrics:
        beside.append(f"H-score {metrics['h_score']:.1f} %")
    beside.append(f"{run.config['recipe']} recipe")
    beside += ["mean over classes"] * (metrics["metric"] == "mean_class_accuracy")
    console.note(
        f"Target accuracy: {method} {metrics['target_accuracy']:.1f} % ({', '.join(beside)})"
    )


def repeat_warnings(console: ConsoleProgress, run: StoredRun) -> None:
    """Those of the run that this command has not shown yet."""
    for warning in run.metrics["warnings"]:
        if warning not in console.warned:
            console.warn(warning)


def note_validation(console: Progress, run: StoredRun) -> None:
    if figures := run.metrics["target_val"]:
        console.note(
            f"Accuracy on --target-val: {run.config['method']} {figures['accuracy']:.1f} % "
            f"({_compared(run, figures)})"
            + (f", H-score {figures['h_score']:.1f} %" if "h_score" in figures else "")
        )
        _note_balanced(console, run, figures, "Balanced accuracy on --target-val")


def _note_balanced(console: Progress, run: StoredRun, figures: Config, title: str) -> None:
    key, method = "mean_class_accuracy", run.config["method"]
    if figures.keys() & {f"source_only_{key}", f"baseline_{key}"}:  # older runs lack them
        beside = f" ({_compared(run, figures, key)})" * (method != "source-only")
        console.note(f"{title}: {method} {figures[key]:.1f} %{beside}")


def _compared(run: StoredRun, figures: Config, key: str = "accuracy") -> str:
    if "parent" in run.config:
        parent = "teacher" if run.config["method"] == "distill" else "old model"
        return f"{parent} {figures[f'baseline_{key}']:.1f} %"
    return f"source-only {figures[f'source_only_{key}']:.1f} %"
