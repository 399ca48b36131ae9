"""The search's page: each score against each setting."""

from matplotlib.figure import Figure

from keras_vda.common import Config
from keras_vda.reporting import plots
from keras_vda.reporting.page import picture, render
from keras_vda.search.directory import ACCURACY_COLUMN
from keras_vda.training.plan import REFERENCE


def render_page(rows: list[Config], config: Config) -> str:
    columns = list(rows[0])
    searched = columns[columns.index("chosen") + 1 : columns.index("score")]
    scored = [row for row in rows if row["score"] is not None]
    trials = [row for row in scored if row["trial"] != REFERENCE]
    labelled = any(row[ACCURACY_COLUMN] is not None for row in rows)
    figures = {
        name: picture(_scatter(trials, name, "score", name, config, rows[0]["score"]))
        for name in searched
        if len({row[name] for row in trials}) > 1
    }
    check = None
    if labelled and scored:
        figure = _scatter(scored, ACCURACY_COLUMN, "score", "true accuracy (%)", config, None)
        check = picture(figure)
    ranked = sorted(scored, key=lambda row: -row["score"]) + [r for r in rows if r not in scored]
    return render(
        "search.html",
        config=config,
        rows=ranked,
        best=next(row for row in rows if row["chosen"]),
        searched=searched,
        accuracy=ACCURACY_COLUMN if labelled else None,
        pictures=figures,
        check=check,
    )


def _scatter(
    rows: list[Config], x: str, y: str, label: str, config: Config, unadapted: float | None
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
            axes.scatter([row[x] for row in own], [row[y] for row in own], label=name, **style)
    if unadapted is not None:
        axes.axhline(unadapted, color="#222", linewidth=0.8, linestyle="--", label=REFERENCE)
    entry = config["space"].get(x)
    is_logarithmic = isinstance(entry, dict) and entry.get("log")
    if is_logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        low, high = entry["min"], entry["max"]
        axes.set_xticks([low, float(f"{(low * high) ** 0.5:.2g}"), high])
    axes.set(xlabel=label, ylabel=config["objective"])
    figure.legend(frameon=False, fontsize=8, ncols=4, loc="outside upper center", columnspacing=1)
    return figure
