"""The search's page: each score against each setting."""

from matplotlib.figure import Figure

from keras_vda.common import Config
from keras_vda.reporting import plots
from keras_vda.reporting.page import picture
from keras_vda.reporting.templates import render
from keras_vda.search.directory import ACCURACY_COLUMN
from keras_vda.training.plan import REFERENCE
from keras_vda_launcher.spaces import Choices, Range, Space


def render_page(rows: list[Config], config: Config, space: Space) -> str:
    columns, objective = list(rows[0]), config["objective"]
    searched = columns[columns.index("chosen") + 1 : columns.index("score")]
    scored = [row for row in rows if row["score"] is not None]
    trials = [row for row in scored if row["trial"].isdecimal()]
    labelled = any(row[ACCURACY_COLUMN] is not None for row in rows)
    figures = {
        name: picture(_scatter(trials, name, name, objective, space.get(name), rows[0]["score"]))
        for name in searched
        if len({row[name] for row in trials}) > 1
    }
    check = None
    if labelled and scored:
        check = picture(_scatter(scored, ACCURACY_COLUMN, "true accuracy (%)", objective))
    ranked = sorted(scored, key=lambda row: -row["score"]) + [r for r in rows if r not in scored]
    return render(
        "search.html",
        config=config,
        rows=ranked,
        count=sum(row["trial"].isdecimal() for row in rows),
        best=next(row for row in rows if row["chosen"]),
        searched=searched,
        accuracy=ACCURACY_COLUMN if labelled else None,
        pictures=figures,
        check=check,
    )


def _scatter(
    rows: list[Config],
    x: str,
    label: str,
    objective: str,
    entry: Range | Choices | None = None,
    unadapted: float | None = None,
) -> Figure:
    figure, axes = plots.canvas()
    rows = [row for row in rows if row[x] is not None]
    groups = (
        ("trials", rows, {"color": plots.BEFORE}),
        ("defaults", [r for r in rows if r["trial"] == "1"], {"color": plots.SOURCE, "s": 70}),
        (
            "chosen",
            [r for r in rows if r["chosen"]],
            {"color": plots.AFTER, "marker": "*", "s": 90},
        ),
    )
    for name, own, style in groups:
        if own:
            axes.scatter(
                [row[x] for row in own], [row["score"] for row in own], label=name, **style
            )
    if unadapted is not None:
        axes.axhline(unadapted, color="#222", linewidth=0.8, linestyle="--", label=REFERENCE)
    if isinstance(entry, Range) and entry.log:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.set_xticks([entry.min, float(f"{(entry.min * entry.max) ** 0.5:.2g}"), entry.max])
    axes.set(xlabel=label, ylabel=objective)
    figure.legend(frameon=False, fontsize=8, ncols=4, loc="outside upper center", columnspacing=1)
    return figure
