"""A table as Markdown, LaTeX and CSV."""

import re
from collections.abc import Iterator

from keras_vda.studies.sheet import SELECTIONS, Row, Sheet

LATEX_WORDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
}


def markdown(sheet: Sheet, selections: tuple[str, ...] = SELECTIONS) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\|*`<>\[\]&]", r"\\\g<0>", text)

    lines = [f"# {escaped(sheet.title)}", "", _legend(sheet)]
    for selection in selections:
        header, *body = (f"| {' | '.join(map(escaped, row))} |" for row in _cells(sheet, selection))
        rule = "|---" * (len(sheet.columns) + 1) + "|"
        lines += ["", f"## {sheet.heading(selection)}", "", header, rule, *body]
    return "\n".join(lines) + "\n"


def latex(sheet: Sheet) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\~^±&%$#_{}]", lambda m: LATEX_WORDS.get(m[0], f"\\{m[0]}"), text)

    lines = []
    for selection in SELECTIONS:
        header, *body = (" & ".join(map(escaped, row)) + r" \\" for row in _cells(sheet, selection))
        caption = escaped(f"{sheet.title}. {sheet.heading(selection)}. {_legend(sheet)}")
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        lines += [
            rf"\begin{{tabular}}{{l{'c' * len(sheet.columns)}}}",
            r"\hline",
            header,
            r"\hline",
        ]
        lines += [*body, r"\hline", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def csv_rows(sheet: Sheet) -> Iterator[list[object]]:
    yield ["selection", "method", "origin", "task", "mean", "standard_deviation", "seeds"]
    for selection in SELECTIONS:
        for row in sheet.rows(selection):
            origin = f"published: {row.origin}" if row.origin else "measured"
            for column, (mean, spread) in row.figures.items():
                figures = [round(mean, 2), spread and round(spread, 2)]
                seeds = None if row.origin else len(sheet.seeds)
                yield [selection, row.method, origin, column, *figures, seeds]


def _legend(sheet: Sheet) -> str:
    if len(sheet.seeds) == 1:
        return f"Accuracy in percent, seed {sheet.seeds[0]}."
    return f"Accuracy in percent: mean ± standard deviation over {len(sheet.seeds)} seeds."


def _cells(sheet: Sheet, selection: str) -> list[list[str]]:
    body = [[_title(row), *(_text(row, c) for c in sheet.columns)] for row in sheet.rows(selection)]
    return [["Method", *sheet.columns], *body]


def _title(row: Row) -> str:
    return f"{row.method}, published ({row.origin})" if row.origin else row.method


def _text(row: Row, column: str) -> str:
    if column not in row.figures:
        return "" if row.origin else "diverged"
    mean, spread = row.figures[column]
    return f"{mean:.1f}" if spread is None else f"{mean:.1f} ± {spread:.1f}"
