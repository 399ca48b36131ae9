"""Watches a batch go through a run's model, and says whether it is still fine."""

import math
import shlex
from collections import Counter

import numpy as np

from keras_vda.auto.statistics import ClassStatistics
from keras_vda.common import Array, Config
from keras_vda.data.labels.names import UNKNOWN
from keras_vda.reporting.batch import FEWEST_IMAGES, MAX_IMAGES, Reading, TargetStatistics, looks
from keras_vda.runs.statistics import LOOKED_AT, load_statistics
from keras_vda.runs.stored import StoredRun

ALARM = 0.1  # a fall of the estimate, or a rise of the foreign share, that calls for a step


class Check:
    """Keeps every answer's count, and the features of at most `MAX_IMAGES` from all over.

    Attributes:
        usual: The run's target. None if it has no statistics.
        skipped: How many files could not be read.
        own: The run's estimate for that target, as a share of 1. None if it makes none.
    """

    def __init__(self, run: StoredRun) -> None:
        self.run, metrics = run, run.metrics
        self.usual = load_statistics(run.directory.target_statistics, TargetStatistics)
        is_tempered = metrics.get("auto") or "distillation" in metrics
        self.own = metrics["scores"]["mean_confidence"] if is_tempered and self.usual else None
        self.skipped = 0
        self._counts = Counter[int]()
        self._sample: list[tuple[Array, Array]] = []
        self._looks: list[Array] = []

    def add(
        self, rows: list[int], total: int, pixels: Array, found: Array, features: Array
    ) -> None:
        """These of `total` images, with their probabilities and their features."""
        self._counts.update(found.argmax(axis=1).tolist())
        kept, seen = (np.array(rows) % math.ceil(total / n) == 0 for n in (MAX_IMAGES, LOOKED_AT))
        self._sample += zip(found[kept], features[kept], strict=True)
        self._looks += list(looks(pixels[seen]))

    def summary(self) -> Config:
        names, metrics, images = self.run.class_names, self.run.metrics, self._counts.total()
        shares = np.array([self._counts[place] for place in range(len(names))]) / images
        before = metrics.get("predicted_shares") or (metrics.get("auto") or {}).get("class_shares")
        ranges, interval = np.tile([[0.0], [1.0]], len(names)), np.array([0.0, 1.0])
        unknown, reading = float(shares[-1] * (names[-1] == UNKNOWN)), self._reading()
        if reading:
            known = [names[found.argmax()] != UNKNOWN for found, _ in self._sample]
            unknown += float((reading.foreign & known).mean())
            ends = np.divide((metrics.get("auto") or {}).get("estimated_interval", [0, 100]), 100)
            if self.own and ends.tolist() != [0, 1]:
                interval, ranges = (
                    reading.interval(self.own, ends.tolist()),
                    reading.share_intervals(shares),
                )
        estimate = reading.estimate if reading and self.own else None
        action, advice = self._advice(reading, unknown - (before or {}).get(UNKNOWN, 0))
        return {
            "images": images,
            "skipped": self.skipped,
            "estimated_accuracy": estimate and round(100 * estimate, 1),
            "estimated_interval": (100 * interval).round(1).tolist(),
            "own_estimated_accuracy": self.own and round(100 * self.own, 1),
            "class_shares": dict(zip(names, shares.round(4).tolist(), strict=True)),
            "class_share_intervals": dict(zip(names, ranges.T.round(4).tolist(), strict=True)),
            "class_share_changes": before
            and {y: round(float(x) - before[y], 4) for y, x in zip(names, shares, strict=True)},
            "unknown_share": round(unknown, 4),
            "action": action,
            "advice": advice,
        }

    def _reading(self) -> Reading | None:
        if not self.usual or len(self._sample) < FEWEST_IMAGES or self._is_frozen():
            return None
        found, features = map(np.array, zip(*self._sample, strict=True))
        source = load_statistics(self.run.directory.class_statistics, ClassStatistics)
        return Reading.of(found.max(axis=1), self.usual.distances(features, source))

    def _is_frozen(self) -> bool:
        """Whether a batch that is large enough to judge only repeats a few images."""
        different = len({features.astype("float16").tobytes() for _, features in self._sample})
        return len(self._sample) >= FEWEST_IMAGES > 2 * different

    def _advice(self, reading: Reading | None, more_foreign: float) -> tuple[str, str]:
        if self.skipped > ALARM * (self.skipped + self._counts.total()):
            return (
                "camera",
                f"Look at the camera or its storage: {self.skipped} files were skipped.",
            )
        if self.usual and self._is_frozen():
            return "camera", "Look at the camera: these images are nearly all the same."
        if not self.usual:
            return (
                "unknown",
                "This run has no statistics of its target, so it cannot judge a batch.",
            )
        if not reading:
            return "unknown", f"The batch is too small to judge: that takes {FEWEST_IMAGES} images."
        run = self.run
        start = shlex.quote(
            run.config["parent"] if "distillation" in run.metrics else str(run.path)
        )
        adapt, label = (f"keras-vda {step} {start} --target IMAGES" for step in ("adapt", "label"))
        has_fallen = self.own - reading.estimate > ALARM if self.own else reading.has_moved
        fault = self.usual.camera_fault(np.median(self._looks, axis=0)) if self._looks else None
        if has_fallen and fault:
            return "camera", (
                f"Look at the camera: these images are much {fault} than the run's, "
                f"and its answers may be wrong. Only if they are meant to be so, run: {adapt}"
            )
        if has_fallen and reading.has_moved:
            return "adapt", (
                "These images do not look like the run's, and its answers may be wrong. If they "
                f"are sharp and well lit, adapt to them: {adapt}"
            )
        if more_foreign > ALARM or has_fallen:
            cause = "Many of these images look foreign"
            cause = cause if more_foreign > ALARM else "The model is less sure of these images"
            return "label", f"{cause}. Label some of them: {label}"
        return "nothing", "The model needs no change."
