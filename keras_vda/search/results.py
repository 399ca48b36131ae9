"""Ranks a search's candidates, and writes its table and its page."""

import math
from typing import NamedTuple

import numpy as np

from keras_vda.common import Config
from keras_vda.data.tasks import Task, images_of
from keras_vda.files import write_atomically, write_csv
from keras_vda.reporting.metrics import task_accuracy
from keras_vda.runs.run import Run
from keras_vda.search.directory import ACCURACY_COLUMN, Candidate, SearchDirectory
from keras_vda.selection import SCORES, ensv
from keras_vda.selection.collapse import DISQUALIFIED
from keras_vda.selection.evidence import AUTO_AGREEMENT
from keras_vda.verdict import TELLING_DIFFERENCE
from keras_vda_launcher.settings import StageSettings
from keras_vda_launcher.spaces import Space

ENSV = "ensv"


class Search(NamedTuple):
    """What `tune` returns."""

    directory: SearchDirectory
    objective: str
    trials: list[Config]  # the rows of `trials.csv`
    best: Config  # the chosen one among them
    run: Run  # its model, ready to predict


def choose(candidates: list[Candidate], objective: str, directory: SearchDirectory) -> Candidate:
    """Source-only comes first, and then the defaults. It also fills in EnsV.

    Small differences in a score say nothing of accuracy, and a search finds a score's blind spots.
    So a trial displaces the defaults only if it clearly leads, and EnsV does not put it behind.
    Agreement with `auto` needs no such check: it is what tells a fault that all trials share.
    Source-only wins unless the chosen trial scores higher.
    """
    sound = [each for each in candidates if status(each) == "completed"]
    votes = ensv([directory.predictions(each.name) for each in sound])
    for candidate, vote in zip(sound, votes, strict=True):
        candidate.scores[ENSV] = round(vote, 6)

    def score(candidate: Candidate, name: str = objective) -> float:
        return candidate.scores.get(name, DISQUALIFIED)

    unadapted, defaults, *others = candidates
    better = [each for each in others if score(each) > score(defaults) + TELLING_DIFFERENCE]
    if objective != AUTO_AGREEMENT:
        better = [each for each in better if score(each, ENSV) >= score(defaults, ENSV)]
    return max([unadapted, *(better or [defaults])], key=score)


def status(candidate: Candidate) -> str:
    if candidate.failure:
        return "failed"
    return "completed" if any(map(math.isfinite, candidate.scores.values())) else "collapsed"


def varied_names(space: Space, candidates: list[Candidate]) -> list[str]:
    """Those of the space, and the length if any of these trials has its own."""
    has_length = any("steps" in each.settings.given for each in candidates)
    return list(dict.fromkeys([*space, *["steps"] * has_length]))


def table(
    candidates: list[Candidate],
    chosen: Candidate,
    objective: str,
    space: Space,
    defaults: StageSettings,
    directory: SearchDirectory,
    task: Task,
) -> list[Config]:
    """The one place in a search that reads target labels, once the choice is made."""
    row_of = {digest: row for row, digest in enumerate(task.training_data.target.digests)}
    rows = [row_of[digest] for digest in images_of(task.adapted_to).digests]
    labels = task.labels(task.adapted_to)
    searched = varied_names(space, candidates)
    scores = [name for name in (*SCORES, ENSV) if any(name in c.scores for c in candidates)]
    records = []
    for each in candidates:
        settings = (defaults | each.settings).as_json() if each.name.isdecimal() else {}
        finite = {name: value for name, value in each.scores.items() if math.isfinite(value)}
        truth = None
        if not each.failure:
            truth = task_accuracy(
                task, labels, np.argmax(directory.predictions(each.name), axis=1)[rows]
            )
        records.append(
            {"trial": each.name, "status": status(each), "chosen": each is chosen}
            | {name: settings.get(name) for name in searched}
            | {"score": finite.get(objective), ACCURACY_COLUMN: truth}
            | {name: finite.get(name) for name in scores}
            | {"seconds": each.seconds, "failure": each.failure}
        )
    return records


def publish(directory: SearchDirectory, trials: list[Config], config: Config, space: Space) -> None:
    from keras_vda.search.page import render_page  # matplotlib is slow to import

    write_csv(directory.table, [list(trials[0]), *(list(row.values()) for row in trials)])
    write_atomically(directory.report, render_page(trials, config, space))
