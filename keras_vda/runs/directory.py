"""The run directory: its files, its lock, and whether it belongs to these settings."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from keras_vda.common import Config
from keras_vda.errors import InputError
from keras_vda.files import SCRATCH_PREFIX, remove

FORMAT_VERSION = 1
# An unfinished run may go on after its images have moved, or their labels have been mended.
MOVABLE = ("source", "target", "target_val", "data.scoring_digest")
NEVER_COMPARED = ("versions", "data_dir", "root", "strict", "format_version", "backbone_digest")
DESCRIPTIONS = {
    "data.source_digest": "the source's images or labels",
    "data.target_digest": "the target's images",
    "data.class_names_digest": "the class names",
    "data.scoring_digest": "the images or labels to score",
    "backbone_digest": "the backbone's weights",
    "baseline_digest": "the model of the --baseline run",
}


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"
        self.metrics = path / "metrics.json"  # written last: it marks the run as finished
        self.predictions = path / "predictions.csv"
        self.model = path / "model.keras"
        self.classes = path / "classes.txt"
        self.history = path / "history.csv"
        self.report = path / "report.html"
        self.reference = path / "source_only.npz"
        self.checkpoints = path / "checkpoints"
        self.tensorboard = path / "tensorboard"

    @property
    def finished(self) -> bool:
        return self.metrics.exists()

    def read_config(self) -> Config:
        return read_versioned(self.config)

    def is_same(self, config: Config) -> bool:
        return not differences(self.read_config(), config, NEVER_COMPARED)

    def holds(self, config: Config, overwrite: bool) -> bool:
        """Whether this is the run that `config` describes. Refuses to take over anything else."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out {self.path} is a file; a run needs a directory.")
        if not self.config.exists():
            if taken := [path.name for path in self._own_paths() if path.exists()]:
                raise InputError(
                    f"{self.path} is no run, but has {', '.join(taken)}. Choose another --out."
                )
            return False
        stored = self.read_config()
        if overwrite:
            return False
        ignored = NEVER_COMPARED + (() if self.finished else MOVABLE)
        if changes := differences(stored, config, ignored):
            raise InputError(
                f"{self.path} holds a run with other settings or data:\n  "
                + "\n  ".join(changes[:12])
                + "\nChoose another --out, or add --overwrite to replace that run."
            )
        return True

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(f"Another process is training in {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            for leftover in self.path.glob(f"{SCRATCH_PREFIX}*"):
                shutil.rmtree(leftover)
            yield
        finally:
            lock.release()

    def check_not_own(self, path: Path) -> None:
        if path.resolve() in [own.resolve() for own in self._own_paths()]:
            raise InputError(f"{path} is one of the run's own files. Choose another name.")

    def clear(self) -> None:
        """Remove the run's own files, and nothing that the user put beside them."""
        for path in self._own_paths():
            remove(path)

    def _own_paths(self) -> list[Path]:
        # If clearing is cut short, what remains is neither finished nor ownerless.
        first = [self.metrics, self.checkpoints, self.tensorboard, self.model, self.predictions]
        return [*first, self.classes, self.history, self.report, self.reference, self.config]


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
    if not isinstance(version, int):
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


def _flattened(config: Config, ignored: tuple[str, ...], prefix: str = "") -> Config:
    flat: Config = {}
    for key, value in config.items():
        if (name := prefix + key) not in ignored:
            flat |= (
                _flattened(value, ignored, f"{name}.") if isinstance(value, dict) else {name: value}
            )
    return flat
