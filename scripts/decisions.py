"""Measures ranking, promised recalls, class shares and the check of a batch. Repeat it to resume.

The cases and --data-dir are those of auto_accuracy.py, and so are the numbers that are fitted
without a case's own collection.
"""

from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from cases.catalogue import OFFICE, TABLES, Case, Listing, files_of
from cases.study import Study
from cases.summary import print_table
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from keras_vda.common import Array, Config
from keras_vda.networks.backbones import FULL
from keras_vda.reporting.batch import Reading
from keras_vda.reporting.metrics import wilson
from keras_vda.reporting.sample import Z, corrected_figures
from keras_vda.runs.statistics import source_statistics, target_statistics
from keras_vda.runs.thresholds import Rule, threshold_for
from keras_vda.training.inference import through_heads
from keras_vda.training.plan import AUTO, REFERENCE

INSPECTED = [c for c in TABLES["closed"] if c.collection == "solar_cells"] + TABLES["natural"]
WATCHED = TABLES["closed"] + TABLES["natural"] + TABLES["office-closed"][::2]
FINE = "intact"
LABELS, SAMPLE, SPLITS, RECALL, BAR = 30, 50, 200, 0.9, 0.1


@click.command(help=__doc__)
@click.option("--data-dir", envvar="KERAS_VDA_DATA", required=True, type=click.Path(path_type=Path))
@click.option("--out", default="runs/auto", type=click.Path(path_type=Path))
@click.option("--seeds", default=3)
def main(data_dir: Path, out: Path, seeds: int) -> None:
    study = Study(data_dir, out, FULL, None)
    for count in (0, LABELS):
        rows = [study.row(ranking, c, seed, count) for c in INSPECTED for seed in range(seeds)]
        columns = {"auto": "`auto`", "plain": "Regression", "scaled": "Standardized"}
        print_table(f"{count} labels", rows, columns | {"held": "Recall held", "alarms": "Alarms"})
    for kind in ("closed", "skewed"):
        rows = [study.row(shares, case, 0) | {"case": kind} for case in TABLES[kind]]
        print_table("Shares", rows, {key: key for key in rows[0] if key.istitle()})
    batches = [each for case in WATCHED for each in study.row(alarms, case)["batches"]]
    lost, raised, side = (np.array([each[k] for each in batches]) for k in range(1, 4))
    print(
        f"\nOf {len(batches)} batches, the alarm is raised for {raised[lost > 0.2].sum()} of the "
        f"{(lost > 0.2).sum()} that lost over 20 points, and {raised[lost < 0.03].sum()} of the "
        f"{(lost < 0.03).sum()} that lost under 3. The truth is within the range for "
        f"{(side == 0).sum()}, and below it for {(side < 0).sum()}."
    )


def ranking(study: Study, case: Case, seed: int, count: int) -> Config:
    """Any fault against none, on the images that were given no label."""
    (source, target), rng = study.listings(case, seed), np.random.default_rng(seed)
    shuffled = [target[i] for i in rng.permutation(len(target))]
    given, rest = shuffled[:count], shuffled[count:]
    fitted = study.fit(case, seed, **{"target_labels": given} if given else {})
    names, features = fitted.task.answers, study.features_of(rest)
    found = through_heads(fitted.runner.trained[AUTO].members, features)
    labels, rule = _labels(rest, names), Rule(FINE, names.index(FINE), True, RECALL)
    is_fault, scores = labels != rule.place, found[:, rule.members(found.shape[1])].sum(axis=1)
    figures = {"auto": 100 * roc_auc_score(is_fault, scores)}
    for name, steps in {"plain": [], "scaled": [StandardScaler()]}.items():
        model = make_pipeline(*steps, LogisticRegression(max_iter=1000))
        model.fit(study.features_of(source + given), _labels(source + given, names))
        own = model.predict_proba(features)[:, list(model.classes_).index(rule.place)]
        figures[name] = 100 * roc_auc_score(is_fault, -own)
    outcomes = []
    for _ in range(SPLITS):
        is_sample = rng.permutation(len(rest)) < len(rest) // 2
        if threshold := threshold_for(rule, labels[is_sample], found[is_sample])["threshold"]:
            caught, alarms = ((scores > threshold)[~is_sample & x] for x in (is_fault, ~is_fault))
            outcomes.append([caught.mean() >= RECALL, alarms.mean()])
    return figures | dict(zip(("held", "alarms"), 100 * np.mean(outcomes, axis=0), strict=True))


def shares(study: Study, case: Case, seed: int) -> Config:
    """The part of the target that is miscounted; then the ranges from a random sample."""
    fitted, rng = study.fit(case, seed), np.random.default_rng(seed)
    found, labels = fitted.probabilities(), fitted.task.labels(fitted.task.targets)
    names, answers = fitted.task.answers, found.argmax(axis=1)
    counted = fitted.probabilities(fitted.runner.train(REFERENCE)).argmax(axis=1)
    true, old, new = (
        np.bincount(each, minlength=len(names)) / len(each) for each in (labels, counted, answers)
    )
    outcomes = []
    for _ in range(SPLITS):
        rows = rng.choice(len(labels), SAMPLE)
        own = corrected_figures(labels[rows], found[rows], answers, found.max(axis=1), names)
        low, high = np.array([*own["class_share_intervals"].values()])[true > 0].T
        alone = wilson(np.bincount(labels[rows], minlength=len(names)) / SAMPLE, SAMPLE, Z)
        least, most = np.divide(own["estimated_interval"], 100)
        outcomes.append(
            {
                "Shares Held": np.mean((low <= true[true > 0]) & (true[true > 0] <= high)),
                "Width": np.mean(high - low),
                "Width Alone": np.diff(alone, axis=0)[0, true > 0].mean(),
                "Accuracy Held": least <= np.mean(answers == labels) <= most,
                "Its Width": most - least,
                "Its Width Alone": np.ptp(wilson(np.mean((answers == labels)[rows]), SAMPLE, Z)),
            }
        )
    errors = {"Counting": 50 * np.abs(old - true).sum(), "Auto": 50 * np.abs(new - true).sum()}
    return errors | {key: 100 * np.mean([each[key] for each in outcomes]) for key in outcomes[0]}


def alarms(study: Study, case: Case) -> Config:
    """With two thirds of the target seen: each batch's kind, loss, alarm and side of its range."""
    (_, target), rng = study.listings(case, 0), np.random.default_rng(1)
    shuffled, held_out = _some(target, len(target), rng), max(32, len(target) // 3)
    unseen, seen = shuffled[:held_out], shuffled[held_out:]
    fitted = study.fit(case, 0, target=seen)
    model, predictor, names = (
        fitted.runner.trained[AUTO],
        fitted.runner.predictor,
        fitted.task.answers,
    )
    usual = target_statistics(predictor, model)
    source = source_statistics(fitted.task, predictor, model, False)
    assert usual
    found = through_heads(model.members, study.features_of(seen))
    own, before = found.max(axis=1).mean(), np.mean(found.argmax(axis=1) == _labels(seen, names))
    batches = []
    for kind, batch in _batches(study, case, unseen, rng):
        found = through_heads(model.members, features := study.features_of(batch))
        reading = Reading.of(found.max(axis=1), usual.distances(features, source))
        accuracy = np.mean(found.argmax(axis=1) == _labels(batch, names))
        low, high = reading.interval(own, fitted.decision.interval)
        side = int(accuracy > high) - int(accuracy < low)
        batches.append((kind, before - accuracy, bool(reading.estimate < own - BAR), side))
    return {"batches": batches}


def _batches(
    study: Study, case: Case, unseen: Listing, rng: np.random.Generator
) -> Iterator[tuple[str, Listing]]:
    yield from (("same site", _some(unseen, count, rng)) for count in (32, 64, 500))
    classes, labels = np.unique([label for _, label in unseen], return_inverse=True)
    for _ in range(3):
        chances = (rng.dirichlet(np.full(len(classes), 0.3)) + 1e-3)[labels]
        rows = rng.choice(len(unseen), max(32, len(unseen) // 4), False, chances / chances.sum())
        yield "class mix", [unseen[row] for row in rows]
    sites = {site for c in WATCHED if c.collection == case.collection for site in c[1:3]}
    for site in sorted(sites - {case.target}):
        files = files_of(study.data_dir, case.collection, site, None)
        files = [each for each in files if each[1] in classes]
        yield from (("other site", _some(files, count, rng)) for count in (32, 200))
    for ruined in TABLES["ruined"]:
        if (ruined.collection, ruined.target) == (case.collection, case.target):
            yield ruined.mix, study.listings(ruined, 0)[1]
    others = [c for c in WATCHED if c.collection not in (case.collection, OFFICE)]
    for part in (0.1, 0.25, 0.5):
        own, foreign = (
            _some(unseen, 100, rng),
            study.listings(others[rng.choice(len(others))], 0)[1],
        )
        count = round(len(own) * part / (1 - part))
        yield "foreign", own + [(path, "") for path, _ in _some(foreign, count, rng)]


def _some(listing: Listing, count: int, rng: np.random.Generator) -> Listing:
    return [listing[row] for row in rng.permutation(len(listing))[:count]]


def _labels(listing: Listing, names: list[str]) -> Array:
    """Unknown, which is the last answer, for any other."""
    return np.array([names.index(y) if y in names else len(names) - 1 for _, y in listing])


if __name__ == "__main__":
    main()
