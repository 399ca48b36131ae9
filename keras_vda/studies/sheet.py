"""A table's figures, before any format."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from keras_vda.studies.published import Published

MEAN = "Mean"


class Result(NamedTuple):
    """One run's accuracy, in percent, under each way to choose its checkpoint."""

    method: str
    task: str
    domain: str  # empty for the whole target
    seed: int
    last: float
    label_free: float
    best_by_target_labels: float


SELECTIONS = Result._fields[-3:]


class Figure(NamedTuple):
    mean: float
    spread: float | None = None  # the standard deviation over seeds


class Row(NamedTuple):
    method: str
    origin: str | None  # of a published row
    figures: dict[str, Figure]  # by column


@dataclass
class Sheet:
    title: str
    score: str
    methods: list[str]
    tasks: list[str]
    seeds: list[int]
    results: list[Result]
    published: dict[str, Published]

    @property
    def columns(self) -> list[str]:
        by_domain = dict.fromkeys(_column(each) for each in self.results if each.domain)
        return [*self.tasks, *[MEAN] * (len(self.tasks) > 1), *by_domain]

    def heading(self, selection: str) -> str:
        return {
            "last": "Last step",
            "label_free": f"Checkpoint chosen without target labels, by {self.score}",
            "best_by_target_labels": "Best checkpoint by target labels, which a user does not have",
        }[selection]

    def rows(self, selection: str) -> Iterator[Row]:
        """Ours, and under the papers' own selection the published ones beneath each."""
        for method in self.methods:
            by_column: dict[str, dict[int, float]] = {column: {} for column in self.columns}
            for each in self.results:
                if each.method == method:
                    by_column[_column(each)][each.seed] = getattr(each, selection)
            for seed in self.seeds if MEAN in by_column else ():
                values = [by_column[task].get(seed) for task in self.tasks]
                if None not in values:
                    by_column[MEAN][seed] = statistics.mean(v for v in values if v is not None)
            # A mean over only the seeds that did not diverge would flatter.
            whole = {c: list(v.values()) for c, v in by_column.items() if len(v) == len(self.seeds)}
            yield Row(method, None, {column: _figure(values) for column, values in whole.items()})
            if selection == SELECTIONS[-1] and (paper := self.published.get(method)):
                figures = {t: Figure(paper.by_task[t]) for t in self.tasks if t in paper.by_task}
                if set(self.tasks) == set(paper.by_task):
                    figures[MEAN] = Figure(paper.mean)
                yield Row(method, paper.origin, figures)


def _column(result: Result) -> str:
    return f"{result.task}: {result.domain}" if result.domain else result.task


def _figure(values: list[float]) -> Figure:
    return Figure(statistics.mean(values), statistics.stdev(values) if len(values) > 1 else None)
