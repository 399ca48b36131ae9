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
from keras_vda.data.matching import renamed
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
        benchmark = find_benchmark(self.dataset) if self.dataset else None
        if benchmark:
            sources, targets, tests = self._read_benchmark(benchmark, cache_dir, progress)
        else:
            sources = self._opened(self.source, "source", cache_dir)
            targets, tests = self._opened(self.target, "target", cache_dir, sources[0]), []
        validation = self._opened(self.target_val, "target_val", cache_dir, sources[0])
        Task(sources, tests or targets, validation)  # refuse wrong classes before decoding images
        total, done = sum(map(len, (*sources, *targets, *tests, *validation))), 0

        def count(images: int) -> None:
            nonlocal done
            done += images
            progress.advance("checking images", done, total)

        sources = [checked(domain, self.strict, count) for domain in sources]
        related = [domain.scales for domain in sources]
        targets = [checked(domain, self.strict, count, related=related) for domain in targets]
        scales = [domain.scales for domain in targets]
        tests, validation = (
            [checked(domain, self.strict, count, scales) for domain in side]
            for side in (tests, validation)
        )
        by_class = bool(benchmark and benchmark.by_class)
        return Task(sources, tests or targets, validation, targets if tests else [], by_class)

    def _opened(
        self, side: list[Any], name: str, cache_dir: Path, source: Domain | None = None
    ) -> list[Domain]:
        """Bare indices count in the order of `class_names`, or else of the `source`."""
        order, domains = self.class_names or (source.class_order if source else None), []
        for number, data in enumerate(side, 1):
            title = name if len(side) == 1 else f"{name}{number}"
            domain = open_domain(data, title, cache_dir, self.root, order)
            is_renamed = self.class_names and _location(data) == IN_MEMORY
            domains.append(renamed(domain, self.class_names or ()) if is_renamed else domain)
        return domains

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
