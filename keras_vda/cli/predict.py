"""`keras-vda predict`"""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from keras_vda.files import print_csv, write_csv
from keras_vda.runs.directory import PREDICTION_COLUMNS
from keras_vda.runs.outputs import check_output, holds_predictions
from keras_vda.runs.run import Prediction, load_run
from keras_vda.training.progress import ConsoleProgress


def main(
    run: Path,
    images: tuple[str, ...],
    out: Path | None,
    top_k: int,
    min_confidence: float,
    root: str | None,
    strict: bool | None,
) -> None:
    loaded = load_run(run)
    if out:
        check_output(out, images, holds_predictions)
    console = ConsoleProgress(sys.stderr)
    predictions = loaded.stream(list(images), top_k, min_confidence, root, bool(strict), console)
    rows = _rows(chain([next(predictions)], predictions), min(top_k, len(loaded.class_names)))
    if out:
        write_csv(out, rows)
        console.note(f"Wrote {out}")
    else:
        print_csv(sys.stdout, rows)


def _rows(predictions: Iterable[Prediction], top_k: int) -> Iterator[list[object]]:
    more = [f"{name}_{rank}" for rank in range(2, top_k + 1) for name in ("label", "confidence")]
    yield [*PREDICTION_COLUMNS, *more]
    for path, label, confidence, top in predictions:
        runners_up = [cell for name, share in top[1:] for cell in (name, round(share, 6))]
        yield [path, label or "", round(confidence, 6), *runners_up]
