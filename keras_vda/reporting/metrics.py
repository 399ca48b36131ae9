"""Accuracy in its several forms. All figures are in percent."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from keras_vda.common import UNLABELLED, Array, Config
from keras_vda.data.labels.names import UNKNOWN, with_unknown
from keras_vda.data.tasks import Task
from keras_vda.verdict import Z_95, balanced_accuracy


def accuracy(labels: Array, predicted: Array) -> float | None:
    known = labels != UNLABELLED
    return round(100 * float((labels == predicted)[known].mean()), 4) if known.any() else None


def wilson(share: Any, count: Any, z: float = Z_95) -> Array:
    """The ends of Wilson's interval for a share of so many, which need not be a whole number."""
    middle = share + z**2 / (2 * count)
    margin = z * np.sqrt(share * (1 - share) / count + z**2 / (4 * count**2))
    return (np.array([middle - margin, middle + margin]) / (1 + z**2 / count)).clip(0, 1)


def wilson_interval(correct: float, images: int) -> list[float]:
    """The 95 % interval of an accuracy that was measured on a random sample.

    >>> [round(end, 1) for end in wilson_interval(27, 30)]
    [74.4, 96.5]
    """
    return (100 * wilson(correct / images, images)).round(4).tolist()


def detection_figures(labels: Array, probabilities: Array, names: Sequence[str]) -> Config:
    """For each class against the others, if the labels have both. Each has its 95 % interval.

    An area's is that of a share of the rarer side's images, whose variance is no smaller.
    """
    figures, predicted = {}, probabilities.argmax(axis=1)
    for place, name in enumerate(names[: probabilities.shape[1]]):
        is_own, scores = labels == place, probabilities[:, place]
        is_answer, own = predicted == place, int(is_own.sum())
        if not 0 < own < len(labels):
            continue
        right, answers = (is_own & is_answer).sum(), int(is_answer.sum())
        shares = {
            "precision": (right / max(answers, 1), answers),
            "recall": (right / own, own),
            "roc_auc": (roc_auc_score(is_own, scores), min(own, len(labels) - own)),
            "average_precision": (average_precision_score(is_own, scores), own),
        }
        figures[name] = {
            key + suffix: value if count else None
            for key, (share, count) in shares.items()
            for suffix, value in (
                ("", round(100 * float(share), 4)),
                ("_interval", count and wilson_interval(share * count, count)),
            )
        }
    return figures


def task_accuracy(task: Task, labels: Array, predicted: Array) -> float | None:
    """Over all images, or for VisDA the mean over classes."""
    if not task.by_class:
        return accuracy(labels, predicted)
    return classification_figures(labels, predicted, task.class_names)["mean_class_accuracy"]


def h_score(labels: Array, predicted: Array, class_names: Sequence[str]) -> float | None:
    """The harmonic mean of the known classes' mean accuracy and the share of unknowns found.

    None unless the labels have both.

    >>> h_score(np.array([0, 1, 2, 2]), np.array([0, 1, 2, 0]), ["cat", "dog"])
    66.6667
    """
    present = np.unique(labels[labels != UNLABELLED]).tolist()
    recalls = {label: (predicted[labels == label] == label).mean() for label in present}
    found = recalls.pop(with_unknown(class_names).index(UNKNOWN), None)
    if found is None or not recalls:
        return None
    known = np.mean(list(recalls.values()))
    return round(float(200 * known * found / max(known + found, 1e-12)), 4)


def confusion_matrix(labels: Array, predicted: Array, num_classes: int) -> Array:
    """Rows are true classes and columns predicted ones. Other labels are left out."""
    known = (labels != UNLABELLED) & (labels < num_classes)
    counts = np.bincount(labels[known] * num_classes + predicted[known], minlength=num_classes**2)
    return counts.reshape(num_classes, num_classes)


def classification_figures(labels: Array, predicted: Array, class_names: Sequence[str]) -> Config:
    """`UNKNOWN` follows the classes if a label or a prediction needs it."""
    if len(class_names) in labels or len(class_names) in predicted:
        class_names = with_unknown(class_names)
    score = h_score(labels, predicted, class_names)
    confusion = confusion_matrix(labels, predicted, len(class_names))
    per_class = {
        name: {"images": int(row.sum()), "accuracy": round(100 * float(row[i] / row.sum()), 4)}
        for i, (name, row) in enumerate(zip(class_names, confusion, strict=True))
        if row.any()
    }
    return ({} if score is None else {"h_score": score}) | {
        "images": int(confusion.sum()),
        "accuracy": accuracy(labels, predicted),
        "mean_class_accuracy": balanced_accuracy(labels, predicted) if per_class else None,
        "per_class": per_class,
        "classes": list(class_names),
        "confusion": confusion.tolist(),
    }


def commonest_confusions(
    confusion: Sequence[Sequence[int]], class_names: Sequence[str], limit: int = 10
) -> list[tuple[str, str, int]]:
    errors = np.array(confusion)
    np.fill_diagonal(errors, 0)
    worst = np.unravel_index(np.argsort(-errors, axis=None, kind="stable")[:limit], errors.shape)
    cells = zip(*worst, strict=True)
    return [(class_names[i], class_names[j], int(errors[i, j])) for i, j in cells if errors[i, j]]
