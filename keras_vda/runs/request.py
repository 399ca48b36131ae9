"""Checks what the user asked for, and finds the data that it names."""

import os
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from keras_vda.common import Config
from keras_vda.data.benchmark_files import BenchmarkFiles, TaskDomains
from keras_vda.data.benchmarks import Benchmark, find_benchmark
from keras_vda.data.domains import Domain, checked
from keras_vda.data.locations import data_folder
from keras_vda.data.spill import open_domain
from keras_vda.data.tasks import Task
from keras_vda.data.tfds import TFDS_PREFIX
from keras_vda.errors import InputError, check_switch
from keras_vda.hardware import has_accelerator
from keras_vda.runs.progress import Progress

IN_MEMORY = "(in memory)"


@dataclass
class DataRequest:
    """A benchmark's task, or the user's own domains."""

    dataset: str | None = None
    task: str | None = None
    partial: bool = False
    data_dir: str | None = None
    source: list[Any] = field(default_factory=list)
    target: list[Any] = field(default_factory=list)
    target_val: list[Any] = field(default_factory=list)
    class_names: list[str] | None = None
    root: str | None = None
    strict: bool = False

    def __post_init__(self) -> None:
        self.source, self.target, self.target_val = map(
            as_list, (self.source, self.target, self.target_val)
        )
        check_switch("partial", self.partial)
        check_switch("strict", self.strict)
        if self.task and (self.source or self.target):
            raise InputError("Give either --task or --source and --target, not both.")
        if self.task:
            benchmark = find_benchmark(self.dataset or "office31")
            self.dataset, self.task = benchmark.name, benchmark.task_name(str(self.task))
            if self.partial and not benchmark.partial_classes:
                raise InputError(f"{benchmark.title} has no partial tasks.")
            if self.data_dir == TFDS_PREFIX and not benchmark.test_sizes:
                raise InputError(f"TFDS has DomainNet, but not {benchmark.title}.")
        elif not (self.source and self.target):
            raise InputError(
                "Say what to train on: --source and --target, or a benchmark's --task such as A-W."
            )
        elif self.partial or self.dataset:
            raise InputError(
                "--partial and --dataset go with --task. Your own target needs neither."
            )

    def benchmark_keys(self) -> tuple[str, ...]:
        """The adjustments of a recipe that apply."""
        if not (self.task and self.dataset):
            return ()
        several = "," in self.task.partition("-")[0]
        return (self.dataset, *[f"{self.dataset} multi-source"] * several)

    def default_recipe(self) -> str:
        return "paper" if self.task and has_accelerator() else "fast"

    def load(self, cache_dir: Path, progress: Progress) -> Task:
        def opened(side: list[Any], name: str) -> list[Domain]:
            names = [name] if len(side) == 1 else [f"{name}{i + 1}" for i in range(len(side))]
            named = zip(side, names, strict=True)
            return [open_domain(*each, cache_dir, self.root, self.class_names) for each in named]

        benchmark = find_benchmark(self.dataset) if self.dataset else None
        if benchmark:
            sources, targets, tests = self._read_benchmark(benchmark, cache_dir, progress)
        else:
            sources, targets = opened(self.source, "source"), opened(self.target, "target")
            tests = []
        validation = opened(self.target_val, "target_val")
        sides = [sources, tests or targets, validation, targets if tests else []]
        Task(
            sources, tests or targets, validation
        )  # refuse wrong classes before decoding every image
        total = sum(len(domain) for side in sides for domain in side)
        done = 0

        def count(images: int) -> None:
            nonlocal done
            done += images
            progress.advance("checking images", done, total)

        sides = [[checked(domain, self.strict, count) for domain in side] for side in sides]
        return Task(sides[0], sides[1], sides[2], sides[3], bool(benchmark and benchmark.by_class))

    def _read_benchmark(
        self, benchmark: Benchmark, cache_dir: Path, progress: Progress
    ) -> TaskDomains:
        assert self.task is not None
        if self.data_dir != TFDS_PREFIX:
            files = BenchmarkFiles(benchmark, data_folder(self.data_dir), progress.note)
            return files.read_task(self.task, self.partial)

        def split(name: str, which: str) -> Domain:
            address = f"{TFDS_PREFIX}{benchmark.name}/{name}:{which}"
            return replace(open_domain(address, name, cache_dir, None, None), name=name)

        sources, targets = benchmark.parse_task(self.task)
        return TaskDomains(
            [split(name, "train") for name in sources],
            [split(name, "train") for name in targets],
            [split(name, "test") for name in targets],
        )

    def settings(self) -> Config:
        """With absolute paths, so that `--config` works from any folder."""
        settings = {name: getattr(self, name) for name in DATA_SETTINGS}
        settings |= {
            k: [_location(d) for d in settings[k]] for k in ("source", "target", "target_val")
        }
        settings |= {k: settings[k] and _location(settings[k]) for k in ("data_dir", "root")}
        return settings | {"class_names": self.class_names and list(self.class_names)}

    def short_name(self) -> str:
        if self.task:
            return self.task.replace(",", "") + "-partial" * self.partial
        names = (Path(_location(side[0])).stem for side in (self.source, self.target))
        return "-".join("".join(c for c in name if c.isalnum() or c == "_")[:30] for name in names)


DATA_SETTINGS = tuple(setting.name for setting in fields(DataRequest))


def as_list(domains: Any) -> list[Any]:
    return [] if domains is None else domains if isinstance(domains, list) else [domains]


def _location(domain: Any) -> str:
    if isinstance(domain, str) and domain.startswith(TFDS_PREFIX):
        return domain
    if isinstance(domain, str | os.PathLike):
        return str(Path(domain).expanduser().resolve())
    return IN_MEMORY
