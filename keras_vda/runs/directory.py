"""The run directory: its files, and whether it belongs to these settings."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from keras_vda.common import Config
from keras_vda.errors import InputError
from keras_vda.files import from_text, write_json
from keras_vda.runs.owned import OwnedDirectory
from keras_vda_launcher.settings import DERIVED, Settings, migrated

FORMAT_VERSION = 1
# An unfinished run may go on after its images have moved, or their labels have been mended.
MOVABLE = (*Settings.names(lambda about: about.movable), "data.scoring_digest", "parent")
NOT_IDENTITY = Settings.names(lambda about: not about.identity)
NEVER_COMPARED = ("versions", "format_version", *NOT_IDENTITY, *DERIVED)
PREDICTION_COLUMNS = ("path", "label", "confidence")
DESCRIPTIONS = {
    "data.source_digest": "the source's images or labels",
    "data.target_digest": "the target's images",
    "data.class_names_digest": "the class names",
    "data.descriptions_digest": "the classes' descriptions",
    "data.labels_digest": "the labels of --target-labels",
    "data.scoring_digest": "the images or labels to score",
    "backbone_digest": "the backbone's weights",
    "baseline_digest": "the model of the --baseline run",
    "parent_digest": "the model that it starts from",
}
READ_DIFFERENTLY = "(the release that began it read some files differently: see the changelog)"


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

    def read_config(self) -> Config:
        return migrated(read_versioned(self.config))

    def is_same(self, config: Config) -> bool:
        return not differences(self.read_config(), config, NEVER_COMPARED)

    def holds(self, config: Config, overwrite: bool) -> bool:
        """Whether this is the run that `config` describes. Refuses to take over anything else."""
        if not self.is_begun():
            return False
        stored = self.read_config()
        if overwrite:
            self.check_holds_no_input(config)
            return False
        ignored = NEVER_COMPARED + (() if self.finished else MOVABLE)
        if changes := differences(stored, config, ignored):
            if "pixel_scales" not in stored and any("images" in change for change in changes):
                changes.insert(0, READ_DIFFERENTLY)
            as_begun = f" To go on as it began, give train just --config {self.config} and --out."
            raise InputError(
                f"{self.path} holds a run with other settings or data:\n  "
                + listed(changes)
                + "\nChoose another --out, or add --overwrite to replace that run."
                + as_begun * ("parent" not in stored | config)
            )
        return True

    @contextmanager
    def working(
        self, config: Config, overwrite: bool, note: Callable[[str], None]
    ) -> Iterator["RunDirectory | None"]:
        """Where to write the run of `config`; None if another process has just finished it."""
        with self.locked():
            work = self
            if self.holds(config, overwrite):
                if self.finished:
                    yield None
                    return
            elif self.config.exists():
                note(f"The run in {self.path} stays whole until this one is finished")
                work = self.replacement
                if not is_begun_as(work.config, config):
                    work.clear()
            write_json(work.config, config)
            yield work
            work.remove(list(work.checkpoints.glob("*.npz")))
            if work is not self:
                self.adopt_replacement()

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


def is_begun_as(file: Path, config: Config) -> bool:
    """Whether the unfinished replacement that `file` describes can go on as `config`."""
    ignored = ("versions", "machine", "trials", *NOT_IDENTITY)
    return file.exists() and not differences(read_json(file), config, ignored)


def read_json(file: Path) -> Config:
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file}: {error}.") from error
    if not isinstance(content, dict):
        raise InputError(f"{file} was not written by keras-vda.")
    return content


def read_versioned(file: Path) -> Config:
    config = read_json(file)
    version = config.get("format_version")
    if not isinstance(version, int) or (version <= FORMAT_VERSION and "method" not in config):
        raise InputError(f"{file} was not written by keras-vda.")
    if version > FORMAT_VERSION:
        raise InputError(f"{file.parent} is from a newer keras-vda. Upgrade to open it.")
    return config


def differences(stored: Config, wanted: Config, ignored: tuple[str, ...]) -> list[str]:
    before, now = _flattened(stored, ignored), _flattened(wanted, ignored)
    if before.get("method") != now.get("method"):  # then most settings differ as well
        before, now = ({"method": each.get("method")} for each in (before, now))
    return [
        f"{DESCRIPTIONS[key]} changed"
        if key in DESCRIPTIONS
        else f"{key}: {before.get(key)!r} there, {now.get(key)!r} now"
        for key in before | now
        if before.get(key) != now.get(key)
    ]


def listed(changes: list[str], most: int = 12) -> str:
    rest = [f"and {len(changes) - most} more"] if len(changes) > most else []
    return "\n  ".join(changes[:most] + rest)


def _flattened(config: Config, ignored: tuple[str, ...], prefix: str = "") -> Config:
    flat: Config = {}
    for key, value in config.items():
        if (name := prefix + key) not in ignored:
            flat |= (
                _flattened(value, ignored, f"{name}.") if isinstance(value, dict) else {name: value}
            )
    return flat
