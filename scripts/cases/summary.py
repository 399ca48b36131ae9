"""The study's tables, as Markdown."""

from collections.abc import Sequence

import numpy as np

from keras_vda.common import Config

COLUMNS = {
    "before": "Source-only",
    "after": "`auto`",
    "gain": "Gain",
    "balanced before": "Balanced, source-only",
    "balanced": "Balanced",
    "h_score": "H-score",
    "estimate": "Estimate",
    "low": "From",
    "high": "To",
    "rejected": "Called unknown",
}


def print_table(title: str, rows: Sequence[Config], columns: dict[str, str] = COLUMNS) -> None:
    """A line for each case, with the mean over its seeds."""
    shown = [key for key in columns if all(row.get(key) is not None for row in rows)]
    print(f"\n| {title} | {' | '.join(columns[key] for key in shown)} |")
    print("|---" * (len(shown) + 1) + "|")
    by_case = {row["case"]: [each for each in rows if each["case"] == row["case"]] for row in rows}
    for name, own in (by_case | {"Mean": rows}).items():
        means = (f"{np.mean([row[key] for row in own]):.1f}" for key in shown)
        print(f"| {name} | {' | '.join(means)} |")


def print_honesty(rows: Sequence[Config]) -> None:
    errors = [abs(row["estimate"] - row["after"]) for row in rows]
    held = sum(row["low"] <= round(row["after"], 1) <= row["high"] for row in rows)
    gains = [row["gain"] for row in rows if "helped" in row["verdict"]]
    print(
        f"\nThe estimate is off by {np.mean(errors):.1f} on average and {max(errors):.1f} at "
        f"worst, and its range holds the truth in {held} of {len(rows)} runs. "
        f'"Helped" is said {len(gains)} times, at least of {min(gains, default=0):+.1f}.'
    )
    losses = [row for row in rows if row["gain"] < -5]
    print(
        f"{len(losses)} runs lose more than 5 points. The ranges of the class shares hold "
        f"{100 * np.mean([row['shares held'] for row in rows]):.0f} % of the true ones. "
        f'"No sign of other classes" is said {sum(row["no sign"] for row in rows)} times.'
    )
    for collection in dict.fromkeys(row["collection"] for row in rows):
        own = [row for row in rows if row["collection"] == collection]
        if sure := sum(row["sure"] for row in own):
            right = 100 * sum(row["sure and right"] for row in own) / sure
            print(f"- {collection}: of {sure} predictions above 0.9, {right:.1f} % are right")
