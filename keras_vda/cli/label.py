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
    elif "parent" in stored.config:
        targets = [part for each in stored.config["target"] for part in ("--target", each)]
        command = ["adapt", stored.config["parent"], *targets, "--target-labels", labels]
    else:
        command = ["train", "--config", str(stored.directory.config), "--target-labels", labels]
    console.note(
        f"Open {folder / 'label.html'} in a browser, and save its CSV as {labels}.\n"
        f"Or fill in that file by hand. Then run:\n  keras-vda {shlex.join(command)}"
    )
