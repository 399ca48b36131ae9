"""`keras-vda figures`"""

from typing import Any

from keras_vda.studies.figures import make_figures
from keras_vda.training.progress import StudyProgress


def main(**arguments: Any) -> None:
    make_figures(**arguments, progress=StudyProgress())
