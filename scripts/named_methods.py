"""Measures MCC, FixBi and their searches on the real shifts, as Markdown. Repeat it to resume.

The cases and --data-dir are those of auto_accuracy.py.
"""

from pathlib import Path
from typing import Any

import click
import numpy as np
from cases.catalogue import TABLES, Case
from cases.study import Study
from cases.summary import print_table

import keras_vda as vda
from keras_vda.common import Config
from keras_vda.data.tasks import images_of
from keras_vda.search.directory import ACCURACY_COLUMN
from keras_vda.training.ensemble import Trained
from keras_vda.training.inference import Predictor
from keras_vda.training.plan import AUTO, REFERENCE, Stage
from keras_vda_launcher.settings import Settings

METHODS = {REFERENCE: "Source-only", "mcc": "MCC", "fixbi": "FixBi", AUTO: "`auto`"}
# The best is that by the target's labels, as the papers' code reports it.
CHECKPOINTS = {
    f"{name} {which}": f"{METHODS[name]}: {which}"
    for name in ("mcc", "fixbi")
    for which in ("last", "best")
}
SEARCH = {"defaults": "The defaults", "chosen": "Chosen", "best": "Best trial", AUTO: "`auto`"}


@click.command(help=__doc__)
@click.option("--data-dir", envvar="KERAS_VDA_DATA", required=True, type=click.Path(path_type=Path))
@click.option("--out", default="runs/named", type=click.Path(path_type=Path))
@click.option("--backbone")
@click.option("--recipe", type=click.Choice(["finetune"]))
@click.option("--image-size", type=int)
@click.option("--precision")
@click.option("--only", multiple=True, help="Only the cases with these words in their names.")
@click.option("--seeds", default=3)
@click.option("--table", "tables", multiple=True, type=click.Choice(list(TABLES)))
@click.option("--search", "searched", multiple=True, help="Search this method instead.")
def main(
    data_dir: Path,
    out: Path,
    backbone: str | None,
    only: tuple[str, ...],
    seeds: int,
    tables: tuple[str, ...],
    searched: tuple[str, ...],
    **settings: Any,
) -> None:
    study = Study(data_dir, out, backbone or Settings().backbone, None, **settings)
    for title in tables or ["closed", "natural"]:
        cases = [case for case in TABLES[title] if not only or any(w in case.name for w in only)]
        runs = [(case, seed) for case in cases for seed in range(seeds)]
        for method in searched:
            rows = [study.row(search, *each, method, backbone) for each in runs]
            print_table(f"{title}: search of {method}", rows, SEARCH)
        if not searched:
            rows = [study.row(accuracies, *each) for each in runs]
            print_table(title, rows, METHODS | CHECKPOINTS)


def accuracies(study: Study, case: Case, seed: int) -> Config:
    """Like the others, `auto` gets no class names and takes the target for a closed set."""
    task, runner = study.prepare(case, seed, method="fixbi")
    images, truth = images_of(task.targets), task.labels(task.targets)
    row: Config = {}

    def accuracy(trained: Trained | None) -> float:
        assert trained
        return 100 * np.mean(runner.predictor.probabilities(trained, images).argmax(1) == truth)

    def watch(stage: Stage, predictor: Predictor, trained: Trained, step: int) -> None:
        row[f"{stage.name} last"] = last = accuracy(trained)
        row[f"{stage.name} best"] = max(last, row.get(f"{stage.name} best", 0))

    runner.watch = watch
    for name in METHODS:
        row[name] = accuracy(runner.predictor.auto if name == AUTO else runner.train(name))
    return row


def search(study: Study, case: Case, seed: int, method: str, backbone: str | None) -> Config:
    """Without a `backbone`, it is judged by `auto` with its default one."""
    settings = {
        key: value for key, value in study.settings.items() if backbone or key != "backbone"
    }
    found = vda.tune(
        **study.manifests(case, seed),
        **settings,
        method=method,
        seed=seed,
        out=study.out / "searches" / f"{case.name} {seed} {method} {backbone}",
        progress=vda.Progress(),
    )
    assert found
    truth = {row["trial"]: row[ACCURACY_COLUMN] or 0 for row in found.trials}
    best = max(accuracy for name, accuracy in truth.items() if name.isdecimal())
    chosen = found.best[ACCURACY_COLUMN]
    return {"defaults": truth["1"], "chosen": chosen, "best": best, AUTO: truth[AUTO]}


if __name__ == "__main__":
    main()
