"""`distill`: trains a small student on a run's images, with that run as the teacher."""

import math
import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from keras_vda.auto.confidence import temperature_for
from keras_vda.common import Array, Config, evenly_spaced
from keras_vda.data.images.views import load_pixels
from keras_vda.data.labels.domains import Domain, checked
from keras_vda.data.tasks import Images, Task, TrainingData, images_of
from keras_vda.errors import InputError
from keras_vda.files import replacing
from keras_vda.networks.backbones import load_backbone
from keras_vda.reporting.metrics import wilson_interval
from keras_vda.reporting.speed import one_by_one
from keras_vda.reporting.student import StudentOutcome
from keras_vda.runs.derived import Parent
from keras_vda.runs.directory import RunDirectory
from keras_vda.runs.experiment import lasting_name
from keras_vda.runs.results import snapshot, write_results
from keras_vda.runs.stored import StoredRun
from keras_vda.training.ensemble import Trained, assemble
from keras_vda.training.extraction import Extractor
from keras_vda.training.inference import Predictor
from keras_vda.training.plan import REFERENCE, Plan, Stage
from keras_vda.training.progress import Progress
from keras_vda.training.runner import Runner
from keras_vda_launcher.settings import DistillSettings

DISTILL = "distill"
# Only the head learns. With a few hundred images, training the backbone too was less accurate.
STUDENT = "student"
HELD_BACK_SHARE, MAX_HELD_BACK = 0.1, 500
SOURCE_SHARE = 1 / 4  # of the images that training draws
BLANK_SHARE = 0.1  # beside each target image
FRAMES = ((0, 0), (128, 75), (255, 0), (5, 3), (128, 25))  # the mean and deviation of their pixels
MIN_PER_CLASS, MIN_TARGET_IMAGES = 5, 10
TIMED_IMAGES = 9


def distill(teacher: StoredRun, settings: DistillSettings, progress: Progress) -> Path:
    """Train a student, or go on with one, and return its run directory."""
    parent, plan = Parent(teacher, settings.cache_dir, progress), _plan(settings)
    request = parent.request(settings.target or None)
    task = parent.task(request)
    held_back, rest = _split_target(task.training_data.target, teacher)
    progress.note(
        f"Distilling {teacher.path} into {plan.backbone} at {plan.image_size} px, on "
        f"{len(task.training_data.source)} source and {len(rest)} target images"
    )
    if not task.sources:
        progress.warn("Without the source, the student learns only the target's classes.")
    network = load_backbone(plan.backbone, plan.image_size)
    extractor = Extractor(plan, network, parent.features, progress)
    work = partial(_teach, parent, task, extractor, rest, held_back)
    config = parent.config(DISTILL, request, task, plan)
    return parent.derive(config, settings.out, settings.overwrite, work)


def _plan(settings: DistillSettings) -> Plan:
    return Plan(
        method=DISTILL,
        seed=settings.seed,
        backbone=lasting_name(settings.backbone),
        image_size=settings.image_size,
        stages=[Stage(name=STUDENT, method=REFERENCE, steps=settings.steps)],
    )


def _split_target(target: Images, teacher: StoredRun) -> tuple[Images, Images]:
    """The images to hold back and the others, without copies and without the user's labelled."""
    given = teacher.given_labels
    rows = {digest: row for row, digest in enumerate(target.digests) if digest not in given}
    if len(set(target.digests)) < MIN_TARGET_IMAGES or len(rows) < 2:
        raise InputError(
            f"distill needs {MIN_TARGET_IMAGES} different target images or more, some of them "
            "without a label from --target-labels. Give more as --target."
        )
    # Content order is as good as random.
    count, kept = min(math.ceil(HELD_BACK_SHARE * len(rows)), MAX_HELD_BACK), list(rows.values())
    return target.take(kept[:count]), target.take(kept[count:])


def _teach(
    parent: Parent,
    task: Task,
    extractor: Extractor,
    target: Images,
    held_back: Images,
    directory: RunDirectory,
) -> None:
    started, scored = time.monotonic(), images_of(task.targets)
    teacher, student = parent.predictor(task), Predictor(extractor, task.training_data)
    reference = snapshot(teacher, parent.trained, scored)
    data = _with_soft_labels(parent, teacher, target, extractor.plan)
    runner = Runner(extractor.plan, student, lambda *_: directory.checkpoints / f"{STUDENT}.npz")
    trained = runner.train(STUDENT, data)

    answers = teacher.probabilities(parent.trained, held_back)
    _temper(student, trained, [(held_back, answers), (scored, reference.probabilities)])
    same = student.probabilities(trained, held_back).argmax(axis=1) == answers.argmax(axis=1)
    figures = {
        "agreement": round(100 * float(same.mean()), 4),
        "agreement_interval": wilson_interval(int(same.sum()), len(same)),
        "held_back_images": len(same),
        "teacher_megabytes": _megabytes(parent.run.directory.model),
        **_size_and_speed(trained, extractor.plan, target),
    }
    own = snapshot(student, trained, scored)
    outcome = StudentOutcome(task, own, reference, trained.history, figures)
    timing = {
        "resumed_from_step": trained.restored_steps or None,
        "seconds": round(time.monotonic() - started, 1),
    }
    write_results(directory, outcome, student, trained, timing)


def _with_soft_labels(
    parent: Parent, teacher: Predictor, target: Images, plan: Plan
) -> TrainingData:
    """Both domains as one labelled source. The target has the teacher's probabilities."""
    data, outputs = teacher.data, len(parent.run.class_names)
    draws = max(stage.steps * stage.batch_size for stage in plan.stages)
    target = target.take(evenly_spaced(len(target), draws))
    usable = np.flatnonzero((data.source_labels >= 0) & (data.source_labels < outputs))
    wanted = round(len(target) * SOURCE_SHARE / (1 - SOURCE_SHARE))
    # Every class keeps a few images, since the target may lack it.
    firsts = [
        usable[data.source_labels[usable] == label][:MIN_PER_CLASS] for label in range(outputs)
    ]
    rows = np.union1d(usable[:wanted], np.concatenate(firsts))
    repeated = np.tile(np.arange(len(target)), max(1, round(len(rows) / max(wanted, 1))))
    one_hot = np.eye(outputs, dtype="float32")[data.source_labels[rows]]
    soft = teacher.probabilities(parent.trained, target)[repeated]
    labelled, given = parent.given(data.target)
    blank = _blank_frames(parent.cache_dir / "images" / "blank")
    blank = blank.take(np.resize(range(len(blank)), math.ceil(BLANK_SHARE * len(repeated))))
    return replace(
        data,
        source=data.source.take(rows) + target.take(repeated) + blank,
        source_labels=np.r_[one_hot, soft, np.full((len(blank), outputs), 1 / outputs, "float32")],
        target=target,
        num_classes=outputs,
        labelled=labelled,
        given_labels=given,
    )


def _blank_frames(folder: Path) -> Images:
    """What a failed camera gives: flat frames, and noise of several grains. They have no class."""
    rng, files = np.random.default_rng(0), []
    for side, channels, (mean, deviation) in product((224, 48), (3, 1), FRAMES):
        pixels = rng.normal(mean, deviation, (side, side, channels)).clip(0, 255).astype("uint8")
        files.append(folder / f"{side}-{channels}-{mean}-{deviation}.png")
        if not files[-1].exists():
            with replacing(files[-1], durable=False) as scratch:
                Image.fromarray(pixels.squeeze()).save(scratch)
    return images_of([checked(Domain("blank frames", files, [None] * len(files)))])


def _temper(student: Predictor, trained: Trained, answers: list[tuple[Images, Array]]) -> None:
    """Lowers the mean confidence until it is above the teacher's on none of these sets."""
    temperatures = [
        temperature_for(student.probabilities(trained, images), taught.max(axis=1).mean())
        for images, taught in answers
    ]
    trained.temper(max(1, *temperatures))


def _size_and_speed(trained: Trained, plan: Plan, images: Images) -> Config:
    model = assemble(trained.members, plan.image_size)
    pixels = load_pixels(images.paths[:TIMED_IMAGES], plan.image_size, plan.view)
    with tempfile.TemporaryDirectory() as folder:
        model.save(file := Path(folder, "model.keras"))
        size = _megabytes(file)
    return {"megabytes": size, "milliseconds": one_by_one(model.predict_on_batch, pixels)[1]}


def _megabytes(file: Path) -> float:
    return round(file.stat().st_size / 1e6, 2)
