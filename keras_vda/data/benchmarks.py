"""The benchmarks, and their tasks by name."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from keras_vda.data.domains import Domain, class_names_of, read_domain
from keras_vda.data.download import DownloadError, fetch_archive
from keras_vda.errors import InputError


@dataclass(frozen=True)
class Benchmark:
    name: str  # also its folder's
    title: str
    domains: dict[str, str]  # by initial
    sizes: dict[str, int]
    partial_classes: tuple[int, ...]  # the classes that a partial task's target keeps
    home_page: str
    url: str
    checksum: str

    def parse_task(self, task: str) -> tuple[list[str], list[str]]:
        """`"A,D-W"` as `(["amazon", "dslr"], ["webcam"])`."""
        names = {key.lower(): name for i, name in self.domains.items() for key in (i, name)}
        sides = [[key.strip() for key in side.split(",")] for side in task.lower().split("-")]
        keys = [key for side in sides for key in side]
        if len(sides) != 2 or not set(keys) <= set(names):
            known = ", ".join(f"{initial} ({name})" for initial, name in self.domains.items())
            raise InputError(
                f"Cannot read the task {task!r}. Write source-target, as in A-W or A,D-W; "
                f"{self.title} has the domains {known}."
            )
        if len({names[key] for key in keys}) < len(keys):
            raise InputError(f"The task {task!r} names a domain twice.")
        return [names[key] for key in sides[0]], [names[key] for key in sides[1]]

    def read_task(
        self, task: str, data_dir: Path, partial: bool, note: Callable[[str], None]
    ) -> tuple[list[Domain], list[Domain]]:
        """The source and the target domains, downloaded first if need be."""
        source_names, target_names = self.parse_task(task)
        folders = self._locate([*source_names, *target_names], data_dir, note)
        domains = {name: read_domain(folder) for name, folder in folders.items()}
        for name, domain in domains.items():
            if len(domain) != self.sizes[name]:
                note(f"{domain.name} holds {len(domain)} images, not {self.sizes[name]}.")
        sources, targets = ([domains[n] for n in names] for names in (source_names, target_names))
        if partial:
            classes = class_names_of(sources)
            targets = [self._partial(domain, classes) for domain in targets]
        return sources, targets

    def _partial(self, domain: Domain, classes: list[str]) -> Domain:
        labels = domain.indices(classes).tolist()
        return domain.subset([i for i, label in enumerate(labels) if label in self.partial_classes])

    def _locate(
        self, names: list[str], data_dir: Path, note: Callable[[str], None]
    ) -> dict[str, Path]:
        home = data_dir / self.name
        expected = f"{home}/{{{','.join(self.domains.values())}}}/images/<class>/*.jpg"
        if not home.is_dir() or not any(home.iterdir()):
            variable = f"KERAS_VDA_{self.name.upper()}_URL"
            note(f"Downloading {self.title} to {home}")
            try:
                fetch_archive(os.environ.get(variable, self.url), self.checksum, home)
            except DownloadError as error:
                raise InputError(
                    f"Could not download {self.title}: {error}.\nGet it from {self.home_page} and "
                    f"unpack it as {expected}, give --data-dir the folder that holds {self.name}/, "
                    f"or set {variable} to a mirror."
                ) from error
        # Some archives wrap the domains in one more folder.
        for folder in (home, *sorted(home.iterdir())):
            if all((folder / name).is_dir() for name in names):
                return {name: folder / name for name in names}
        raise InputError(f"{home} lacks a domain of {', '.join(names)}. Expected {expected}.")


OFFICE31 = Benchmark(
    name="office31",
    title="Office-31",
    domains={"A": "amazon", "D": "dslr", "W": "webcam"},
    sizes={"amazon": 2817, "dslr": 498, "webcam": 795},
    partial_classes=(0, 1, 5, 10, 11, 12, 15, 16, 17, 22),
    home_page="https://faculty.cc.gatech.edu/~judy/domainadapt/",
    url="https://drive.usercontent.google.com/download?id=0B4IapRTv9pJ1WGZVd1VDMmhwdlE"
    "&resourcekey=0-gNMHVtZfRAyO_t2_WrOunA&export=download&confirm=t",
    checksum="md5:1b536d114869a5a8aa4580b89e9758fb",
)
BENCHMARKS = {OFFICE31.name: OFFICE31}
