"""The report's figures. None draws a user's text, which only the browser has the fonts for."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.manifold import TSNE

from keras_vda.common import Array, Config

SIZE = (4.4, 3.1)
BEFORE, AFTER, SOURCE = "#9aa3ad", "#1f6fd0", "#e0902f"


def loss_curves(rows: Sequence[Config]) -> Figure:
    """One stage's total loss and its terms."""
    figure, axes = canvas()
    steps = [row["step"] for row in rows]
    marker = "." if len(rows) < 5 else None
    terms = [name for name in rows[0] if "_loss" in name]
    axes.plot(steps, [row["loss"] for row in rows], color="#222", label="total", marker=marker)
    for name in terms if len(terms) > 1 else ():
        label = name.replace("_loss", "").replace("_", " ")
        axes.plot(steps, [row[name] for row in rows], linewidth=1.2, label=label, marker=marker)
    axes.set(xlabel="step", ylabel="loss", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    figure.legend(frameon=False, fontsize=8, ncols=3, loc="outside upper center")
    return figure


def confidence_histogram(probabilities: dict[str, Array]) -> Figure:
    figure, axes = canvas()
    for (name, values), color in zip(probabilities.items(), (AFTER, BEFORE), strict=False):
        weights = np.full(len(values), 1 / len(values))
        top = values.max(axis=1).clip(0, 1)
        axes.hist(top, 20, range=(0, 1), weights=weights, color=color, alpha=0.65, label=name)
    axes.set(xlabel="probability of the predicted class", ylabel="target images")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(frameon=False, fontsize=8, loc="upper left")
    return figure


def domain_map(source: Array, target: Array) -> Figure:
    """A t-SNE map of both domains' features."""
    features = np.concatenate([source, target])
    points = np.zeros((len(features), 2))
    if np.ptp(features, axis=0).any():  # t-SNE cannot place points that are all the same
        perplexity = min(30.0, (len(features) - 1) / 3)
        start = "pca" if features.shape[1] > 1 else "random"
        tsne = TSNE(perplexity=perplexity, init=start, max_iter=500, random_state=0)
        points = tsne.fit_transform(features)
    figure, axes = canvas()
    (x, y), count = points.T, len(source)
    axes.scatter(x[:count], y[:count], s=16, color=SOURCE, alpha=0.7, lw=0, label="source")
    axes.scatter(x[count:], y[count:], s=14, color=AFTER, marker="x", lw=0.9, label="target")
    axes.set_axis_off()
    figure.legend(frameon=False, fontsize=8, ncols=2, loc="outside upper center")
    return figure


def confusion_image(confusion: Array) -> Figure:
    """Rows are scaled to sum to one. Classes go by their number."""
    figure = Figure(figsize=(4.4, 4.0), layout="constrained")
    axes = figure.subplots()
    shares = confusion / confusion.sum(axis=1, keepdims=True).clip(1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted class", ylabel="true class")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(12, integer=True))
    figure.colorbar(image, shrink=0.7, format=PercentFormatter(1))
    return figure


def canvas() -> tuple[Figure, Axes]:
    figure = Figure(figsize=SIZE, layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    return figure, axes
