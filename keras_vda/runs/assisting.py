"""A run over several processes: the chief carries it out, and the others follow its orders."""

from collections.abc import Callable
from dataclasses import replace

import keras

from keras_vda.common import Array, Config
from keras_vda.data.features import weights_digest
from keras_vda.data.tasks import Images, TrainingData, images_of
from keras_vda.distribution.team import Team
from keras_vda.errors import InputError
from keras_vda.networks.surgery import clone
from keras_vda.runs.experiment import Experiment
from keras_vda.runs.orders import arrays_of
from keras_vda.runs.plan import Stage
from keras_vda.runs.progress import Progress
from keras_vda.runs.signals import DeferredSignals
from keras_vda.runs.stages import Trainer

SAME_COMMAND = "Give every process the same command, images and backbone."


def dismiss(team: Team) -> None:
    """The chief's last order."""
    team.exchange({"task": None})


def assist(team: Team, experiment: Experiment) -> None:
    """Follow the chief's orders until it has no more."""
    find = _finder(experiment)
    pretrained, digest = experiment.backbone, weights_digest(experiment.backbone)
    with DeferredSignals() as signals:
        while (order := team.exchange()[0])["task"] and not signals.number:
            if order["pretrained"] != digest:
                raise InputError(f"The backbone differs from the chief's. {SAME_COMMAND}")
            data = experiment.task.training_data
            if order["task"] == "train":
                source, target = find(order["source"]), find(order["target"])
                data = TrainingData(source, order["labels"], target, order["classes"])
            plan = replace(experiment.plan, **order["plan"])
            trainer = Trainer(plan, data, pretrained, experiment.features, Progress())
            backbone = _backbone(order, pretrained)
            if order["task"] == "train":
                trainer.assist_training(
                    Stage(**order["stage"]), backbone, arrays_of(order, "state")
                )
            else:
                trainer.assist_extraction(backbone, find(order["images"]), order["cached"])


def _backbone(order: Config, pretrained: keras.Model) -> keras.Model:
    if not (weights := arrays_of(order, "backbone")):
        return pretrained
    backbone = clone(pretrained)
    backbone.set_weights(weights)
    return backbone


def _finder(experiment: Experiment) -> Callable[[Array], Images]:
    """From the chief's digests to this machine's files."""
    task = experiment.task
    own = images_of([*task.sources, *task.adapted_to, *task.targets, *task.validation])
    paths = dict(zip(own.digests, own.paths, strict=True))

    def find(rows: Array) -> Images:
        digests = [row.tobytes() for row in rows]
        if absent := sum(digest not in paths for digest in digests):
            raise InputError(f"{absent} of the chief's images are missing. {SAME_COMMAND}")
        return Images([paths[digest] for digest in digests], digests)

    return find
