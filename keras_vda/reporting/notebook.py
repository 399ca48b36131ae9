"""A run as the output of a notebook's cell."""

from pathlib import Path

from keras_vda.common import Config
from keras_vda.reporting.templates import render


def render_cell(path: Path, config: Config, metrics: Config, report: Path) -> str:
    """The report is in a frame, which keeps its styles from the notebook.

    The verdict and figures also stand outside it, since some viewers drop frames.
    """
    figures = {
        "accuracy": metrics.get("target_accuracy"),
        "source-only accuracy": metrics.get("source_only_accuracy"),
        "baseline accuracy": metrics.get("baseline_accuracy"),
        "H-score": metrics.get("h_score"),
        "accuracy on --target-val": (metrics.get("target_val") or {}).get("accuracy"),
        "estimated accuracy": (metrics.get("auto") or {}).get("estimated_accuracy"),
    }
    return render(
        "notebook.html",
        path=path,
        method=config["method"],
        verdict=metrics["verdict"],
        figures={name: value for name, value in figures.items() if value is not None},
        report=report.read_text("utf-8", "replace") if report.is_file() else "",
    )
