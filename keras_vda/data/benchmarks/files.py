"""Finds, fetches, counts and reads a benchmark's files, in the layouts that circulate."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from keras_vda.data.benchmarks.catalogue import Archive, Benchmark, plain_name
from keras_vda.data.benchmarks.download import DownloadError, fetch_file, locked, unpack
from keras_vda.data.labels.domains import Domain, class_names_of, read_domain
from keras_vda.errors import InputError

SPLITS = ("train", "test")


class TaskDomains(NamedTuple):
    sources: list[Domain]
    targets: list[Domain]  # to adapt to
    tests: list[Domain]  # to score instead of those, if the benchmark has such splits


class BenchmarkFiles:
    """One benchmark on disk.

    Args:
        data_dir: The folder that holds the benchmark's own.
        note: Takes messages for the user.
    """

    def __init__(self, benchmark: Benchmark, data_dir: Path, note: Callable[[str], None]) -> None:
        self.benchmark, self.note = benchmark, note
        spellings = {benchmark.name, plain_name(benchmark.title)}
        spellings |= {plain_name(Path(each.name).stem) for each in benchmark.archives[:1]}
        spellings -= {plain_name(name) for name in benchmark.domains.values()}
        named = [path for path in _subfolders(data_dir) if plain_name(path.name) in spellings]
        usual = data_dir / benchmark.name
        self.home = named[0] if named and usual not in named else usual

    def read_task(self, task: str, partial: bool, open_split: str | None = None) -> TaskDomains:
        """Downloads the task's domains first if need be."""
        sources, targets = self.benchmark.parse_task(task)
        self.fetch([*sources, *targets])
        wanted = [(name, "train") for name in (*sources, *targets)]
        wanted += [(name, "test") for name in targets if self.benchmark.test_sizes]
        domains = {key: self._read(*key) for key in wanted}
        for key, domain in domains.items():
            if fault := self._miscount(domain, *key):
                self.note(f"{fault}.")
        if self.benchmark.test_sizes:
            order = self._class_order([*sources, *targets])
            domains = {key: replace(each, class_order=order) for key, each in domains.items()}
        found = TaskDomains(
            [domains[name, "train"] for name in sources],
            [domains[name, "train"] for name in targets],
            [domain for (_, split), domain in domains.items() if split == "test"],
        )
        return self._split(found, open_split) if partial or open_split else found

    def is_present(self, name: str) -> bool:
        has_lists = all(self._list(name, split) for split in self._listed_splits())
        return self._folder(name, self.home) is not None and has_lists

    def faults(self, name: str) -> list[str]:
        """How the domain differs from the published one, in its counts or by missing files."""
        if not self.is_present(name):
            return [f"{name} is not in {self.home}"]
        found: list[str] = []
        for split in self._listed_splits() or ["train"]:
            domain = self._read(name, split)
            found += filter(None, [self._miscount(domain, name, split)])
            if missing := [path for path in domain.paths if not path.exists()]:
                found.append(f"{len(missing)} listed files are missing, such as {missing[0]}")
        return found

    def fetch(self, names: Iterable[str]) -> None:
        benchmark = self.benchmark
        if not (absent := [name for name in names if not self.is_present(name)]):
            return
        expected = f"{self.home}/{benchmark.layout}"
        # Never unpack the one archive over a copy that the user has made.
        if len(benchmark.archives) == 1 and _subfolders(self.home):
            raise InputError(f"{self.home} lacks {', '.join(absent)}. Expected {expected}.")
        variable = f"KERAS_VDA_{benchmark.name.upper()}_URL"
        self.note(f"Downloading {benchmark.title} to {self.home}. Terms: {benchmark.terms}.")
        try:
            with locked(self.home):
                for name in absent:
                    self._fetch_domain(name, os.environ.get(variable))
        except DownloadError as error:
            raise InputError(
                f"Could not download {benchmark.title}: {error}.\nGet it from "
                f"{benchmark.home_page} and unpack it as {expected}, give --data-dir the folder "
                f"that holds {benchmark.name}/, or set {variable} to a mirror."
            ) from error

    def _fetch_domain(self, name: str, mirror: str | None) -> None:
        def address(file: str, usual: str) -> str:
            if not mirror or (len(self.benchmark.archives) == 1 and not mirror.endswith("/")):
                return mirror or usual
            return f"{mirror.rstrip('/')}/{file}"

        if self._folder(name, self.home) is None:  # another run may have fetched it meanwhile
            archive = next(each for each in self.benchmark.archives if name in each.domains)
            file = self.home.with_name(f"{self.benchmark.name}-{archive.name}")
            if not file.exists():
                fetch_file(address(archive.name, archive.url), archive.checksum, file)
            unpack(file, self.home, lambda unpacked: self._check_unpacked(archive, unpacked))
        for split in self._listed_splits():
            if not self._list(name, split):
                file = self.home / f"{name}_{split}.txt"
                fetch_file(address(file.name, f"{self.benchmark.list_url}/{file.name}"), None, file)
                if fault := self._miscount(self._read(name, split), name, split):
                    file.unlink()
                    raise DownloadError(fault)

    def _check_unpacked(self, archive: Archive, unpacked: Path) -> None:
        for name in archive.domains:
            folder = self._folder(name, unpacked)
            if folder is None:
                raise DownloadError(f"{archive.name} does not hold {name}")
            expected = self.benchmark.sizes[name] + self.benchmark.test_sizes.get(name, 0)
            if not archive.checksum and (count := len(read_domain(folder))) < expected:
                raise DownloadError(f"{archive.name} holds {count} images, not {expected}")

    def _listed_splits(self) -> tuple[str, ...]:
        return SPLITS if self.benchmark.test_sizes else ()

    def _folder(self, name: str, home: Path) -> Path | None:
        """Some archives wrap the domains in one more folder."""
        near = _subfolders(home)
        candidates = (path for parent in (home, *near) for path in _subfolders(parent))
        domains = {plain_name(each) for each in self.benchmark.domains.values()}
        for path in candidates:
            # VisDA has a class called train, inside its domain validation.
            is_class = path.parent != home and plain_name(path.parent.name) in domains
            if plain_name(path.name) == plain_name(name) and not is_class:
                return path
        return None

    def _list(self, name: str, split: str) -> Path | None:
        places = (self.home, *_subfolders(self.home))  # such as txt/ or image_list/
        return next((f for place in places if (f := place / f"{name}_{split}.txt").exists()), None)

    def _read(self, name: str, split: str) -> Domain:
        folder, file = self._folder(name, self.home), self._list(name, split)
        assert folder is not None
        if not self.benchmark.test_sizes:
            return replace(read_domain(folder), name=name)
        assert file is not None
        rows = _listed(file)
        paths = [folder.parent / path for path, _ in rows]
        return Domain(name, paths, [path.parent.name for path in paths])

    def _class_order(self, names: list[str]) -> list[str]:
        """The lists' own, which is not alphabetical. One list alone may lack a class."""
        files = [file for name in names for split in SPLITS if (file := self._list(name, split))]
        classes = {label: Path(path).parent.name for f in files for path, label in _listed(f)}
        return [classes[label] for label in sorted(classes)]

    def _miscount(self, domain: Domain, name: str, split: str) -> str | None:
        expected = (self.benchmark.sizes if split == "train" else self.benchmark.test_sizes)[name]
        title = f"{name}'s {split} split" if self.benchmark.test_sizes else name
        return (
            f"{title} holds {len(domain)} images, not {expected}"
            if len(domain) != expected
            else None
        )

    def _split(self, found: TaskDomains, open_split: str | None) -> TaskDomains:
        """The partial task, or an open one. All share the `partial_classes`."""
        classes, shared = class_names_of(found.sources), set(self.benchmark.partial_classes)
        unknown = set(self.benchmark.unknown_classes if open_split else ())
        in_source = shared if open_split == "open" else set(range(len(classes))) - unknown

        def keeping(kept: set[int], domains: list[Domain]) -> list[Domain]:
            return [
                domain.subset([i for i, y in enumerate(domain.indices(classes)) if y in kept])
                for domain in domains
            ]

        return found._replace(
            sources=keeping(in_source, found.sources),
            targets=keeping(shared | unknown, found.targets),
        )


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir()) if folder.is_dir() else []


def _listed(file: Path) -> list[tuple[str, int]]:
    try:
        rows = [line.rsplit(None, 1) for line in file.read_text("utf-8-sig").splitlines()]
        return [(path, int(label)) for path, label in filter(None, rows)]
    except ValueError as error:
        raise InputError(f"{file} must have a path and a class number on each line.") from error
