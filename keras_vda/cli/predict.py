"""`keras-vda predict`"""

import sys
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from keras_vda.cli.console import gate, note_shares
from keras_vda.common import Config
from keras_vda.data.labels.manifests import Hints
from keras_vda.errors import InputError
from keras_vda.files import Written, print_csv, remove_partial, write_csv, write_json
from keras_vda.runs.checking import Check
from keras_vda.runs.outputs import check_output
from keras_vda.runs.prediction import as_table, stream_predictions
from keras_vda.runs.stored import StoredRun
from keras_vda.training.progress import ConsoleProgress, Progress


def main(
    run: Path,
    images: tuple[str, ...],
    out: Path | None,
    top_k: int,
    min_confidence: float,
    root: str | None,
    strict: bool | None,
    path_column: str | None,
    overwrite: bool,
    probabilities: bool = False,
    threshold: Sequence[str] = (),
    summary: Path | None = None,
    fail_below: float | None = None,
) -> int:
    loaded, console = StoredRun(run), ConsoleProgress(sys.stderr)
    for file in filter(None, (out, summary)):
        check_output(file, images, overwrite)
    if out and summary and out.resolve() == summary.resolve():
        raise InputError("--out and --summary name one file.")
    check, classes = Check(loaded), loaded.class_names * probabilities
    if fail_below is not None and check.own is None:
        raise InputError(
            "--fail-below needs a run that estimates its accuracy: one of auto, adapt or distill, "
            "on 20 different target images or more. With labels, give it to `keras-vda evaluate`."
        )
    choice, hints = (len(classes) or top_k, min_confidence, threshold), Hints(root, path_column)
    found = stream_predictions(loaded, list(images), *choice, hints, bool(strict), console, check)
    rows = as_table(chain([next(found)], found), top_k, classes)  # bad input fails before writing
    if out:
        remove_partial(out)
        write_csv(out, rows)
        Written().add(out)
        console.note(f"Wrote {out}")
    else:
        print_csv(sys.stdout, rows)
    figures = check.summary()
    if summary:
        write_json(summary, figures)
        Written().add(summary)
    if figures["images"] > 1 or summary:
        _describe(console, figures)
    return gate(console, figures["estimated_accuracy"], fail_below, "estimated accuracy")


def _describe(console: Progress, figures: Config) -> None:
    console.note(f"Class shares of the {figures['images']} images, by their likeliest class:")
    note_shares(console, figures)
    if (estimate := figures["estimated_accuracy"]) is not None:
        low, high = figures["estimated_interval"]
        ends = f"80 % range: {low:.0f} to {high:.0f}" if high - low < 100 else "never checked"
        console.note(
            f"Estimated accuracy: {estimate:.0f} % ({ends}), against "
            f"{figures['own_estimated_accuracy']:.0f} % on the run's own target."
        )
    if figures["unknown_share"] >= 0.01:
        console.note(f"{figures['unknown_share']:.0%} of them look foreign.")
    (console.note if figures["action"] in ("nothing", "unknown") else console.warn)(
        figures["advice"]
    )
