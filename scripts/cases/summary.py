"""Turns the predictions that `auto_accuracy.py` kept into Markdown tables."""

from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from cases.catalogue import DRAWN
from keras_vda.auto.confidence import COEFFICIENTS
from keras_vda.common import Array
from keras_vda.reporting.outcome import TELLING_DIFFERENCE

BINS = 15
FLOOR_DRAWS = 50
CANDIDATES = ("source-only", "aligned", "mcc", "mcc-2", "mcc-strong", "mcc-strong-2")
COLUMNS = (
    "source-only",
    "mcc",
    "best candidate",
    "auto",
    "estimate",
    "estimate's error",
    "ECE",
    "ECE's floor",
)


def summarize(files: dict[tuple[str, str], list[Path]]) -> None:
    """`files` has each seed's file, by the kind and the name of the case."""
    runs = {key: [_figures(file) for file in own] for key, own in files.items()}
    cases = {key: _mean(own) for key, own in runs.items()}
    _table("Case", {name: figures for (_, name), figures in cases.items()})
    kinds = dict.fromkeys(kind for kind, _ in cases)
    groups = {kind: [row for key, row in cases.items() if key[0] == kind] for kind in kinds}
    groups["all listed"] = [row for (kind, _), row in cases.items() if kind != DRAWN]
    _table("Kind", {f"{kind} ({len(rows)})": _mean(rows) for kind, rows in groups.items() if rows})
    for (_, name), row in cases.items():
        if row["source-only"] - row["auto"] > max(1, 200 / row["images"]) + 1e-9:
            print(f"{name}: {row['source-only'] - row['auto']:.1f} below source-only")
        if row["mcc"] - row["source-only"] >= 10 and row["mcc"] - row["auto"] > 1:
            print(f"{name}: {row['mcc'] - row['auto']:.1f} short of MCC's large gain")
    listed = [run for (kind, _), own in runs.items() if kind != DRAWN for run in own]
    hopeful = [run for run in listed if run["coherence gain"] > TELLING_DIFFERENCE]
    signs = Counter(np.sign(row["auto"] - row["source-only"]) for row in hopeful)
    print(
        f"Agreement rose in {len(hopeful)} of {len(listed)} runs: it helped in {signs[1]}, "
        f"and hurt in {signs[-1]}"
    )


def fit_confidence(files: list[Path]) -> None:
    """Print the logistic regression of being right on the features. Every case weighs the same."""
    runs = [dict(np.load(file)) for file in files]
    features = np.concatenate([run["features"] for run in runs])
    right = np.concatenate([run["chosen"] == run["labels"] for run in runs])
    weights = np.concatenate(
        [np.full(len(run["features"]), 100 / len(run["features"])) for run in runs]
    )
    model = LogisticRegression(max_iter=1000).fit(features, right, weights)
    print(dict(zip(COEFFICIENTS, model.coef_[0].round(2).tolist(), strict=True)))
    print(f"Intercept {model.intercept_[0]:.2f}")


def calibration_error(probabilities: Array, labels: Array) -> float:
    """The expected calibration error in percent, over bins of equal width."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return 100 * float(np.abs(np.bincount(bins, confidence - right)).sum()) / len(labels)


def _noise_floor(probabilities: Array) -> float:
    """The ECE that so few images would show if these confidences were exactly right."""
    rng, classes = np.random.default_rng(0), probabilities.argmax(axis=1)
    right = rng.random((FLOOR_DRAWS, len(classes))) < probabilities.max(axis=1)
    return float(
        np.mean([calibration_error(probabilities, y) for y in np.where(right, classes, -1)])
    )


def _figures(file: Path) -> dict[str, float]:
    with np.load(file) as saved:
        labels, estimate = saved["labels"], 100 * float(saved["estimate"])
        names = [name for name in (*CANDIDATES, "auto") if name in saved]
        found = {name: 100 * (saved[name].argmax(axis=1) == labels).mean() for name in names}
        return found | {
            "mcc": found.get("mcc", np.nan),  # without a shift it is not trained
            "best candidate": max(found.get(name, 0) for name in CANDIDATES),
            "estimate": estimate,
            "estimate's error": abs(estimate - found["auto"]),
            "ECE": calibration_error(saved["auto"], labels),
            "ECE's floor": _noise_floor(saved["auto"]),
            "coherence gain": float(saved["coherence_gain"]),
            "images": len(labels),
        }


def _mean(rows: list[dict[str, float]]) -> dict[str, float]:
    return {key: float(np.mean([row[key] for row in rows])) for key in (*COLUMNS, "images")}


def _table(title: str, rows: dict[str, dict[str, float]]) -> None:
    print(f"| {' | '.join([title, *COLUMNS])} |\n|{'---|' * (1 + len(COLUMNS))}")
    for name, row in rows.items():
        cells = ["" if np.isnan(row[column]) else f"{row[column]:.2f}" for column in COLUMNS]
        print(f"| {' | '.join([name, *cells])} |")
    print()
