"""What `distill` found. A student is meant to match its teacher, not to improve on it."""

import numpy as np

from keras_vda.common import Config
from keras_vda.data.tasks import Task
from keras_vda.errors import abridged
from keras_vda.reporting.outcome import Outcome, Snapshot
from keras_vda.verdict import paired_gain

LOW_AGREEMENT = 80.0  # in percent


class StudentOutcome(Outcome):
    """`figures` become `distillation` in `metrics.json`."""

    def __init__(
        self,
        task: Task,
        student: Snapshot,
        teacher: Snapshot,
        history: list[Config],
        figures: Config,
    ) -> None:
        super().__init__(task, student, teacher, None, history, compared_with="the teacher")
        self.figures = figures

    def metrics(self) -> Config:
        return super().metrics() | {"distillation": self.figures}

    def _verdict(self) -> Config:
        own, verdict = self.figures, super()._verdict()
        headline = (
            f"The student agrees with its teacher on {own['agreement']:.1f} % of "
            f"{own['held_back_images']} target images that were held back from its training."
        )
        low, high = own["agreement_interval"]
        text = (
            f"{headline} The 95 % interval is {low:.0f} to {high:.0f} %. "
            f"The student is {own['megabytes']:.1f} MB (the teacher "
            f"{own['teacher_megabytes']:.1f} MB), and takes {own['milliseconds']:.0f} ms an image "
            "in Keras on this machine."
        )
        if evidence := self.evidence():
            gain = paired_gain(*evidence)
            text += (
                f" On {gain.images} labelled target images, most of which it was trained on "
                f"without their labels, it is {gain.points:+.1f} points from the teacher."
            )
        elif verdict["result"] != "collapsed":
            verdict["result"] = "unknown"  # label-free scores cannot compare two backbones
        return verdict | {"headline": headline, "text": text}

    def _warnings(self) -> list[str]:
        lost = np.setdiff1d(self.before.argmax(axis=1), self.after.argmax(axis=1))
        if self.figures["agreement"] >= LOW_AGREEMENT and not len(lost):
            return []
        names = abridged(self.outputs[place] for place in lost)
        fault = f"never answers {names}, unlike" if len(lost) else "often differs from"
        return [
            f"The student {fault} its teacher. More target images help most, and they need no "
            "labels: give them as --target. Or try --backbone dinov2-small-patches."
        ]
