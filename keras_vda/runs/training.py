"""From settings to a finished run directory."""

from pathlib import Path
from typing import Any

from keras_vda.backends import backend
from keras_vda.backends.engine import ONE_FOR_EACH_DEVICE
from keras_vda.common import Config
from keras_vda.distribution.cluster import active_cluster, open_cluster
from keras_vda.distribution.feeding import check_divisible
from keras_vda.errors import InputError
from keras_vda.extras import from_extra
from keras_vda.runs.directory import FINISHED, RunDirectory
from keras_vda.runs.execution import execute
from keras_vda.runs.experiment import Experiment, plain
from keras_vda.runs.owned import OwnedDirectory
from keras_vda.runs.run import Run, load_run
from keras_vda.runs.scaling import record_scales
from keras_vda.training.plan import Plan
from keras_vda.training.progress import ConsoleProgress, Progress
from keras_vda_launcher.settings import Settings, StageSettings, TrainSettings


def train(
    source: Any = None, target: Any = None, *, progress: Progress | None = None, **settings: Any
) -> Run:
    """Adapt a classifier from `source` to `target`, as `keras-vda train` does.

    An unfinished run in `out` goes on, and a finished one is returned.

    Args:
        source: A labelled domain, or a list of them: a folder, list, manifest or `tfds:` address,
            or images in memory in any form that `vda.pair` takes.
        target: Likewise, with or without labels.
        progress: Where messages go; `Progress()` silences them.
        **settings: The command's flags, such as `out`, `overwrite`, `method`, `task` or `steps`,
            and any key of `config.json`.
    """
    given = TrainSettings(source=source, target=target, **settings)
    if backend.process_group()[1] > 1:
        raise InputError(ONE_FOR_EACH_DEVICE)
    with open_cluster(given.devices):
        return train_with(given, progress or ConsoleProgress())


def train_with(settings: TrainSettings, progress: Progress) -> Run:
    if settings.tensorboard:
        from_extra("tensorboardX")  # before any work
    experiment = as_begun(settings, RunDirectory, progress)
    if cluster := active_cluster():
        for stage in experiment.draft.stages:
            check_divisible(stage.batch_size, cluster.engine.devices)
    plan = experiment.plan
    if cluster:
        progress.note(f"Dividing each batch among {cluster.describe()}")
    name = f"{experiment.request.short_name()}-{plan.method}"
    directory = RunDirectory.at(settings.out, name, experiment.config(plan))
    return complete(experiment, plan, directory, settings.overwrite, settings.tensorboard)


def as_begun(given: Settings, kind: type[OwnedDirectory], progress: Progress) -> Experiment:
    """Work in `--out` goes on with the `select`, and DANN with the weight, that it began with."""
    experiment, stored, stages = Experiment(given, progress), kind.begun(given), {}
    if not stored or given.select:
        return experiment
    for stage in experiment.draft.stages:
        own = stored if stage.name == stored["method"] else stored["stages"].get(stage.name, {})
        if stage.select and (began := own.get("select", stage.select)) != stage.select:
            earlier = StageSettings(select=began)
            if stage.method.startswith("dann") and not began and own["weight"] == 1:
                earlier = earlier.changed(weight=1.0).without(*given.options)
            stages[stage.name] = earlier | given.stages.get(stage.name, StageSettings())
    if not stages:
        return experiment
    first = Settings() if stored.get("select") else Settings(select=None)
    return Experiment(Settings.of(first, given, stages=given.stages | stages), progress)


def complete(
    experiment: Experiment,
    plan: Plan,
    directory: RunDirectory,
    overwrite: bool = False,
    tensorboard: bool = False,
    shared_checkpoints: Path | None = None,
) -> Run:
    """Bring the run of `plan` to its end.

    Args:
        shared_checkpoints: A folder where other runs of the experiment may have left its stages.
    """
    earlier, note = experiment.earlier, experiment.progress.note
    if overwrite and earlier and earlier.path.resolve() == directory.path.resolve():
        raise InputError("--overwrite would remove the --baseline run. Choose another --out.")

    def records() -> Config:
        experiment.announce_costs()
        return experiment.derived()

    def work(place: RunDirectory) -> None:
        execute(experiment, plan, place, tensorboard, shared_checkpoints)

    config = experiment.config(plan)
    if not directory.carry_out(config, overwrite, note, work, records):
        if experiment.has_own_backbone:  # a hub's would take long to load, and does not change
            directory.holds(config | experiment.derived())
        _check_still_valid(experiment, directory)
        if not shared_checkpoints:
            note(FINISHED)
    return load_run(directory.path)


def _check_still_valid(experiment: Experiment, directory: RunDirectory) -> None:
    """Equal settings may since have come to mean another bit depth or file names."""
    if not directory.model.exists():
        raise InputError(f"{directory.model} is gone. Add --overwrite to train it again.")
    now = [entry["scales"] for entry in plain(record_scales(experiment.task))]
    stored = directory.read_config().get("pixel_scales")
    if stored is not None and [entry["scales"] for entry in stored] != now:
        raise InputError(
            f"The images' range of values has changed since {directory.path} began, so it would "
            "misread them. Choose another --out, or add --overwrite."
        )
    unknown = experiment.task.unknown_images
    if directory.read_config().get("unknown_images", unknown) != unknown:
        raise InputError(
            f"The labels to score have changed since {directory.path} was finished. The model "
            f"still holds: `keras-vda evaluate {directory.path} TARGET` scores it. Or add "
            "--overwrite."
        )
    if gone := directory.outdated_predictions(experiment.task.target_names):
        raise InputError(
            f"The target's images have been renamed since {directory.predictions} was written, "
            f"such as {gone[0]}. The model still holds: `keras-vda predict {directory.path} "
            "TARGET` gives its predictions by their new names. Or add --overwrite."
        )
