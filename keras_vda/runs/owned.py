"""A directory in which some files are ours and the rest the user's, and the life of that work."""

import glob
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar, Self

from filelock import FileLock, Timeout

from keras_vda.common import Config
from keras_vda.errors import InputError
from keras_vda.files import SCRATCH_PREFIX, write_json
from keras_vda.runs.configs import (
    MOVABLE,
    NEVER_COMPARED,
    NOT_IDENTITY,
    differences,
    listed,
    read_versioned,
    tag_of,
)
from keras_vda_launcher.fields import as_list
from keras_vda_launcher.settings import Settings

REPLACEMENT = ".replacement"


class OwnedDirectory:
    """Holds a run or a search.

    What replaces its content is made in a subfolder, and moves in only when it is finished.
    Wherever a kill comes, either the old content is whole or `recover` makes the new one so.
    """

    KIND: ClassVar[str]  # what messages call it
    # Patterns of our files. The first marks the work as finished, and the last as ours.
    FILES: ClassVar[tuple[str, ...]]
    GROWS: ClassVar[bool] = False  # whether finished work can go on

    def __init__(self, path: Path) -> None:
        self.path, self.config = path, path / self.FILES[-1]

    @classmethod
    def at(cls, out: str | None, name: str, config: Config) -> Self:
        """Without `out` it is under runs/, where the same command finds it again."""
        if out:
            return cls(Path(out).expanduser())
        for path in sorted(Path("runs").glob(f"{glob.escape(name)}-??????")):
            with suppress(InputError):
                if cls(path).is_same(config):
                    return cls(path)
        return cls(Path("runs", f"{name}-{tag_of(config)}"))

    def carry_out(
        self,
        config: Config,
        overwrite: bool,
        note: Callable[[str], None],
        work: Callable[[Self], None],
        records: Callable[[], Config] = dict,
    ) -> bool:
        """Has `work` begin, resume or replace what is here. False if it was finished already.

        Args:
            work: Is given the directory to fill, which has its config and is locked.
            records: What the config holds besides. They may be slow to find.
        """
        self.recover()
        if self._is_done(config, overwrite):
            return False
        note(f"Writing to {self.path}")
        config = config | records()
        with self.locked():
            if self._is_done(config, overwrite):  # another process has just finished it
                return False
            place = self
            if overwrite and self.config.exists():
                note(f"The {self.KIND} in {self.path} stays whole until this one is finished")
                place = self.replacement
                if not place.config.exists() or differences(
                    place.read_config(), config, NOT_IDENTITY
                ):
                    place.clear()
            write_json(place.config, config)
            work(place)
            place.tidy()
            if place is not self:
                self.adopt_replacement()
        return True

    def _is_done(self, config: Config, overwrite: bool) -> bool:
        return self.holds(config, overwrite) and self.finished and not self.GROWS

    def holds(self, config: Config, overwrite: bool = False) -> bool:
        """Whether this is the work that `config` describes. Refuses to take over anything else."""
        if not self.is_begun():
            return False
        stored = self.read_config()
        if overwrite:
            self.check_holds_no_input(config)
            return False
        digests = {"backbone_digest"}
        if stored["versions"]["keras"] == config["versions"]["keras"]:  # or it may describe it anew
            digests.add("architecture_digest")
        ignored = {*NEVER_COMPARED} - (digests & stored.keys() & config.keys())
        ignored |= {*MOVABLE} if self.GROWS or not self.finished else set()
        if changes := differences(stored, config, tuple(ignored)):
            as_begun = f" To go on as it began, give train just --config {self.config} and --out."
            raise InputError(
                f"{self.path} holds a {self.KIND} with other settings or data:\n  "
                + listed(changes)
                + f"\nChoose another --out, or add --overwrite to replace that {self.KIND}."
                + as_begun * (not self.GROWS and "parent" not in stored | config)
            )
        return True

    @classmethod
    def begun(cls, given: Settings) -> Config:
        """The config of the work that these settings go on with; or else nothing."""
        home = cls(Path(given.out or "").expanduser())
        goes_on = given.out and not given.overwrite and home.config.exists()
        return home.read_config() if goes_on else {}

    def read_config(self) -> Config:
        return read_versioned(self.config)

    def is_same(self, config: Config) -> bool:
        return not differences(self.read_config(), config, NEVER_COMPARED)

    def tidy(self) -> None:
        """Removes what only unfinished work needs."""

    @property
    def finished(self) -> bool:
        return (self.path / self.FILES[0]).exists()

    @property
    def replacement(self) -> Self:
        return type(self)(self.path / REPLACEMENT)

    @property
    def lasting_path(self) -> Path:
        """Where its content will be once it is finished, from any folder."""
        return Path(*(part for part in self.path.resolve().parts if part != REPLACEMENT))

    def own_files(self) -> list[Path]:
        return [path for pattern in self.FILES for path in sorted(self.path.glob(pattern))]

    def is_begun(self) -> bool:
        """Whether it has its config. Refuses a place where our files would replace the user's."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out {self.path} is a file; a {self.KIND} needs a directory.")
        if self.config.exists():
            return True
        found = dict.fromkeys([*self.own_files(), *self.path.glob("config.json")])
        if taken := ", ".join(path.name for path in found):
            raise InputError(
                f"{self.path} is no {self.KIND}, but has {taken}. Choose another --out."
            )
        return False

    def check_holds_no_input(self, config: Config) -> None:
        """Refuses to replace a file that the work of `config` reads."""
        settings = [*Settings.names(lambda about: about.is_path), "backbone"]
        inputs = {Path(each) for name in settings for each in as_list(config.get(name)) if each}
        if used := [file for file in self.own_files() if file.resolve() in inputs]:
            raise InputError(
                f"--overwrite would replace {used[0]}, which is an input. Copy that file "
                "elsewhere, or choose another --out."
            )

    def clear(self) -> None:
        """Remove our files, and nothing that the user put beside them."""
        self.remove(self.own_files())

    def remove(self, files: list[Path]) -> None:
        for file in files:
            file.unlink()
            with suppress(OSError):  # a folder that is not empty stays
                for folder in file.relative_to(self.path).parents[:-1]:
                    (self.path / folder).rmdir()

    def adopt_replacement(self) -> None:
        """The lock must be held."""
        old, new = (
            [file.relative_to(each.path).as_posix() for file in each.own_files()]
            for each in (self, self.replacement)
        )
        stale = [name for name in old if name not in new]
        write_json(self._journal, {"remove": stale, "move": new[::-1]})
        self._follow_journal()

    def recover(self) -> None:
        """Complete a change that was cut short."""
        if self._journal.exists():
            with self.locked():
                pass

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(f"Another process is training in {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        try:
            for leftover in self.path.glob(f"{SCRATCH_PREFIX}*"):
                shutil.rmtree(leftover)
            if self._journal.exists():
                self._follow_journal()
            yield
        finally:
            lock.release()

    @property
    def _journal(self) -> Path:
        return self.replacement.path / "journal.json"

    def _follow_journal(self) -> None:
        """Each step can be repeated."""
        journal, new = json.loads(self._journal.read_bytes()), self.replacement.path
        # By what is there, so that a journal can name nothing outside the directory.
        self.remove(_files_named(self.path, journal["remove"]))
        for file in _files_named(new, journal["move"]):
            place = self.path / file.relative_to(new)
            place.parent.mkdir(parents=True, exist_ok=True)
            file.replace(place)
        shutil.rmtree(new)


def _files_named(folder: Path, names: list[str]) -> list[Path]:
    present = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return [present[name] for name in names if name in present]
