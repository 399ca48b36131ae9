"""Measures `--method auto` on many shifts and class mixes. Repeat it to resume.

Several copies with one --out share the work. --data-dir must hold
office31/<domain>/images/, and the digits that `digits_accuracy.py` describes.
"""

import hashlib
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
import numpy as np
from cases.catalogue import DEVELOPMENT, DRAWN, SET_ASIDE, Case, drawn
from cases.summary import fit_confidence, summarize
from filelock import FileLock, Timeout

from keras_vda.common import Config
from keras_vda.data.tasks import images_of
from keras_vda.files import replacing, write_csv
from keras_vda.runs.auto import Auto
from keras_vda.runs.ensemble import Member
from keras_vda.runs.experiment import Experiment
from keras_vda.runs.memory import release_memory
from keras_vda.runs.plan import AUTO, Stage
from keras_vda.runs.progress import Progress
from keras_vda.runs.stages import Trained, Trainer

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
                    settings = manifests(case, data_dir, out) | {"backbone": backbone, "seed": seed}
                    experiment = Experiment(settings | {"recipe": "fast"}, None, Progress())
                    experiment.borrow_from(latest or experiment)
                    measure(experiment, file)
                    latest = experiment
    done = {key: own for key, own in files.items() if all(file.exists() for file in own)}
    summarize({(kind, case.name): own for (kind, case), own in done.items()})
    if fit:
        fit_confidence([own[0] for (_, case), own in done.items() if case not in SET_ASIDE])


def manifests(case: Case, data_dir: Path, out: Path) -> Config:
    settings = {}
    for side, rows in zip(("source", "target"), case.rows(data_dir, out / "images"), strict=True):
        file = out / f"{case.name}-{side}.csv"
        write_csv(file, [("path", "label"), *((path.resolve(), label) for path, label in rows)])
        settings[side] = str(file)
    return settings


def measure(experiment: Experiment, file: Path) -> None:
    """The labels are read once the classifier is finished."""
    with tempfile.TemporaryDirectory() as folder:
        auto = Auto(experiment.trainer, partial(train, file.with_suffix(""), Path(folder)))
        decision = auto.carry_out()
    task, target = experiment.task, experiment.trainer.data.target.take(decision.rows)
    found = decision.candidates | {
        AUTO: experiment.trainer.probabilities(auto.trained[AUTO], target)
    }
    truth = dict(zip(images_of(task.targets).digests, task.labels(task.targets), strict=True))
    labels = [truth[digest] for digest in target.digests]
    found |= {"labels": np.array(labels), "signs": decision.signs}
    found["coherence_gain"] = np.array(decision.coherence_gain)
    found["chosen"] = decision.labels.argmax(axis=1)
    with replacing(file) as scratch:
        np.savez(scratch, allow_pickle=False, estimate=decision.estimate, **found)
    release_memory()


def train(
    kept: Path, passing: Path, trainer: Trainer, stage: Stage, start: Member | None
) -> Trained:
    """The candidates' checkpoints stay, so that a new way to combine them is quick to measure."""
    classes = hashlib.sha256(b"".join(trainer.data.source.digests)).hexdigest()[:8]
    folder = passing if stage.name == AUTO else kept / classes
    folder.mkdir(parents=True, exist_ok=True)
    return trainer.train(stage, start, folder / trainer.plan.checkpoint_name(stage))


if __name__ == "__main__":
    main()
