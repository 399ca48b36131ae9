"""Decides whether a command may write where `--out` says."""

import csv
import json
import re
import stat
from collections.abc import Callable, Iterable
from pathlib import Path

from keras_vda.errors import InputError
from keras_vda.runs.directory import PREDICTION_COLUMNS, RunDirectory

PREDICTIONS_HEADER = re.compile(rf"{','.join(PREDICTION_COLUMNS)}(,label_\d+,confidence_\d+)*\n")
CONFIDENCE = re.compile(r"[01]\.\d+")


def check_output(out: Path, inputs: Iterable[str], is_earlier: Callable[[Path], bool]) -> None:
    """Only an empty file, or what the same command wrote earlier, may be replaced."""
    if not out.exists():
        return
    check_no_runs_file(out)
    given = (Path(each).expanduser() for each in inputs)
    if any(each.exists() and each.samefile(out) for each in given):
        raise InputError(f"--out {out} would replace an input. Choose another name.")
    if not out.stat().st_mode & stat.S_IWUSR:
        raise InputError(f"--out {out} is read-only. Choose another name.")
    if not out.is_file() or (out.stat().st_size and not is_earlier(out)):
        raise InputError(
            f"--out {out} exists, and this command did not write it. Choose another name."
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


def holds_evaluation(file: Path) -> bool:
    try:
        content = json.loads(file.read_bytes())
    except ValueError:
        return False
    return isinstance(content, dict) and {"accuracy", "per_class", "confusion"} <= content.keys()
