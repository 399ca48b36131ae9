"""Checks what the user asked for, and finds the data that it names."""

import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import keras

from keras_vda.common import Config
from keras_vda.data.benchmarks import BENCHMARKS
from keras_vda.data.domains import Domain, checked
from keras_vda.data.locations import data_folder
from keras_vda.data.spill import open_domain
from keras_vda.data.tasks import Task
from keras_vda.data.tfds import TFDS_PREFIX
from keras_vda.errors import InputError, check_choice, check_switch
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
            self.dataset = self.dataset or "office31"
            check_choice("dataset", self.dataset, BENCHMARKS)
            self.task = str(self.task).upper()
            BENCHMARKS[self.dataset].parse_task(self.task)
        elif not (self.source and self.target):
            raise InputError(
                "Say what to train on: --source and --target, or a benchmark's --task such as A-W."
            )
        elif self.partial or self.dataset:
            raise InputError(
                "--partial and --dataset go with --task. Your own target needs neither."
            )

    def default_recipe(self) -> str:
        device = str((keras.ops.ones(()) + 1).device).lower()  # where the backend computes
        on_gpu = any(kind in device for kind in ("gpu", "cuda", "tpu"))
        return "paper" if self.task and on_gpu else "fast"

    def load(self, cache_dir: Path, progress: Progress) -> Task:
        def opened(side: list[Any], name: str) -> list[Domain]:
            names = [name] if len(side) == 1 else [f"{name}{i + 1}" for i in range(len(side))]
            named = zip(side, names, strict=True)
            return [open_domain(*each, cache_dir, self.root, self.class_names) for each in named]

        if self.task and self.dataset:
            benchmark, folder = BENCHMARKS[self.dataset], data_folder(self.data_dir)
            sources, targets = benchmark.read_task(self.task, folder, self.partial, progress.note)
        else:
            sources, targets = opened(self.source, "source"), opened(self.target, "target")
        sides = [sources, targets, opened(self.target_val, "target_val")]
        Task(*sides)  # refuse wrong classes before decoding every image
        total = sum(len(domain) for side in sides for domain in side)
        done = 0

        def count(images: int) -> None:
            nonlocal done
            done += images
            progress.advance("checking images", done, total)

        return Task(*([checked(domain, self.strict, count) for domain in side] for side in sides))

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
