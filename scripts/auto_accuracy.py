"""Measures `--method auto` on real shifts, as Markdown tables. Repeat it to resume.

Each case is run with numbers fitted to the other collections. --data-dir must hold
office31/<domain>/images/<class>/ and shifts/<collection>/<domain>/<class>/; docs/results.md names
the collections.
"""

import json
from pathlib import Path

import click
import numpy as np
from cases.catalogue import TABLES, Case
from cases.fitting import calibrate
from cases.study import Study, first_run
from cases.summary import print_honesty, print_table

from keras_vda.auto.backbone import FULL
from keras_vda.auto.confidence import FITTED
from keras_vda.auto.decision import decide
from keras_vda.common import Config
from keras_vda.files import write_json

NAMES = "names"
KINDS_OF_NAMES = ("closed-set", "true names", "no names", "c0, c1, …", "shuffled")


@click.command(help=__doc__)
@click.option("--data-dir", envvar="KERAS_VDA_DATA", required=True, type=click.Path(path_type=Path))
@click.option("--out", default="runs/auto", type=click.Path(path_type=Path))
@click.option("--backbone", default=FULL)
@click.option("--recipe", default="fast", type=click.Choice(["fast", "finetune"]))
@click.option("--only", multiple=True, help="Only the cases with these words in their names.")
@click.option("--per-class", type=int, help="At most so many images a class, in the large domains.")
@click.option("--seeds", default=3)
@click.option("--table", "tables", multiple=True, type=click.Choice([*TABLES, NAMES]))
@click.option("--as-shipped", is_flag=True, help="With the numbers fitted to all collections.")
@click.option("--fit", is_flag=True, help="Only fit to all cases, and write calibration.json.")
def main(
    data_dir: Path,
    out: Path,
    backbone: str,
    recipe: str,
    only: tuple[str, ...],
    per_class: int | None,
    seeds: int,
    tables: tuple[str, ...],
    as_shipped: bool,
    fit: bool,
) -> None:
    study = Study(data_dir, out, backbone, per_class, as_shipped, recipe)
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
        rows = [study.row(first_run, case, seed) for case in cases for seed in range(seeds)]
        print_table(title, rows)
        print_honesty(rows)


def with_other_names(study: Study, case: Case) -> Config:
    """The accuracy of the labels that the classifier learns."""
    row = {}
    for kind in KINDS_OF_NAMES:
        problem, truth = study.problem(case, kind)
        decision = decide(problem, study.calibration(case.collection), kind == "closed-set")
        row[kind] = 100 * np.mean(decision.labels.argmax(axis=1) == truth)
    return row


if __name__ == "__main__":
    main()
