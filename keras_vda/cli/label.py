"""`keras-vda label`"""

import shlex
from pathlib import Path

from keras_vda.runs.labelling import prepare_labelling
from keras_vda.runs.stored import StoredRun
from keras_vda.training.progress import ConsoleProgress
from keras_vda_launcher.settings import LabelSettings


def main(run: Path, settings: LabelSettings) -> None:
    console, stored = ConsoleProgress(), StoredRun(run)
    folder = prepare_labelling(stored, settings, console)
    labels = str(folder / "labels.csv")
    if settings.random:
        command = ["evaluate", str(run), labels]
    elif settings.target or "parent" in stored.config:
        start, targets = stored.config.get("parent", str(run)), stored.config["target"]
        if settings.target and "distillation" not in stored.metrics:
            start = str(run)
        flags = [part for each in settings.target or targets for part in ("--target", each)]
        command = ["adapt", start, *flags]
    else:
        command = ["train", "--config", str(stored.directory.config)]
    if not settings.random:
        command += ["--target-labels", labels, "--out", f"{stored.path.resolve()}-labelled"]
    console.note(
        f"Open {folder / 'label.html'} in a browser, and save its CSV as {labels}.\n"
        f"Or fill in that file by hand. Then run:\n  keras-vda {shlex.join(command)}"
    )
