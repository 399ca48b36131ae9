"""Labels the target: the candidates' logits, self-training, and the search for foreign images."""

from typing import NamedTuple

import numpy as np

from keras_vda.auto.candidates import CANDIDATES
from keras_vda.auto.candidates.probe import LOGIT_SCALE
from keras_vda.auto.graph import Graph
from keras_vda.auto.problem import Problem
from keras_vda.auto.self_training import self_train
from keras_vda.auto.unknown import Detector, Scores, voted
from keras_vda.common import Array


class Labelling(NamedTuple):
    """Each array has a row for each target image."""

    logits: Array  # with one more column, the last, if any image is foreign
    aligned: Array  # the candidates' logits with the offset removed, before self-training
    scores: Scores
    foreign: Array


class Labeller:
    """Works out what the closed and the open labelling share.

    Attributes:
        candidates: The weights of those that have something to say.
        closed: The labelling that takes every image for one of the source's classes.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self._graph = problem, Graph(problem.target - problem.target.mean(axis=0))
        proposed = {name: candidate(problem) for name, candidate in CANDIDATES.items()}
        self.candidates = {name: each for name, each in proposed.items() if each is not None}
        total = np.sum(list(self.candidates.values()), axis=0)
        self._weights = total - total.mean(axis=1, keepdims=True)
        self._detector = Detector(problem, self._graph, self._weights)
        self.closed = self._without(np.zeros(len(problem.target), bool))

    def opened(self) -> Labelling:
        """The labelling of a target that holds foreign images.

        They distort the offset and draw others after them, so the first that are found are set
        aside, and the search is repeated.
        """
        found = self._without(self.closed.scores.foreign())
        classes = self.problem.num_classes
        labels = np.where(found.scores.foreign(), classes, found.logits.argmax(axis=1))
        foreign = voted(self.problem.target, labels, classes)
        if foreign.all() or not foreign.any():
            return self.closed
        # Positive for just the foreign images, and the more so the more of their neighbours are.
        lead = LOGIT_SCALE * (foreign + self._graph.smoothed(foreign.astype("float32")) - 1)
        logits = np.column_stack([found.logits, found.logits.max(axis=1) + lead])
        return found._replace(logits=logits, foreign=foreign)

    def _without(self, foreign: Array) -> Labelling:
        problem, weights = self.problem, self._weights
        adapted = self_train(problem.target[~foreign], problem.centers, weights)
        aligned = (problem.target - adapted.offset) @ weights
        logits = aligned.copy()
        logits[~foreign] = adapted.logits
        return Labelling(logits, aligned, self._detector.scores(aligned), foreign)
