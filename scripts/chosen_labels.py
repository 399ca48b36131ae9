"""Measures `label`, as Markdown tables. Repeat it to resume.

The cases and --data-dir are those of auto_accuracy.py, and so are the numbers that are fitted
without a case's own collection. The images' true labels stand in for the user's answers.
"""

from pathlib import Path

import click
import numpy as np
from cases.catalogue import TABLES, Case
from cases.study import Study, first_run
from cases.summary import print_honesty, print_table

from keras_vda.common import Config
from keras_vda.data.labels.names import UNKNOWN
from keras_vda.data.tasks import images_of
from keras_vda.networks.backbones import FULL
from keras_vda.runs.labelling import informative
from keras_vda.training.plan import AUTO

CASES = TABLES["closed"] + TABLES["open"]
LABELS, NEW_CLASS_LABELS = 30, 5


@click.command(help=__doc__)
@click.option("--data-dir", envvar="KERAS_VDA_DATA", required=True, type=click.Path(path_type=Path))
@click.option("--out", default="runs/auto", type=click.Path(path_type=Path))
@click.option("--seeds", default=3)
@click.option("--table", "tables", multiple=True, type=click.Choice(["labels", "class"]))
def main(data_dir: Path, out: Path, seeds: int, tables: tuple[str, ...]) -> None:
    study = Study(data_dir, out, FULL, None)
    if not tables or "labels" in tables:
        weak = [case for case in CASES if study.row(first_run, case, 0)["after"] < 90]
        rows = [study.row(with_chosen_labels, case, seed) for case in weak for seed in range(seeds)]
        columns = {"before": "Before", "after": "Chosen", "gain": "Gain"}
        print_table("30 labels", rows, columns | {"random": "Random", "random gain": "Gain"})
        print_honesty(rows)
    if not tables or "class" in tables:
        rows = [
            study.row(with_new_class, case, name, seed) | {"case": f"{case.collection}: {name}"}
            for case in CASES
            for name in case.unknown
            for seed in range(seeds)
        ]
        print_table("New class", rows, {"recall": "Recall", "precision": "Precision"})


def with_chosen_labels(study: Study, case: Case, seed: int) -> Config:
    """Each model is scored on the images that it had no label for."""
    first, (source, target) = study.fit(case, seed), study.listings(case, seed)
    classes, before = {label for _, label in source}, first.probabilities()
    answers = [(path, label if label in classes else UNKNOWN) for path, label in target]
    runner, images = first.runner, images_of(first.task.targets)
    # In content order, since the listing's would tell of the labels.
    order = sorted(range(len(images)), key=images.digests.__getitem__)
    trained, names = runner.trained[AUTO], first.task.answers
    picks = informative(runner.predictor, trained, names, images.take(order), LABELS)
    drawn = np.random.default_rng(seed).choice(len(target), LABELS, replace=False)
    chosen, random = (
        study.fit(case, seed, target_labels=[answers[row] for row in rows]).figures(before)
        for rows in ([order[place] for place, _ in picks], drawn)
    )
    gain, random_gain = (each["after"] - each["before"] for each in (chosen, random))
    return chosen | {"gain": gain, "random": random["after"], "random gain": random_gain}


def with_new_class(study: Study, case: Case, name: str, seed: int) -> Config:
    """The other foreign classes stay without labels."""
    own = [each for each in study.listings(case, seed)[1] if each[1] == name]
    rows = np.random.default_rng(seed).choice(len(own), NEW_CLASS_LABELS, replace=False)
    fitted = study.fit(case, seed, target_labels=[own[row] for row in rows])
    labels, new = fitted.task.labels(fitted.task.targets), fitted.task.answers.index(name)
    found = (fitted.probabilities().argmax(axis=1) == new) & (labels >= 0)
    right = 100 * int((labels[found] == new).sum())
    return {"recall": right / (labels == new).sum(), "precision": right / max(found.sum(), 1)}


if __name__ == "__main__":
    main()
