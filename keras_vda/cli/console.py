"""What every command does about errors and warnings, and lines that several print."""

import logging
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from keras_vda.errors import InputError
from keras_vda.runs.run import Run
from keras_vda.training.progress import Progress, printable

MISTAKE = 2


def guarded(command: Callable[..., None], **arguments: Any) -> int:
    """Run the command and return its exit status."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Every stage has a new model, which TensorFlow takes for needless retracing.
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    try:
        command(**arguments)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        line_break = "\n" if sys.stdout.isatty() else ""
        print(f"{line_break}Error: {printable(str(error))}", file=sys.stderr)
        return MISTAKE
    return 0


def note_validation(console: Progress, run: Run) -> None:
    if figures := run.metrics["target_val"]:
        console.note(
            f"Accuracy on --target-val: {run.config['method']} {figures['accuracy']:.1f} % "
            f"(source-only {figures['source_only_accuracy']:.1f} %)"
            + (f", H-score {figures['h_score']:.1f} %" if "h_score" in figures else "")
        )
