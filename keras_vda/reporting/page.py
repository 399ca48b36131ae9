"""Fills `report.html`: one file, with its pictures inside."""

import base64
import io
from itertools import groupby
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from keras_vda.common import Array, Config
from keras_vda.data.labels.shares import class_shares
from keras_vda.reporting import plots
from keras_vda.reporting.diagnostics import error_matrix
from keras_vda.reporting.metrics import (
    classification_figures,
    commonest_confusions,
    detection_figures,
)
from keras_vda.reporting.outcome import Outcome
from keras_vda.reporting.templates import render
from keras_vda.reporting.thumbnails import thumbnail
from keras_vda.selection import DEFAULT_SCORE, SCORES

THUMBNAILS = 12
THUMBNAIL_SIZE, NEIGHBOR_SIZE = 200, 96
CURVES = 8  # of the rarest classes


def render_report(
    outcome: Outcome, metrics: Config, config: Config, steps: list[tuple[str, str]]
) -> str:
    method, old, skipped = config["method"], outcome.compared_with, outcome.task.skipped
    snapshots = {old: outcome.reference, method: outcome.adapted}
    mixing = [row for row in outcome.history if "threshold_sd" in row]
    changed = np.flatnonzero(outcome.before.argmax(1) != outcome.after.argmax(1))
    return render(
        "report.html",
        metrics=metrics,
        config=config,
        steps=steps,
        estimate=metrics["target_val"] or metrics["auto"],
        adapted=outcome.is_adapted,
        compared_with=old,
        prefix=outcome.prefix,
        skipped=skipped,
        warnings=[text for text in metrics["warnings"] if not text.startswith("Skipped ")],
        sources=[domain.name for domain in outcome.task.sources],
        targets=[domain.name for domain in outcome.task.targets],
        curves={
            stage: picture(plots.loss_curves(list(rows)))
            for stage, rows in groupby(outcome.history, lambda row: row["stage"])
        },
        threshold=picture(plots.threshold_curve(mixing)) if mixing else None,
        confidence=picture(
            plots.confidence_histogram({method: outcome.after} | {old: outcome.before})
        ),
        maps={
            name: picture(plots.domain_map(each.source_embedding, each.target_embedding))
            for name, each in snapshots.items()
            if len(each.source_embedding)
        },
        scores=[name for name in SCORES if name in metrics["scores"]],
        default_score=DEFAULT_SCORE,
        shares=_shares(outcome, metrics["target_val"] or metrics["auto"] or {}),
        least_sure=[
            card | {"nearest": {y: [thumbnail(p, NEIGHBOR_SIZE) for p in own[y]] for y in own}}
            for card, own in zip(
                _cards(outcome, outcome.least_sure()), outcome.nearest, strict=True
            )
        ],
        changed=_cards(outcome, _spread(changed)),
        changed_count=len(changed),
        groups=[
            (len(rows), _cards(outcome, np.array(rows[: THUMBNAILS // 2])))
            for rows in outcome.foreign_groups()[:THUMBNAILS]
        ],
        most_novel=_cards(outcome, np.array(outcome.most_novel()[:THUMBNAILS], int)),
        labelled=_labelled(outcome, method),
    )


def _shares(outcome: Outcome, estimate: Config) -> list[Config]:
    """The predicted ones, beside what `auto` or a labelled sample makes of them."""
    names, after = outcome.outputs, class_shares(outcome.after)
    before = np.append(class_shares(outcome.before), 0)  # it may lack (unknown)
    widest = max(before.max(), after.max())
    return [
        {"name": name, "before": before[i], "after": after[i], "widest": widest}
        | {"estimate": estimate.get("class_shares", {}).get(name, after[i])}
        | {"range": estimate.get("class_share_intervals", {}).get(name)}
        for i, name in enumerate(names)
    ]


def _labelled(outcome: Outcome, method: str) -> Config | None:
    if (evidence := outcome.evidence()) is None:
        return None
    labels, before, after = evidence
    names = outcome.task.class_names
    if len(names) in labels or len(names) in after:
        names = outcome.task.answers
    figures = [classification_figures(labels, predicted, names) for predicted in (before, after)]
    truth, found = outcome.judged()
    detection = detection_figures(truth, found, names)
    rarest = sorted(detection, key=lambda name: figures[1]["per_class"][name]["images"])[:CURVES]
    scores = {
        str(names.index(y)): (truth == names.index(y), found[:, names.index(y)]) for y in rarest
    }
    return {
        "detection": detection,
        "curves": {
            name: picture(plots.ranking_curves(scores, name == "ROC"))
            for name in ("ROC", "Precision and recall")
            if scores
        },
        "before": figures[0],
        "after": figures[1],
        "confusions": commonest_confusions(figures[1]["confusion"], names, limit=5),
        "matrices": {
            name: picture(plots.error_matrices({"": error_matrix(labels, predicted, len(names))}))
            for name, predicted in {outcome.compared_with: before, method: after}.items()
        },
    }


def _spread(rows: Array) -> Array:
    """A few rows from all over, since neighbours in a folder look alike."""
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), THUMBNAILS)).astype(int)]


def _cards(outcome: Outcome, rows: Array) -> list[Config]:
    names = outcome.task.answers
    return [
        {
            "image": thumbnail(outcome.paths[row], THUMBNAIL_SIZE),
            "path": outcome.names[row],
            "file": Path(outcome.names[row]).name,
            "before": names[outcome.before[row].argmax()],
            "after": names[outcome.after[row].argmax()],
            "confidence": outcome.after[row].max(),
            "truth": names[outcome.labels[row]] if outcome.labels[row] >= 0 else None,
        }
        for row in rows
    ]


def picture(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=170)
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
