"""Figures. The report's hold none of a user's text, since only the browser has every font."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.manifold import TSNE
from sklearn.metrics import precision_recall_curve, roc_curve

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


def ranking_curves(scores: dict[str, tuple[Array, Array]], is_roc: bool) -> Figure:
    """For each class, from a flag for its images and every image's probability of it."""
    figure, axes = canvas()
    for is_own, own in scores.values():
        x, y = roc_curve(is_own, own)[:2] if is_roc else precision_recall_curve(is_own, own)[1::-1]
        axes.plot(x, y, linewidth=1.2, drawstyle="default" if is_roc else "steps-post")
    labels = ("false-alarm rate", "recall") if is_roc else ("recall", "precision")
    axes.set(xlabel=labels[0], ylabel=labels[1], xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    # Numbers, since matplotlib lacks the letters of many languages.
    axes.legend(axes.lines, list(scores), title="class no.", frameon=False, fontsize=8)
    return figure


def domain_map(source: Array, target: Array) -> Figure:
    """A t-SNE map of both domains' features."""
    figure, axes = canvas()
    draw_domains(axes, source, target)
    figure.legend(frameon=False, fontsize=8, ncols=2, loc="outside upper center")
    return figure


def draw_domains(axes: Axes, source: Array, target: Array) -> None:
    features = np.concatenate([source, target])
    points = np.zeros((len(features), 2))
    if np.ptp(features, axis=0).any():  # t-SNE cannot place points that are all the same
        perplexity = min(30.0, (len(features) - 1) / 3)
        start = "pca" if features.shape[1] > 1 else "random"
        tsne = TSNE(perplexity=perplexity, init=start, max_iter=500, random_state=0)
        points = tsne.fit_transform(features)
    (x, y), count = points.T, len(source)
    axes.scatter(x[:count], y[:count], s=16, color=SOURCE, alpha=0.7, lw=0, label="source")
    axes.scatter(x[count:], y[count:], s=14, color=AFTER, marker="x", lw=0.9, label="target")
    axes.set_axis_off()


def error_matrices(matrices: Mapping[str, Array]) -> Figure:
    """Each `error_matrix` under its title. Classes go by their number."""
    figure, row = panels(len(matrices), (4.4, 4.0) if len(matrices) == 1 else (3.2, 3.2))
    for axes, (title, shares) in zip(row, matrices.items(), strict=True):
        # A root scale, or scattered errors would be too faint to see.
        image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1))
        axes.set(xlabel="predicted class", ylabel="true class", title=title)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(8, integer=True))
    figure.colorbar(image, ax=row, shrink=0.7, format=PercentFormatter(1))
    return figure


def curves(lines: Mapping[str, tuple[Sequence[int], Sequence[float]]], label: str) -> Figure:
    """Values by step, such as each method's accuracy as it converges."""
    figure, axes = canvas()
    for name, (steps, values) in lines.items():
        axes.plot(steps, values, label=name, marker=".", markersize=4, linewidth=1.2)
    axes.set(xlabel="step", ylabel=label)
    figure.legend(frameon=False, fontsize=8, ncols=4, loc="outside upper center")
    return figure


def threshold_curve(rows: Sequence[Config]) -> Figure:
    """FixBi's confidence thresholds, from its history."""
    steps, titles = [row["step"] for row in rows], {"sd": "source", "td": "target"}
    lines = {
        f"{title}-dominant": (steps, [row[f"threshold_{side}"] for row in rows])
        for side, title in titles.items()
    }
    return curves(lines, "confidence threshold")


def bars(measures: Mapping[str, Mapping[str, float]]) -> Figure:
    """A panel for each measure, with a bar for each method."""
    figure, row = panels(len(measures), (4.2, 2.8))
    for axes, (title, values) in zip(row, measures.items(), strict=True):
        axes.bar_label(axes.bar(list(values), list(values.values()), color=AFTER), fmt="%.2f")
        axes.set(title=title, ymargin=0.12)
    return figure


def class_bars(class_names: Sequence[str], accuracies: Mapping[str, Array]) -> Figure:
    figure, (axes,) = panels(1, (7.0, 3.4))
    places, width = np.arange(len(class_names)), 0.8 / len(accuracies)
    for i, (name, values) in enumerate(accuracies.items()):
        axes.bar(places + (i + 0.5) * width - 0.4, values, width, label=name)
    axes.set_xticks(places, class_names, rotation=30, ha="right", parse_math=False)
    axes.set(ylabel="accuracy (%)")
    figure.legend(frameon=False, fontsize=8, ncols=2, loc="outside upper center")
    return figure


def panels(count: int, size: tuple[float, float], **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(count * size[0], size[1]), layout="constrained")
    row = list(figure.subplots(1, count, squeeze=False, **options)[0])
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    return figure, row


def canvas() -> tuple[Figure, Axes]:
    figure, (axes,) = panels(1, SIZE)
    return figure, axes
