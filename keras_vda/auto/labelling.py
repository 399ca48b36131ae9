"""Labels the target: the candidates' logits, the class shares, self-training, foreign images."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from keras_vda.auto.candidates import CANDIDATES
from keras_vda.auto.candidates.probe import LOGIT_SCALE, optimism
from keras_vda.auto.gaussians import Logits
from keras_vda.auto.problem import Problem, class_means
from keras_vda.auto.self_training import LeaveOneOut, self_train
from keras_vda.auto.shares import Mixture, Posterior, rare_class_bias
from keras_vda.auto.unknown import novelty, voted
from keras_vda.common import Array
from keras_vda.data.labels.shares import class_shares

# Labels are too risky if the other hypotheses under which they lose so much have so much weight.
LOSS, RISK = 0.02, 0.25
LONGEST_STEP = 0.85  # towards the self-trained logits, which alone lose more of the rare classes
NO_ROWS = np.empty(0, int)


class Labelling(NamedTuple):
    """Each array has a row for each target image.

    Attributes:
        logits: With one more column, the last, if any image is foreign.
        aligned: The candidates' logits with the offset removed, before self-training.
        is_cautious: Whether self-training was too risky to follow all the way.
    """

    logits: Array
    aligned: Array
    foreign: Array
    posterior: Posterior
    is_cautious: bool = False


class Labeller:
    """Works out what all labellings of a problem share.

    Attributes:
        candidates: The weights of those that have something to say.
        weights: Their sum, whose logits add up to zero.
        logits: Those of the target.
        unadapted: The same; or the old model's, if there is one.
        noise: The standard deviation of a logit within a source class.
        kappa: The accuracy on source images that it has not seen: 0 for chance, and 1 if perfect.
    """

    def __init__(self, problem: Problem) -> None:
        proposed = {name: candidate(problem) for name, candidate in CANDIDATES.items()}
        self.candidates = {name: each for name, each in proposed.items() if each is not None}
        total = np.sum(list(self.candidates.values()), axis=0)
        self.problem, self.weights = problem, total - total.mean(axis=1, keepdims=True)
        self.logits = self.unadapted = problem.target @ self.weights
        if problem.old_logits is not None:
            self.unadapted = problem.old_logits[len(problem.source) :]
        held_out = problem.source @ self.weights - optimism(problem, self.candidates["probe"])
        residuals = held_out - class_means(held_out, problem.labels)[problem.labels]
        self.noise = max(float(residuals.std()), 0.1)
        right = class_means(held_out.argmax(axis=1) == problem.labels, problem.labels)
        self.kappa = max(float(right.sum() - 1) / (len(right) - 1), 0)
        self.mixture = Mixture(problem, Logits(problem, self.weights, held_out), self.unadapted)
        self.votes = LeaveOneOut(problem.target)

    @cached_property
    def closed(self) -> Labelling:
        """The labelling that takes every image for one of the source's classes."""
        return self._without(np.zeros(len(self.logits), bool), self.votes)

    @cached_property
    def novelty(self) -> Array:
        aligned = self._aligned(~self.closed.foreign, class_shares(self.closed.logits))
        labels = self.closed.logits.argmax(axis=1)
        return novelty(self.problem, aligned, labels, self.unadapted, self.noise)

    def opened(self, chances: Array, foreign: Array | None = None) -> tuple[Labelling, float]:
        """The labelling with foreign images, and how strongly the target calls for it.

        They distort the offset and draw others after them, so they are set aside.

        Args:
            chances: Each image's, of being foreign.
            foreign: Flags, in place of the vote.
        """
        foreign = voted(self.votes, self.closed.logits, chances) if foreign is None else foreign
        if foreign.all() or not foreign.any():
            return self.closed, 0.0
        found = self._without(foreign, LeaveOneOut(self.problem.target[~foreign]))
        # Positive for just the foreign images, and the more so the more of the others agree.
        agreeing = (foreign.mean() + self.votes.predict(foreign[:, None])[:, 0]).clip(0.01, 0.99)
        lead = LOGIT_SCALE * (foreign + agreeing - 1)
        logits = np.c_[found.logits, found.logits.max(axis=1) + lead]
        return found._replace(logits=logits), float((foreign * chances).mean())

    def aligned(
        self, foreign: Array, rows: Array = NO_ROWS, labels: Array = NO_ROWS
    ) -> tuple[Array, Posterior]:
        """The logits without the offset. `rows` are known to have `labels`."""
        posterior = self.mixture.posterior(~foreign, rows, labels)
        return self._aligned(~foreign, posterior.mean), posterior

    def _aligned(self, known: Array, shares: Array) -> Array:
        offset = self.logits[known].mean(axis=0) - shares @ self.problem.centers @ self.weights
        return self.logits - offset

    def _without(self, foreign: Array, votes: LeaveOneOut) -> Labelling:
        aligned, posterior = self.aligned(foreign)
        logits, centers = aligned.copy(), self.problem.centers @ self.weights
        logits[~foreign] = self_train(aligned[~foreign], votes, posterior.mean, centers)
        # As far from the unadapted model as is safe.
        known = posterior._replace(memberships=posterior.memberships[:, ~foreign])
        before = known.accuracies(self.unadapted[~foreign].argmax(axis=1))
        rarest = len(centers) * posterior.mean.min()
        rules_out = self.problem.stated_shares is not None and rarest < 0.01
        for step in np.linspace(LONGEST_STEP, 0, 18):
            blend = step * logits + (1 - step) * self.unadapted
            losses = before - known.accuracies(blend[~foreign].argmax(axis=1))
            # The mixture cannot see what self-training mends, so what the likeliest hypothesis
            # faults is no risk. But a user's 100 % is a rough figure, and must not empty a class.
            losses -= 0 if rules_out else max(losses[posterior.weights.argmax()], 0)
            if posterior.weights @ (losses > LOSS) <= RISK:
                break
        if self.problem.stated_shares is None:
            blend += rare_class_bias(blend[~foreign], self.unadapted[~foreign], known)
        return Labelling(blend, aligned, foreign, posterior, bool(step < LONGEST_STEP))
