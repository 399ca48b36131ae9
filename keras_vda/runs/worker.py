"""A run over several processes: the chief carries it out, and the workers compute with it."""

from collections.abc import Callable

import keras

from keras_vda.common import Array, Config
from keras_vda.data.cache.features import weights_digest
from keras_vda.data.tasks import Images, TrainingData, images_of
from keras_vda.distribution.cluster import Cluster
from keras_vda.errors import InputError
from keras_vda.networks.surgery import clone
from keras_vda.runs.experiment import Experiment
from keras_vda.training.coordinator import arrays_of
from keras_vda.training.extraction import Extractor
from keras_vda.training.inference import Predictor
from keras_vda.training.plan import Stage
from keras_vda.training.progress import Progress
from keras_vda.training.runner import train_as_worker
from keras_vda.training.signals import DeferredSignals

SAME_COMMAND = "Give every process the same command, images and backbone."


def release_workers(cluster: Cluster) -> None:
    """The chief's last message."""
    cluster.exchange({"task": None})


def serve(cluster: Cluster, experiment: Experiment) -> None:
    """Do the chief's jobs until it has no more."""
    find = _finder(experiment)
    pretrained, digest = experiment.backbone, weights_digest(experiment.backbone)
    with DeferredSignals() as signals:
        while (job := cluster.exchange()[0])["task"] and not signals.number:
            if job["pretrained"] != digest:
                raise InputError(f"The backbone differs from the chief's. {SAME_COMMAND}")
            plan = experiment.plan.changed(**job["plan"])
            extractor = Extractor(plan, pretrained, experiment.features, Progress())
            backbone = _backbone(job, pretrained)
            if job["task"] == "train":
                source, target = find(job["source"]), find(job["target"])
                data = TrainingData(source, job["labels"], target, job["classes"])
                stage, state = Stage(**job["stage"]), arrays_of(job, "state")
                train_as_worker(stage, backbone, state, Predictor(extractor, data))
            else:
                extractor.extract_as_worker(cluster, backbone, find(job["images"]), job["cached"])


def _backbone(job: Config, pretrained: keras.Model) -> keras.Model:
    if not (weights := arrays_of(job, "backbone")):
        return pretrained
    backbone = clone(pretrained)
    backbone.set_weights(weights)
    return backbone


def _finder(experiment: Experiment) -> Callable[[Array], Images]:
    """From the chief's digests to this machine's files."""
    task = experiment.task
    own = images_of(task.domains)
    paths = dict(zip(own.digests, own.paths, strict=True))

    def find(rows: Array) -> Images:
        digests = [row.tobytes() for row in rows]
        if absent := sum(digest not in paths for digest in digests):
            raise InputError(f"{absent} of the chief's images are missing. {SAME_COMMAND}")
        return Images([paths[digest] for digest in digests], digests)

    return find
