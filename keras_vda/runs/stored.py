"""What a finished run has on disk."""

import os
from functools import cached_property
from pathlib import Path

import keras

from keras_vda.errors import InputError
from keras_vda.runs.configs import read_json
from keras_vda.runs.directory import RunDirectory
from keras_vda.training.ensemble import FEATURES


class StoredRun:
    """The run that a command wrote to `path`, or the best run of a search.

    Attributes:
        path: The run directory.
        config: The content of `config.json`.
        metrics: The content of `metrics.json`.
        class_names: In the order of the model's outputs.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.directory = directory = _finished(Path(path).expanduser())
        self.path, self.config = directory.path, directory.read_config()
        self.metrics = read_json(directory.metrics)
        self.class_names: list[str] = self.metrics["classes"]

    @cached_property
    def model(self) -> keras.Model:
        """Resized RGB pixels in 0–255 in, class probabilities out."""
        try:
            return keras.saving.load_model(self.directory.model, compile=False)
        except Exception as error:  # zip, HDF5 and Keras each have their own
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"Cannot load {self.directory.model}: {reason:.300}") from error

    @cached_property
    def model_with_features(self) -> keras.Model:
        """It also returns what `target_statistics.npz` describes."""
        model = self.model
        return keras.Model(model.input, [model.output, model.get_layer(FEATURES).output])

    @property
    def given_labels(self) -> dict[bytes, tuple[str, str]]:
        """The path and label of each image of `--target-labels`, by its `pixel_digest`."""
        entries = self.config.get("labelled_images", ())
        return {bytes.fromhex(each["digest"]): (each["path"], each["label"]) for each in entries}


def _finished(path: Path) -> RunDirectory:
    directory = RunDirectory(path)
    directory.recover()
    if (path / "search.json").exists():
        directory = RunDirectory(path / "best")
        directory.recover()
        if not directory.finished:
            raise InputError(f"The search in {path} is not finished. Repeat its command.")
    if not directory.config.exists():
        raise InputError(f"{path} is not a run directory: it has no config.json.")
    if not directory.finished:
        raise InputError(f"The run in {path} is not finished. Repeat its command to finish it.")
    return directory
