"""`keras-vda distill`"""

from pathlib import Path

from keras_vda.cli.console import summarize
from keras_vda.runs.distillation import distill
from keras_vda.runs.stored import StoredRun
from keras_vda.training.progress import ConsoleProgress
from keras_vda_launcher.settings import DistillSettings


def main(run: Path, settings: DistillSettings) -> None:
    console = ConsoleProgress()
    summarize(console, StoredRun(distill(StoredRun(run), settings, console)))
