"""The run directory: which files it has."""

import csv
from collections.abc import Sequence
from pathlib import Path

from keras_vda.files import from_text
from keras_vda.runs.owned import OwnedDirectory

FINISHED = "This run is already finished; --overwrite trains it again."
PREDICTION_COLUMNS = ("path", "label", "confidence")


class RunDirectory(OwnedDirectory):
    KIND = "run"
    FILES = (
        "metrics.json",
        "checkpoints/*.npz",
        "tensorboard/*/events.out.tfevents.*",
        "model.keras",
        "predictions.csv",
        "classes.txt",
        "history.csv",
        "report.html",
        "source_only.npz",
        "class_statistics.npz",
        "target_statistics.npz",
        "config.json",
    )

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.metrics = path / "metrics.json"  # written last: it marks the run as finished
        self.predictions = path / "predictions.csv"
        self.model = path / "model.keras"
        self.classes = path / "classes.txt"
        self.history = path / "history.csv"
        self.report = path / "report.html"
        self.reference = path / "source_only.npz"
        self.class_statistics = path / "class_statistics.npz"
        self.target_statistics = path / "target_statistics.npz"
        self.checkpoints = path / "checkpoints"
        self.tensorboard = path / "tensorboard"

    def tidy(self) -> None:
        self.remove(list(self.checkpoints.glob("*.npz")))

    def predicted_images(self) -> list[str]:
        """As `predictions.csv` names them."""
        if not self.predictions.exists():
            return []
        with self.predictions.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            return [from_text(row["path"]) for row in csv.DictReader(file) if row.get("path")]

    def outdated_predictions(self, names: Sequence[str]) -> list[str]:
        """The images in `predictions.csv` that are none of these, from whatever folder."""
        written = {name.encode(errors="backslashreplace").decode() for name in names}
        if not (others := [name for name in self.predicted_images() if name not in written]):
            return []
        wholes = [way(Path(name)) for name in written for way in (Path.resolve, Path.absolute)]
        current = {ending for path in wholes for ending in endings(path)}
        return [n for n in others if without_dots(n) not in current and not Path(n).exists()]


def endings(path: Path) -> list[tuple[str, ...]]:
    """What `without_dots` may make of a name for it, the longest first."""
    return [path.parts[first:] for first in range(len(path.parts))]


def without_dots(name: str) -> tuple[str, ...]:
    return tuple(part for part in Path(name).parts if part != "..")
