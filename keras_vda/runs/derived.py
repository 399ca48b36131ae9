"""What `label`, `adapt` and `distill` need of the run that they start from."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from keras_vda.common import Array, Config
from keras_vda.data.cache.features import FeatureStore
from keras_vda.data.images.reading import ImagePath
from keras_vda.data.labels.domains import Domain, checked
from keras_vda.data.tasks import Classes, Images, Task
from keras_vda.errors import InputError
from keras_vda.runs.configs import FORMAT_VERSION
from keras_vda.runs.directory import FINISHED, RunDirectory
from keras_vda.runs.experiment import plain, records, versions
from keras_vda.runs.planning import make_plan
from keras_vda.runs.request import IN_MEMORY, DataRequest
from keras_vda.runs.scaling import usual_scales
from keras_vda.runs.statistics import nearest_labelled
from keras_vda.runs.stored import StoredRun
from keras_vda.training.ensemble import Trained, members_in
from keras_vda.training.extraction import Extractor
from keras_vda.training.inference import Predictor
from keras_vda.training.plan import Plan
from keras_vda.training.progress import Progress
from keras_vda_launcher.locations import cache_folder
from keras_vda_launcher.settings import NETWORK, Settings

READING = ("root", "label_column", "path_column")
ORIGIN = ("source", "target", *READING, "task", "partial", "open_split", "dataset", "data_dir")


class Parent:
    """A finished run, which is only read."""

    def __init__(
        self, run: StoredRun, cache_dir: str | os.PathLike[str] | None, progress: Progress
    ) -> None:
        self.run, self.cache_dir, self.progress = run, cache_folder(cache_dir), progress
        self.features = FeatureStore(self.cache_dir / "features")

    @cached_property
    def trained(self) -> Trained:
        """Its backbones will not change again, so their features go through the cache."""
        return Trained(members_in(self.run.model), frozen=True)

    def plan(self, **settings: Any) -> Plan:
        """With the run's network, unless `settings` say otherwise."""
        return make_plan(Settings(**{key: self.run.config[key] for key in NETWORK} | settings))

    def extractor(self) -> Extractor:
        return Extractor(
            self.plan(), self.trained.members[0].backbone, self.features, self.progress
        )

    def predictor(self, task: Task) -> Predictor:
        return Predictor(self.extractor(), task.training_data)

    def request(self, target: Any = None) -> DataRequest:
        """The run's own images, or another target. The source is left out if it is gone."""
        own = DataRequest(**{key: value for key, value in self.run.config.items() if key in ORIGIN})
        if target is not None:
            own = own.only("source", *READING).changed(target=target)
        elif gone := [each for each in own.target if _is_gone(each)]:
            place = "was in memory" if gone[0] == IN_MEMORY else f"is not at {gone[0]} any more"
            raise InputError(f"The run's target {place}. Give its images as --target.")
        return own.without("source") if any(map(_is_gone, own.source)) else own

    def validation(self) -> list[str]:
        """The run's `--target-val`, as far as it is still there."""
        return [each for each in self.run.config["target_val"] if not _is_gone(each)]

    def task(self, request: DataRequest, closed_set: bool = False) -> Task:
        """With the run's classes. What its user labelled is not scored."""
        config, outputs = self.run.config, self.run.class_names
        # An (unknown) that `auto` added is none of the task's classes.
        names = outputs[: config["data"]["classes"]]
        classes = Classes(names, config.get("class_numbers", {}), frozenset(self.run.given_labels))
        task = request.load(
            self.cache_dir, self.progress, closed_set, classes, usual_scales(self.run.config)
        )
        for warning in task.warnings():
            self.progress.warn(warning)
        return task

    def given(self, target: Images) -> tuple[Images, Array]:
        """What the user labelled for the run, as far as those images are still there."""
        run = self.run
        # A closed-set run keeps its foreign labels for a later round, and has no class for them.
        given = {key: each for key, each in run.given_labels.items() if each[1] in run.class_names}
        found = dict(zip(target.digests, target.paths, strict=True))
        files = [Path(path) for digest, (path, _) in given.items() if digest not in found]
        if files := [file for file in files if file.is_file()]:
            domain = Domain("the labelled images", files, [None] * len(files))
            domain = checked(domain, known=usual_scales(run.config))
            found |= zip(domain.digests, domain.scaled_paths, strict=True)
        digests = sorted(given.keys() & found.keys())
        if lost := len(given) - len(digests):
            self.progress.warn(f"{lost} images of the run's --target-labels are gone.")
        labels = [run.class_names.index(given[digest][1]) for digest in digests]
        return Images([found[digest] for digest in digests], digests), np.array(labels, "int32")

    def nearest(self, task: Task, images: Images, count: int) -> list[dict[str, list[ImagePath]]]:
        """For each image and its two likeliest classes, the labelled ones that are most like it."""
        labelled, given = self.given(task.training_data.target)
        data = replace(task.training_data, labelled=labelled, given_labels=given)
        predictor = self.predictor(task)
        found = predictor.probabilities(self.trained, images)
        return nearest_labelled(predictor, self.trained, data, images, found, task.answers, count)

    def config(self, method: str, request: DataRequest, task: Task, plan: Plan) -> Config:
        """The `config.json` of a run that `method` makes of this one."""
        with self.run.directory.model.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        config = {"format_version": FORMAT_VERSION, **request.config(), **plan.config()}
        config |= {
            "method": method,
            "parent": str(self.run.path.resolve()),
            "parent_digest": digest,
        }
        config |= {"data": task.summary(), **versions(), **records(task)}
        # The parent's labelled images have shaped this model too.
        both = [each | {"inherited": True} for each in self.run.config.get("labelled_images", ())]
        both += config.pop("labelled_images", [])
        labelled = list({each["digest"]: each for each in both}.values())
        return plain(config | ({"labelled_images": labelled} if labelled else {}))

    def derive(
        self,
        config: Config,
        out: str | None,
        overwrite: bool,
        work: Callable[[RunDirectory], None],
    ) -> Path:
        """Have `work` fill the new run's directory, unless that run is finished already."""
        own = self.run.path.resolve()
        directory = RunDirectory.at(out, f"{own.name}-{config['method']}", config)
        if directory.path.resolve().is_relative_to(own):
            raise InputError(f"--out {out} is within the run that it starts from. Choose another.")
        if not directory.carry_out(config, overwrite, self.progress.note, work):
            self.progress.note(FINISHED)
        return directory.path


def _is_gone(location: str) -> bool:
    return location == IN_MEMORY or (Path(location).is_absolute() and not Path(location).exists())
