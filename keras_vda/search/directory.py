"""The search directory, and the record of each candidate in it."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from keras_vda.common import Array
from keras_vda.files import replacing, write_json
from keras_vda.reporting.outcome import read_scores, stored_scores
from keras_vda.runs.configs import (
    read_json,
)
from keras_vda.runs.directory import RunDirectory
from keras_vda.runs.owned import OwnedDirectory
from keras_vda.training.plan import AUTO, REFERENCE
from keras_vda_launcher.settings import StageSettings

ACCURACY_COLUMN = "target_accuracy_not_used_for_choice"  # of `trials.csv`
START = "starting model"  # its row there


@dataclass
class Candidate:
    """A finished trial, or a model to compare the trials with."""

    name: str
    settings: StageSettings = field(default_factory=StageSettings)  # what the trial changes
    scores: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    failure: str | None = None


class SearchDirectory(OwnedDirectory):
    KIND, GROWS = "search", True
    # If clearing is cut short, no record is left without the oracle that numbered it.
    FILES = (
        "report.html",
        "best.json",
        "trials.csv",
        *(f"best/{pattern}" for pattern in RunDirectory.FILES),
        *(
            f"candidates/{name}.{kind}"
            for name in ("[0-9]*", REFERENCE, START, AUTO)
            for kind in ("npy", "json")
        ),
        "oracle.json",
        "tuner/**/*.json",
        "checkpoints/*.npz",
        "workers/*.log",
        "search.json",
    )

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.best_config = path / "best.json"
        self.table = path / "trials.csv"
        self.report = path / "report.html"
        self.best = path / "best"
        self.candidates = path / "candidates"
        self.checkpoints = path / "checkpoints"
        self.workers = path / "workers"

    @property
    def results(self) -> list[Path]:
        """The files for people, which more trials replace."""
        best = RunDirectory(self.best)
        of_best = [best.predictions, best.classes, best.history, best.report, best.metrics]
        return [self.table, self.report, self.best_config, *of_best]

    def record(self, candidate: Candidate, predictions: Array | None) -> None:
        if predictions is not None:
            with replacing(self.candidates / f"{candidate.name}.npy") as scratch:
                np.save(scratch, predictions)
        content = vars(candidate) | {"settings": candidate.settings.as_json()}
        content["scores"] = stored_scores(candidate.scores)
        write_json(self.candidates / f"{candidate.name}.json", content)

    def candidate(self, name: str) -> Candidate | None:
        file = self.candidates / f"{name}.json"
        if not file.exists():
            return None
        content = read_json(file)
        content["settings"] = StageSettings(**content["settings"])
        content["scores"] = read_scores(content)
        return Candidate(**content)

    def predictions(self, name: str) -> Array:
        """For the rows of `TrainingData.target`."""
        return np.load(self.candidates / f"{name}.npy", mmap_mode="r")
