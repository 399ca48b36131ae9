"""`keras-vda table`"""

from pathlib import Path
from typing import Any

from keras_vda.common import Config
from keras_vda.runs.progress import StudyProgress
from keras_vda.studies import formats
from keras_vda.studies.grid import Variant
from keras_vda.studies.table import make_table


def main(settings: Config, variants: dict[str, Config], out: Path, **arguments: Any) -> None:
    console, rows = StudyProgress(), [Variant(*each) for each in variants.items()]
    sheet = make_table(settings, out, rows, progress=console, **arguments)
    console.note(f"\n{formats.markdown(sheet, ('last',))}")
    console.note(f"table.md, table.csv and table.tex in {out} also give other checkpoints.")
