"""Predictions as pandas data frames."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_vda.errors import InputError
from keras_vda.files import from_text
from keras_vda.runs.directory import PREDICTION_COLUMNS

if TYPE_CHECKING:
    import pandas as pd


def frame_of(table: Iterable[list[Any]]) -> "pd.DataFrame":
    import pandas as pd

    header, *rows = table
    return pd.DataFrame(rows, columns=header)


def read_frame(file: Path) -> "pd.DataFrame":
    """Names stay text, even those that pandas would take for numbers or for missing values."""
    import pandas as pd

    try:
        frame = pd.read_csv(file, usecols=PREDICTION_COLUMNS, dtype=str, keep_default_na=False)
        names = {column: frame[column].map(from_text) for column in ("path", "label")}
        return frame.assign(**names, confidence=frame["confidence"].astype(float))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file}: {error}.") from error
