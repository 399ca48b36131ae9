"""`keras-vda predict`"""

import sys
from itertools import chain
from pathlib import Path

from keras_vda.files import Written, print_csv, remove_partial, write_csv
from keras_vda.runs.outputs import check_output
from keras_vda.runs.prediction import as_table
from keras_vda.runs.run import load_run
from keras_vda.training.progress import ConsoleProgress


def main(
    run: Path,
    images: tuple[str, ...],
    out: Path | None,
    top_k: int,
    min_confidence: float,
    root: str | None,
    strict: bool | None,
    path_column: str | None,
    overwrite: bool,
) -> None:
    loaded = load_run(run)
    if out:
        check_output(out, images, overwrite)
    console = ConsoleProgress(sys.stderr)
    predictions = loaded.stream(
        list(images), top_k, min_confidence, root, bool(strict), console, path_column
    )
    rows = as_table(chain([next(predictions)], predictions))  # bad input fails before any writing
    if out:
        remove_partial(out)
        write_csv(out, rows)
        Written().add(out)
        console.note(f"Wrote {out}")
    else:
        print_csv(sys.stdout, rows)
