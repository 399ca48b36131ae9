"""`keras-vda table`"""

from typing import Any

from keras_vda.studies import formats
from keras_vda.studies.grid import study_folder
from keras_vda.studies.sheet import SELECTIONS
from keras_vda.studies.table import make_table
from keras_vda.training.progress import StudyProgress
from keras_vda_launcher.settings import Settings


def main(settings: Settings, **arguments: Any) -> None:
    console = StudyProgress()
    sheet = make_table(settings, progress=console, **arguments)
    console.note(f"\n{formats.markdown(sheet, SELECTIONS[:2])}")
    out = study_folder(settings)
    console.note(f"table.md, table.csv and table.tex in {out} also give the best checkpoint.")
