"""`keras-vda figures`"""

from typing import Any

from keras_vda.runs.progress import StudyProgress
from keras_vda.studies.figures import make_figures


def main(**arguments: Any) -> None:
    make_figures(**arguments, progress=StudyProgress())
