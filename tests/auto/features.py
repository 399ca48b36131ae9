"""Generated features of two domains."""

import numpy as np
from sklearn.preprocessing import normalize

from keras_vda.auto.confidence import Calibration
from keras_vda.auto.problem import Problem
from keras_vda.networks.backbones import FULL

CLASSES, WIDTH = 6, 64
DIRECTIONS = normalize(np.random.default_rng(0).normal(size=(CLASSES + 3, WIDTH)))
CALIBRATION = Calibration.of(FULL)


def draw(counts, rng, noise=0.08):
    labels = np.repeat(np.arange(len(counts)), counts)
    return DIRECTIONS[labels] + rng.normal(0, noise, (len(labels), WIDTH)), labels


def shifted(counts, seed=0, noise=0.08, offset=0.6, texts=None):
    """A problem whose target is moved towards class 0, and its truth. Later classes are foreign."""
    rng = np.random.default_rng(seed)
    (source, labels), (target, truth) = draw([20] * CLASSES, rng), draw(counts, rng, noise)
    target += offset * (DIRECTIONS[0] + DIRECTIONS[-1])
    return Problem.of(source, labels, target, [WIDTH], texts), truth.clip(max=CLASSES)


def accuracy(scores, truth):
    return (scores.argmax(axis=1) == truth).mean()
