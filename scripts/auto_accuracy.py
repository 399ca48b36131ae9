"""Measures `--method auto` on many shifts and class mixes. Repeat it to resume.

Several copies with one --out share the work. --data-dir must hold
office31/<domain>/images/, and the digits that `digits_accuracy.py` describes.
"""

import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
import numpy as np
from cases.catalogue import DEVELOPMENT, DRAWN, SET_ASIDE, Case, drawn
from cases.summary import fit_confidence, summarize
from filelock import FileLock, Timeout

from keras_vda.auto.pipeline import AUTO, Auto
from keras_vda.data.tasks import images_of
from keras_vda.files import replacing, write_csv
from keras_vda.runs.experiment import Experiment
from keras_vda.training.memory import release_memory
from keras_vda.training.plan import Plan, Stage
from keras_vda.training.progress import Progress
from keras_vda_launcher.settings import Settings

KINDS = DEVELOPMENT | {DRAWN: drawn(160), "set aside": SET_ASIDE}


@click.command(help=__doc__)
@click.option("--data-dir", envvar="KERAS_VDA_DATA", required=True, type=click.Path(path_type=Path))
@click.option("--out", default="runs/auto", type=click.Path(path_type=Path))
@click.option("--seeds", default=3, help="For each listed case. A drawn one has one.")
@click.option("--backbone", default="dinov2-small")
@click.option("--kind", "kinds", multiple=True, type=click.Choice(list(KINDS)))
@click.option("--fit", is_flag=True, help="Fit the confidence's formula to the development cases.")
def main(
    data_dir: Path, out: Path, seeds: int, backbone: str, kinds: tuple[str, ...], fit: bool
) -> None:
    files = {
        (kind, case): [
            out / backbone / f"{case.name}-{seed}.npz"
            for seed in range(1 if kind == DRAWN else seeds)
        ]
        for kind in kinds or KINDS
        for case in KINDS[kind]
    }
    (out / backbone).mkdir(parents=True, exist_ok=True)
    latest = None
    for (_, case), own in files.items():
        with suppress(Timeout), FileLock(out / backbone / f"{case.name}.lock", timeout=0):
            for seed, file in enumerate(own):
                if not file.exists():
                    settings = manifests(case, data_dir, out).changed(backbone=backbone, seed=seed)
                    experiment = Experiment(settings, Progress())
                    experiment.borrow_from(latest or experiment)
                    measure(experiment, file)
                    latest = experiment
    done = {key: own for key, own in files.items() if all(file.exists() for file in own)}
    summarize({(kind, case.name): own for (kind, case), own in done.items()})
    if fit:
        fit_confidence([own[0] for (_, case), own in done.items() if case not in SET_ASIDE])


def manifests(case: Case, data_dir: Path, out: Path) -> Settings:
    settings = {}
    for side, rows in zip(("source", "target"), case.rows(data_dir, out / "images"), strict=True):
        file = out / f"{case.name}-{side}.csv"
        write_csv(file, [("path", "label"), *((path.resolve(), label) for path, label in rows)])
        settings[side] = str(file)
    return Settings(**settings)


def measure(experiment: Experiment, file: Path) -> None:
    """The labels are read once the classifier is finished."""
    with tempfile.TemporaryDirectory() as folder:
        runner = experiment.runner(
            partial(checkpoint, experiment, file.with_suffix(""), Path(folder))
        )
        decision = Auto(runner).carry_out()
    task, target = experiment.task, runner.predictor.data.target.take(decision.rows)
    found = decision.candidates | {
        AUTO: runner.predictor.probabilities(runner.trained[AUTO], target)
    }
    truth = dict(zip(images_of(task.targets).digests, task.labels(task.targets), strict=True))
    labels = [truth[digest] for digest in target.digests]
    found |= {"labels": np.array(labels), "features": decision.features}
    found["coherence_gain"] = np.array(decision.coherence_gain)
    found["chosen"] = decision.labels.argmax(axis=1)
    with replacing(file) as scratch:
        np.savez(scratch, allow_pickle=False, estimate=decision.estimate, **found)
    release_memory()


def checkpoint(experiment: Experiment, kept: Path, passing: Path, plan: Plan, stage: Stage) -> Path:
    """Checkpoints that no rule of `auto` bears on stay, so that a new rule is quick to measure."""
    images = experiment.task.summary()["source_digest"]
    return (passing if stage.needs_predictions else kept / images) / plan.checkpoint_name(stage)


if __name__ == "__main__":
    main()
