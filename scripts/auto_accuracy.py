"""Measures `--method auto` on real shifts, as Markdown tables. Repeat it to resume.

Each table is made for `train` and for `adapt`; two also for a user who has told the shares or
given labels. Each case is run with numbers fitted to the other collections. --data-dir must hold
office31/<domain>/images/<class>/ and shifts/<collection>/<domain>/<class>/; docs/results.md names
the collections.
"""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import click
import numpy as np
from cases.catalogue import MAJORITY, TABLES, Case
from cases.fitting import calibrate
from cases.study import Study, adapted, first_run
from cases.summary import print_honesty, print_table
from scipy.special import softmax

from keras_vda.auto.confidence import FITTED
from keras_vda.auto.decision import decide
from keras_vda.auto.labelling import Labeller
from keras_vda.common import Config
from keras_vda.files import write_json
from keras_vda.networks.backbones import FULL

NAMES = "names"
KINDS_OF_NAMES = ("closed-set", "true names", "no names", "c0, c1, …", "shuffled")
LABELS = 20


@click.command(help=__doc__)
@click.option("--data-dir", envvar="KERAS_VDA_DATA", required=True, type=click.Path(path_type=Path))
@click.option("--out", default="runs/auto", type=click.Path(path_type=Path))
@click.option("--backbone", default=FULL)
@click.option("--recipe", type=click.Choice(["finetune"]))
@click.option("--only", multiple=True, help="Only the cases with these words in their names.")
@click.option("--per-class", type=int, help="At most so many images a class, in the large domains.")
@click.option("--seeds", default=3)
@click.option("--table", "tables", multiple=True, type=click.Choice([*TABLES, NAMES]))
@click.option("--run", "runs", multiple=True, type=click.Choice(["train", "adapt", "told"]))
@click.option("--as-shipped", is_flag=True, help="With the numbers fitted to all collections.")
@click.option("--fit", is_flag=True, help="Only fit to all cases, and write calibration.json.")
def main(
    data_dir: Path,
    out: Path,
    backbone: str,
    recipe: str | None,
    only: tuple[str, ...],
    per_class: int | None,
    seeds: int,
    tables: tuple[str, ...],
    runs: tuple[str, ...],
    as_shipped: bool,
    fit: bool,
) -> None:
    study = Study(data_dir, out, backbone, per_class, as_shipped, recipe=recipe)
    if fit:
        fitted = {backbone: calibrate(study.records)._asdict()}
        write_json(Path(str(FITTED)), json.loads(FITTED.read_bytes()) | fitted)
        return
    for title in tables or [*TABLES, NAMES]:
        if title == NAMES:
            rows = [study.row(with_other_names, case) for case in TABLES["closed"] + TABLES["open"]]
            print_table("Pseudo-labels", rows, {kind: kind for kind in KINDS_OF_NAMES})
            continue
        cases = [case for case in TABLES[title] if not only or any(w in case.name for w in only)]
        for run in runs or ["train", "adapt", "told"]:
            for name, (measure, *told) in _measures(run, title).items():
                rows = [study.row(measure, c, seed, *told) for c in cases for seed in range(seeds)]
                print_table(f"{title}: {name}", rows)
                print_honesty(rows)


def _measures(run: str, title: str) -> dict[str, tuple[Any, ...]]:
    if run != "told":
        return {run: (first_run if run == "train" else adapted,)}
    labels = {f"{LABELS} random labels": (with_labels,)} if title in ("closed", "skewed") else {}
    if title != "skewed":
        return labels
    factors = {"true shares": 1, "a third too low": 2 / 3, "too high, at 100 %": 1 / MAJORITY}
    return {name: (with_shares, round(factor, 3)) for name, factor in factors.items()} | labels


def with_shares(study: Study, case: Case, seed: int, factor: float) -> Config:
    """The true ones; or only the commonest class's, as it would be guessed with that error."""
    source, target = study.listings(case, seed)
    counts = Counter(label for _, label in target)
    shares = {name: counts[name] / len(target) for _, name in source}
    if factor != 1:
        shares = {name: min(factor * shares[name], 1) for name, _ in counts.most_common(1)}
    return study.fit(case, seed, shares).figures()


def with_labels(study: Study, case: Case, seed: int) -> Config:
    """Against the source-only model that has no target label, on the other images."""
    problem, _ = study.problem(case, seed)
    target = study.listings(case, seed)[1]
    rows = np.random.default_rng(seed).permutation(len(target))[: min(LABELS, len(target) - 1)]
    fitted = study.fit(case, seed, target_labels=[target[row] for row in rows])
    return fitted.figures(softmax(Labeller(problem).unadapted, axis=1))


def with_other_names(study: Study, case: Case) -> Config:
    """The accuracy of the labels that the classifier learns."""
    row = {}
    for kind in KINDS_OF_NAMES:
        problem, truth = study.problem(case, 0, kind)
        decision = decide(problem, study.calibration(case.collection), kind == "closed-set")
        row[kind] = 100 * np.mean(decision.labels.argmax(axis=1) == truth)
    return row


if __name__ == "__main__":
    main()
