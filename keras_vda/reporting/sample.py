"""What a random labelled sample says of all the images that it was drawn from.

That is prediction-powered inference (PPI++; Angelopoulos et al., 2023): the model's mean over all,
corrected by its errors on the sample. A poor model widens the range, but does not bias it.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from keras_vda.auto.confidence import COVERAGE
from keras_vda.common import Array, Config
from keras_vda.reporting.metrics import wilson

Z = ndtri((1 + COVERAGE) / 2)
DOUBT = Z**2  # in each sum of squares, as in Wilson's: a sample without errors proves no perfection


def corrected_figures(
    labels: Array, probabilities: Array, answers: Array, confidences: Array, names: Sequence[str]
) -> Config:
    """The class shares, and the accuracy in percent, each with its 80 % range.

    Args:
        labels: Of the sample, whose `probabilities` follow.
        answers: The model's classes for all the images, whose `confidences` follow.
    """
    one_hot, predicted = np.eye(len(names)), probabilities.argmax(axis=1)
    truth = np.c_[one_hot[labels], predicted == labels]
    guess = np.c_[one_hot[predicted], probabilities.max(axis=1)]
    shares = np.bincount(answers, minlength=len(names)) / len(answers)
    means, variances = (
        np.r_[shares, confidences.mean()],
        np.r_[shares - shares**2, confidences.var()],
    )
    covariances = ((truth - truth.mean(axis=0)) * guess).mean(axis=0)
    trust = (covariances / (guess.var(axis=0) + 1e-12)).clip(0, 1)
    errors, count = truth - trust * guess, len(labels)
    estimates = (trust * means + errors.mean(axis=0)).clip(0, 1)
    # Wilson's interval, for as many labels as would be this exact without the model.
    remaining = count * (errors.var(axis=0) + trust**2 * variances * count / len(answers))
    effective = count * ((count * truth.var(axis=0) + DOUBT) / (remaining + DOUBT)).clip(1)
    ranges = wilson(estimates, effective, Z).T.round(4)
    estimates[:-1] /= estimates[:-1].sum()
    return {
        "estimated_accuracy": round(100 * float(estimates[-1]), 1),
        "estimated_interval": (100 * ranges[-1]).round(1).tolist(),
        "class_shares": dict(zip(names, estimates[:-1].round(4).tolist(), strict=True)),
        "class_share_intervals": dict(zip(names, ranges[:-1].tolist(), strict=True)),
    }
