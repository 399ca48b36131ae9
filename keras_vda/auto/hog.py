"""Histograms of oriented gradients (HOG): where an image's edges lie and which way they run.

A backbone that has learnt from photos ignores much of that, and it is all there is to a digit or a
symbol. They only help to label the target: the classifier never needs them.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from keras_vda.auto.neighborhood import Neighborhood
from keras_vda.common import Array
from keras_vda.data.images import ImagePath
from keras_vda.data.views import load_pixels

SIDE = 32  # pixels
CELLS = 6  # to a side
DIRECTIONS = 8
NEIGHBORS = 3
LEAST_RESEMBLANCE = 0.81


def read_hog(paths: Sequence[ImagePath], view: str) -> Array:
    return hog(load_pixels(paths, SIDE, view).mean(axis=-1, dtype="float32"))


def hog(grey: Array) -> Array:
    """For each square image, histograms of oriented gradients at unit length.

    An edge has a direction but no sign, so an image and its negative are alike.
    """
    down, across = np.gradient(grey, axis=(1, 2))
    strength, doubled_angle = np.hypot(down, across), 2 * np.arctan2(down, across)
    places = (np.arange(grey.shape[1]) + 0.5) / grey.shape[1] * CELLS - 0.5
    in_cell = np.maximum(0, 1 - np.abs(places - np.arange(CELLS)[:, None]))
    histograms = [
        in_cell @ (strength * np.maximum(0, np.cos(doubled_angle - direction)) ** 3) @ in_cell.T
        for direction in np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False)
    ]
    return normalize(np.sqrt(np.stack(histograms, axis=-1)).reshape(len(grey), -1)).astype("f4")


def purity(rows: Array, labels: Array) -> float:
    """The share of the rows' nearest neighbours that are of their own class."""
    search = NearestNeighbors(n_neighbors=min(NEIGHBORS, len(rows) - 1), algorithm="brute")
    nearest = search.fit(normalize(rows)).kneighbors(return_distance=False)
    return float((labels[nearest] == labels[:, None]).mean())


def framed_alike(source: Array, labels: Array, target: Array) -> bool:
    """If the target's shapes are moved or turned, their histograms group them by that instead."""
    return Neighborhood(source, labels, target).resemblance() >= LEAST_RESEMBLANCE
