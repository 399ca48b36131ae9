"""A finished run: its figures, and its model at work."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_vda.auto.estimator import AutoClassifier
from keras_vda.common import Array, Config
from keras_vda.data.labels.manifests import Hints
from keras_vda.reporting.notebook import render_cell
from keras_vda.runs.adaptation import adapt
from keras_vda.runs.checking import Check
from keras_vda.runs.distillation import distill
from keras_vda.runs.embedding import embed, estimator_of, neighbors
from keras_vda.runs.evaluation import evaluate_run
from keras_vda.runs.export import Export, export_run
from keras_vda.runs.frames import frame_of, read_frame
from keras_vda.runs.labelling import choose, prepare_labelling
from keras_vda.runs.prediction import Prediction, as_table, stream_predictions
from keras_vda.runs.stored import StoredRun
from keras_vda.runs.thresholds import Rules
from keras_vda.training.progress import ConsoleProgress, Progress, WarningProgress
from keras_vda_launcher.settings import AdaptSettings, DistillSettings, LabelSettings

if TYPE_CHECKING:
    import pandas as pd


class Run(StoredRun):
    """What `train` and `load_run` return. It predicts without the network or its own images."""

    def __repr__(self) -> str:
        method, verdict = self.config["method"], self.metrics["verdict"]["headline"]
        return f"<Run {str(self.path)!r} ({method}). {verdict}>"

    def _repr_html_(self) -> str:
        return render_cell(self.path, self.config, self.metrics, self.directory.report)

    @property
    def predictions(self) -> "pd.DataFrame":
        """The run's `predictions.csv`: `path`, `label` and `confidence` of each target image."""
        return read_frame(self.directory.predictions)

    def predict(
        self, images: Any, top_k: int = 1, min_confidence: float = 0.0, **options: Any
    ) -> list[Prediction]:
        """One `Prediction` for each readable image. Arguments are as in `stream`."""
        return list(self.stream(images, top_k, min_confidence, **options))

    def predict_frame(
        self,
        images: Any,
        top_k: int = 1,
        min_confidence: float = 0.0,
        probabilities: bool = False,
        **options: Any,
    ) -> "pd.DataFrame":
        """As `predict`, but a data frame with the columns that `keras-vda predict` writes."""
        classes = self.class_names * probabilities
        predictions = self.stream(images, len(classes) or top_k, min_confidence, **options)
        return frame_of(as_table(predictions, top_k, classes))

    def stream(
        self,
        images: Any,
        top_k: int = 1,
        min_confidence: float = 0.0,
        root: str | None = None,
        strict: bool = False,
        progress: Progress | None = None,
        path_column: str | None = None,
        threshold: Rules = None,
    ) -> Iterator[Prediction]:
        """Predictions as they are made, in constant memory. It ends by warning as `check` advises.

        Args:
            images: An image (a path, a file's bytes, an array or a Pillow image), a domain, a
                data frame with a column `path`, or a list of those.
            top_k: How many classes each prediction's `top` holds.
            min_confidence: Below this, the `label` is None.
            root: Where the images of a manifest are, if not where it says.
            strict: Refuse unreadable files instead of skipping them with a warning.
            progress: Where messages go.
            path_column: Of a manifest. By default it is the run's, or one with a usual name.
            threshold: Such as `{"defect": 0.12}`: that class is the label just where its
                probability is higher.
        """
        progress, hints, check = (
            progress or WarningProgress(),
            Hints(root, path_column),
            Check(self),
        )
        yield from stream_predictions(
            self, images, top_k, min_confidence, threshold, hints, strict, progress, check
        )
        if (summary := check.summary())["action"] not in ("nothing", "unknown"):
            progress.warn(summary["advice"])

    def check(
        self,
        images: Any,
        root: str | None = None,
        progress: Progress | None = None,
        path_column: str | None = None,
    ) -> Config:
        """Whether a batch is still fine, as `predict --summary` writes it."""
        check, hints = Check(self), Hints(root, path_column)
        deque(
            stream_predictions(
                self, images, 1, 0, None, hints, False, progress or WarningProgress(), check
            ),
            0,
        )
        return check.summary()

    def neighbors(self, images: Any, count: int = 3) -> list[dict[str, list[str]]]:
        """For each image, the paths of the nearest labelled ones of its two likeliest classes."""
        return neighbors(self, images, count, WarningProgress())

    def embed(self, images: Any, root: str | None = None, path_column: str | None = None) -> Array:
        """The backbone's features, a row an image. An image that cannot be read is an error."""
        return embed(self, images, Hints(root, path_column), WarningProgress())

    def estimator(self) -> AutoClassifier:
        """An unfitted one for the rows of `embed`, which knows what `train` knows of them.

        That is each backbone's columns, the estimate that was fitted for them, and the classes'
        names. Give it those names as labels, or their places in `class_names`.
        """
        return estimator_of(self)

    def evaluate(
        self,
        labelled: Any,
        root: str | None = None,
        strict: bool = False,
        progress: Progress | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        recall: Rules = None,
    ) -> Config:
        """`accuracy`, `mean_class_accuracy` and `per_class` in percent, and `confusion`.

        `accuracy_interval` is the 95 % Wilson interval, which holds if the images were drawn at
        random. Images whose labels the run was trained on are left out, and counted in
        `left_out`. A class that the source lacks counts as `(unknown)`, and adds an `h_score`.

        `detection` has each class's precision, recall and areas. With `recall`, such as
        `{"defect": 0.95}`, `thresholds` has those that reach it.
        """
        hints = Hints(root, path_column, label_column)
        return evaluate_run(self, labelled, hints, recall, strict, progress or WarningProgress())

    def choose_for_labelling(
        self, count: int = 30, *, progress: Progress | None = None, **settings: Any
    ) -> list[str]:
        """The paths of the target images that would teach most. `settings` are as in `label`."""
        given = LabelSettings(count=count, **settings)
        return choose(self, given, progress or WarningProgress()).files

    def label(self, count: int = 30, *, progress: Progress | None = None, **settings: Any) -> Path:
        """Write `labels.csv` and `label.html` for those images, and return their folder.

        Args:
            **settings: The flags of `keras-vda label`: `out`, `random`, `target`, `seed`.
        """
        given = LabelSettings(count=count, **settings)
        return prepare_labelling(self, given, progress or WarningProgress())

    def adapt(self, target: Any, *, progress: Progress | None = None, **settings: Any) -> "Run":
        """A new run for new images, which needs no source image. This one stays as it is.

        Args:
            target: As in `train`.
            **settings: The flags of `keras-vda adapt`, such as `out` and `target_labels`.
        """
        given = AdaptSettings(target=target, **settings)
        return Run(adapt(self, given, progress or ConsoleProgress()))

    def distill(self, *, progress: Progress | None = None, **settings: Any) -> "Run":
        """A new run with a small model, which has learnt this one's answers.

        Args:
            **settings: The flags of `keras-vda distill`, such as `out` and `target`.
        """
        return Run(distill(self, DistillSettings(**settings), progress or ConsoleProgress()))

    def export(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        overwrite: bool = False,
        int8: bool = False,
        target: Any = None,
        threshold: Rules = None,
    ) -> Export:
        """Write the model as `"keras"`, `"savedmodel"`, `"onnx"` or `"litert"`, and check it.

        The format follows from the extension of `path` unless it is given. `int8` is calibrated
        and checked on `target`, or else on the run's own target images. With `threshold`, as
        in `stream`, its highest output is that decision.
        """
        return export_run(self, path, format, overwrite, int8, target, threshold)


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open the run directory that `train` wrote, or the best run of a search."""
    return Run(path)
