"""`keras-vda adapt`"""

from pathlib import Path

from keras_vda.cli.console import summarize
from keras_vda.runs.adaptation import adapt
from keras_vda.runs.stored import StoredRun
from keras_vda.training.progress import ConsoleProgress
from keras_vda_launcher.settings import AdaptSettings


def main(run: Path, settings: AdaptSettings) -> None:
    console = ConsoleProgress()
    summarize(console, StoredRun(adapt(StoredRun(run), settings, console)))
