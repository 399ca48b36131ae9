"""Measures `label`, `adapt` and the drift notice, as Markdown tables. Repeat it to resume.

The cases and --data-dir are those of auto_accuracy.py, and so are the numbers that are fitted
without a case's own collection. The images' true labels stand in for the user's answers.
"""

from pathlib import Path

import click
import numpy as np
from cases.catalogue import TABLES, Case, Listing, files_of
from cases.study import Fitted, Study, first_run
from cases.summary import print_honesty, print_table

from keras_vda.auto.backbone import FULL
from keras_vda.auto.pipeline import AUTO
from keras_vda.auto.source_free import run_source_free
from keras_vda.common import Config
from keras_vda.data.names import UNKNOWN
from keras_vda.data.tasks import images_of
from keras_vda.reporting.drift import FEWEST_IMAGES, TargetStatistics
from keras_vda.runs.labelling import informative
from keras_vda.runs.statistics import source_statistics, target_statistics

CASES = TABLES["closed"] + TABLES["open"]
LABELS, NEW_CLASS_LABELS, BATCHES = 30, 5, 20
# The site that the old run was adapted to is the first of these that the case does not use.
SITES = {
    "blood_cells": ["cellavision", "bccd"],
    "digits": ["fonts", "street"],
    "pacs": ["art", "cartoon"],
    "office31": ["dslr", "amazon"],
}


@click.command(help=__doc__)
@click.option("--data-dir", envvar="KERAS_VDA_DATA", required=True, type=click.Path(path_type=Path))
@click.option("--out", default="runs/auto", type=click.Path(path_type=Path))
@click.option("--seeds", default=3)
@click.option("--table", "tables", multiple=True, type=click.Choice(["labels", "class", "adapt"]))
def main(data_dir: Path, out: Path, seeds: int, tables: tuple[str, ...]) -> None:
    study = Study(data_dir, out, FULL, None)
    if not tables or "labels" in tables:
        weak = [case for case in CASES if study.row(first_run, case, 0)["after"] < 90]
        rows = [study.row(with_labels, case, seed) for case in weak for seed in range(seeds)]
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
    if not tables or "adapt" in tables:
        rows = [study.row(adapted, case, seed) for case in CASES for seed in range(seeds)]
        for number, row in enumerate(rows):
            row["source"] = study.row(first_run, CASES[number // seeds], number % seeds)["after"]
        print_table("New site", rows, {"before": "Old", "after": "`adapt`", "source": "`train`"})
        print_honesty(rows)
        notices = {"new site": "New site", "same": "Same", "one class": "Same, one class"}
        closed = rows[: seeds * len(TABLES["closed"])]
        print_table("Drift notices, %", closed, {"cost": "Points lost"} | notices)


def with_labels(study: Study, case: Case, seed: int) -> Config:
    """Each model is scored on the images that it had no label for."""
    first, (source, target) = study.fit(case, seed), study.listings(case)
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
    own = [each for each in study.listings(case)[1] if each[1] == name]
    rows = np.random.default_rng(seed).choice(len(own), NEW_CLASS_LABELS, replace=False)
    fitted = study.fit(case, seed, target_labels=[own[row] for row in rows])
    labels, new = fitted.task.labels(fitted.task.targets), fitted.task.answers.index(name)
    found = (fitted.probabilities().argmax(axis=1) == new) & (labels >= 0)
    right = 100 * int((labels[found] == new).sum())
    return {"recall": right / (labels == new).sum(), "precision": right / max(found.sum(), 1)}


def adapted(study: Study, case: Case, seed: int) -> Config:
    """The old run saw two thirds of another site, or of the source's own where there is none."""
    source, target = study.listings(case)
    others = [name for name in SITES.get(case.collection, []) if name not in case[1:3]]
    site, classes = [*others, case.source][0], {label for _, label in source}
    files = [f for f in files_of(study.data_dir, case.collection, site, None) if f[1] in classes]
    unseen = files[seed % 3 :: 3]
    old = study.fit(case, seed, target=sorted(set(files) - set(unseen)))
    model, predictor = old.runner.trained[AUTO], old.runner.predictor
    statistics = source_statistics(old.task, predictor, model, with_names=True)
    usual = target_statistics(predictor, model)
    assert statistics and usual

    # The task's source serves only to name the classes: the drawn features replace it.
    task, runner = study.prepare(case, seed)
    calibration = study.calibration(case.collection)
    decision = run_source_free(runner, statistics, model, statistics.classes, calibration)
    new = Fitted(task, runner, decision)
    figures = new.figures(new.probabilities(model))

    at_home = model.members[0].head.predict_on_batch(
        study.features_of(case.collection, site, unseen)
    )
    right = np.array(old.task.answers)[at_home.argmax(axis=1)] == [label for _, label in unseen]
    of_one_class = [[each for each in unseen if each[1] == name] for name in sorted(classes)]

    def noticed(domain: str, batches: list[Listing]) -> float:
        return _noticed(usual, study, case.collection, domain, batches)

    return figures | {
        "cost": 100 * float(right.mean()) - figures["before"],
        "new site": noticed(case.target, _batches(target, seed)),
        "same": noticed(site, _batches(unseen, seed)),
        "one class": noticed(site, [each for each in of_one_class if each]),
    }


def _batches(listing: Listing, seed: int) -> list[Listing]:
    """Of the smallest size that is judged."""
    rng = np.random.default_rng(seed)
    draws = (rng.choice(len(listing), FEWEST_IMAGES, replace=False) for _ in range(BATCHES))
    return [[listing[row] for row in rows] for rows in draws]


def _noticed(
    usual: TargetStatistics, study: Study, collection: str, domain: str, batches: list[Listing]
) -> float:
    features = (study.features_of(collection, domain, batch) for batch in batches)
    return 100 * float(np.mean([usual.has_drifted(each) for each in features]))


if __name__ == "__main__":
    main()
