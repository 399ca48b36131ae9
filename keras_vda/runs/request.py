"""Checks what the user asked for, and finds the data that it names."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from keras_vda.common import Config
from keras_vda.data.benchmarks.catalogue import Benchmark, find_benchmark
from keras_vda.data.benchmarks.files import BenchmarkFiles, TaskDomains
from keras_vda.data.images.scales import Scales
from keras_vda.data.labels.domains import Domain, check_columns, checked
from keras_vda.data.labels.manifests import Hints
from keras_vda.data.labels.matching import renamed
from keras_vda.data.labels.names import UNKNOWN
from keras_vda.data.labels.target_labels import filled_in
from keras_vda.data.storing import open_domain
from keras_vda.data.tasks import Classes, Task
from keras_vda.data.tfds import TFDS_PREFIX
from keras_vda.errors import InputError
from keras_vda.hardware import has_accelerator
from keras_vda.runs.outputs import holds_predictions
from keras_vda.training.progress import Progress
from keras_vda_launcher.locations import data_folder
from keras_vda_launcher.settings import DataSettings

IN_MEMORY = "(in memory)"


class DataRequest(DataSettings, frozen=True):
    """A benchmark's task, or the user's own domains."""

    @classmethod
    def checked(cls, settings: DataSettings) -> "DataRequest":
        request = cls.of(settings)
        if not request.task:
            if not (request.source and request.target):
                raise InputError(
                    "Say what to train on: --source and --target, or a benchmark's --task such as "
                    "A-W."
                )
            if request.partial or request.open_split or request.dataset:
                raise InputError(
                    "--partial, --open-split and --dataset go with --task. Your own target needs "
                    "none of them."
                )
            return request
        if request.source or request.target:
            raise InputError("Give either --task or --source and --target, not both.")
        benchmark = find_benchmark(request.dataset or "office31")
        if request.partial and not benchmark.partial_classes:
            raise InputError(f"{benchmark.title} has no partial tasks.")
        if request.open_split and not benchmark.unknown_classes:
            raise InputError(f"{benchmark.title} has no open splits here; Office-31 has.")
        if request.open_split and request.partial:
            raise InputError("Give either --partial or --open-split, not both.")
        if request.data_dir == TFDS_PREFIX and not benchmark.test_sizes:
            raise InputError(f"TFDS has DomainNet, but not {benchmark.title}.")
        return request.changed(dataset=benchmark.name, task=benchmark.task_name(request.task))

    def benchmark_keys(self) -> tuple[str, ...]:
        """The adjustments of a recipe that apply."""
        if not (self.task and self.dataset):
            return ()
        several = "," in self.task.partition("-")[0]
        return (self.dataset, *[f"{self.dataset} multi-source"] * several)

    def has_predicted_labels(self) -> bool:
        """Whether a source is a file that `train` or `predict` wrote."""
        return any(holds_predictions(Path(_location(each))) for each in self.source)

    def default_recipe(self) -> str:
        return "paper" if self.task and has_accelerator() else "fast"

    def load(
        self,
        cache_dir: Path,
        progress: Progress,
        closed_set: bool = False,
        classes: Classes | None = None,
        usual_scales: Sequence[Scales] = (),
    ) -> Task:
        """`classes` and `usual_scales` are those of the run that the task goes on from, if any."""
        benchmark = find_benchmark(self.dataset) if self.dataset else None
        if benchmark:
            sources, targets, tests = self._read_benchmark(benchmark, cache_dir, progress)
        else:
            sources = self._opened(self.source, "source", cache_dir)
        if classes:  # an earlier release may have guessed the labels' column
            sources = [domain for domain in sources if any(domain.labels)]
        order = classes.names if classes else sources[0].class_order
        if classes and all(name.isdecimal() for name in classes.names if name != UNKNOWN):
            order = None  # the numbers are the names
        if not benchmark:
            targets, tests = self._opened(self.target, "target", cache_dir, order), []
        validation = self._opened(self.target_val, "target_val", cache_dir, order)
        descriptions = Path(self.descriptions).expanduser() if self.descriptions else None
        # Refuse wrong classes before decoding images.
        task = partial(Task, classes=classes, closed_set=closed_set, allow_class=self.allow_class)
        given = self._opened(self.target_labels, "target_labels", cache_dir, order)
        if not classes:
            check_columns(
                Hints(None, self.path_column, self.label_column),
                [*sources, *targets, *validation, *given],
            )
        draft = task(sources, tests or targets)
        meant = [*draft.class_names, *self.allow_class]
        labelled = [filled_in(domain, meant, draft.class_numbers) for domain in given]
        task = partial(task, descriptions=descriptions, target_shares=self.target_shares)
        task(sources, [], validation, labelled=labelled)
        total, done = sum(map(len, (*sources, *targets, *tests, *validation, *labelled))), 0

        def count(images: int) -> None:
            nonlocal done
            done += images
            progress.advance("checking images", done, total)

        sources = [checked(domain, self.strict, count) for domain in sources]
        related = [domain.scales for domain in sources] or usual_scales
        targets = [checked(domain, self.strict, count, related=related) for domain in targets]
        scales = [domain.scales for domain in targets]
        tests, validation, labelled = (
            [checked(domain, self.strict, count, scales) for domain in side]
            for side in (tests, validation, labelled)
        )
        by_class = bool(benchmark and benchmark.by_class)
        train_splits = targets if tests else []
        return task(
            sources, tests or targets, validation, train_splits, by_class, labelled=labelled
        )

    def _opened(
        self, side: list[Any], name: str, cache_dir: Path, order: list[str] | None = None
    ) -> list[Domain]:
        """Bare indices count in the order of `class_names`, or else in `order`."""
        order, domains = self.class_names or order, []
        near = [] if side is self.source or side is self.target else map(_location, self.target)
        hints = Hints(self.root, self.path_column, self.label_column, list(near))
        for number, data in enumerate(side, 1):
            title = name if len(side) == 1 else f"{name}{number}"
            domain = open_domain(data, title, cache_dir, hints, order)
            is_renamed = self.class_names and _location(data) == IN_MEMORY
            domains.append(renamed(domain, self.class_names or ()) if is_renamed else domain)
        return domains

    def _read_benchmark(
        self, benchmark: Benchmark, cache_dir: Path, progress: Progress
    ) -> TaskDomains:
        assert self.task is not None
        if self.data_dir != TFDS_PREFIX:
            files = BenchmarkFiles(benchmark, data_folder(self.data_dir), progress.note)
            return files.read_task(self.task, self.partial, self.open_split)

        def split(name: str, which: str) -> Domain:
            address = f"{TFDS_PREFIX}{benchmark.name}/{name}:{which}"
            return replace(open_domain(address, name, cache_dir), name=name)

        sources, targets = benchmark.parse_task(self.task)
        return TaskDomains(
            [split(name, "train") for name in sources],
            [split(name, "train") for name in targets],
            [split(name, "test") for name in targets],
        )

    def config(self) -> Config:
        """With absolute paths, so that `--config` works from any folder."""
        config = self.stored(DataSettings)
        for name in self.names(lambda about: about.is_path):
            if value := config.get(name):
                config[name] = (
                    [*map(_location, value)] if isinstance(value, list) else _location(value)
                )
        return config

    def short_name(self) -> str:
        if self.task:
            split = "partial" if self.partial else self.open_split
            return "-".join(filter(None, [self.task.replace(",", ""), split]))
        names = (Path(_location(side[0])).stem for side in (self.source, self.target))
        return "-".join("".join(c for c in name if c.isalnum() or c == "_")[:30] for name in names)


def _location(domain: Any) -> str:
    if isinstance(domain, str) and domain.startswith(TFDS_PREFIX):
        return domain
    if isinstance(domain, str | os.PathLike):
        return str(Path(domain).expanduser().resolve())
    return IN_MEMORY
