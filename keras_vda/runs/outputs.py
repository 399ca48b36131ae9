"""Decides whether a command may write where `--out` says."""

import csv
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from keras_vda.data.images.formats import looks_like_image
from keras_vda.errors import InputError
from keras_vda.files import Written
from keras_vda.runs.directory import PREDICTION_COLUMNS, RunDirectory

PREDICTIONS_HEADER = re.compile(
    rf"{','.join(PREDICTION_COLUMNS)}(,label_\d+,confidence_\d+)*(,\"?probability_.*)?\n"
)
CONFIDENCE = re.compile(r"[01]\.\d+|\d(\.\d+)?e-\d+")


def check_output(out: Path, inputs: Iterable[str], overwrite: bool) -> None:
    """Only an empty file, or one that is as we wrote it, is replaced unasked. No input ever is."""
    if not out.exists():
        return
    check_no_runs_file(out)
    given = (Path(each).expanduser() for each in inputs)
    if looks_like_image(out) or any(each.exists() and each.samefile(out) for each in given):
        raise InputError(f"--out {out} would replace an input or an image. Choose another name.")
    if not out.is_file() or not out.stat().st_mode & stat.S_IWUSR:
        raise InputError(f"--out {out} is read-only, or is no file. Choose another name.")
    if out.stat().st_size and not overwrite and not Written().has(out):
        raise InputError(
            f"--out {out} exists, and is not as this command wrote it. Choose another name, or "
            "add --overwrite."
        )


def check_no_runs_file(path: Path) -> None:
    directory = RunDirectory(path.resolve().parent)
    own = directory.own_files() if directory.finished and directory.config.exists() else []
    if path.exists() and any(map(path.samefile, own)):
        raise InputError(f"{path} is one of a run's own files. Choose another name.")


def holds_predictions(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open(encoding="utf-8", errors="replace", newline="") as content:
        if not PREDICTIONS_HEADER.fullmatch(content.readline(2**20)):
            return False
        return all(len(row) > 2 and CONFIDENCE.fullmatch(row[2]) for row in csv.reader(content))
