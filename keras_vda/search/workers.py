"""Runs trials in parallel through KerasTuner's chief and workers, and notices a lost one.

KerasTuner's protocol has no sign of life, so each process keeps touching a file of its own in the
search directory, which all of them must share anyway.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from keras_vda.backends import backend
from keras_vda.errors import InputError
from keras_vda.hardware import cores
from keras_vda.search.directory import SearchDirectory
from keras_vda.training.progress import Progress
from keras_vda_launcher import gpus

ID, ADDRESS, PORT = "KERASTUNER_TUNER_ID", "KERASTUNER_ORACLE_IP", "KERASTUNER_ORACLE_PORT"
CHIEF = "chief"
BEAT_S = 1.0
SILENCE_S = 60.0  # after which a process counts as lost
POLL_S = 0.2
MIN_FREE_SHARE = 0.3  # of a GPU's memory; a JAX that has reserved its usual share leaves less
THREAD_VARIABLES = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")


def role() -> str | None:
    """This process's id in a search that the user spread over machines."""
    if ADDRESS not in os.environ:
        return None
    if missing := [name for name in (ID, PORT) if name not in os.environ]:
        raise InputError(f"{ADDRESS} is set, so {' and '.join(missing)} must be too.")
    return CHIEF if CHIEF in os.environ[ID] else os.environ[ID]


class Pulses:
    """Times are compared only with themselves, so the machines' clocks need not agree."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._last_change: dict[str, tuple[int, float]] = {}

    def is_lost(self, name: str) -> bool:
        try:
            beat = self.file(name).stat().st_mtime_ns
        except FileNotFoundError:
            return True
        if self._last_change.get(name, (None,))[0] != beat:
            self._last_change[name] = beat, time.monotonic()
        return time.monotonic() - self._last_change[name][1] > SILENCE_S

    @contextmanager
    def beating(self, name: str, also: Callable[[], None] = lambda: None) -> Iterator[None]:
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(BEAT_S):
                with suppress(OSError):  # a shared disk may falter
                    self.file(name).touch()
                also()

        self.folder.mkdir(parents=True, exist_ok=True)
        self.file(name).touch()
        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self.file(name).unlink(missing_ok=True)

    def file(self, name: str) -> Path:
        return self.folder / f"{name}.alive"


@contextmanager
def as_worker(directory: SearchDirectory, name: str, progress: Progress) -> Iterator[None]:
    """Waits for the chief to be ready, and ends the block early if it goes."""
    pulses = Pulses(directory.workers)
    if not pulses.file(CHIEF).exists():
        progress.note("Waiting for the chief")
    while not pulses.file(CHIEF).exists():
        time.sleep(BEAT_S)
    alone = threading.Event()

    def watch_chief() -> None:
        if pulses.is_lost(CHIEF) and not alone.is_set():
            alone.set()
            signal.raise_signal(signal.SIGTERM)  # on Windows, `os.kill` would run no handler

    try:
        with pulses.beating(name, also=watch_chief):
            yield
    except KeyboardInterrupt:
        if not alone.is_set():
            raise
        progress.note("The chief has gone, so this worker stops.")


@contextmanager
def as_chief() -> Iterator[None]:
    """Unless the user chose an address, the chief listens on this machine alone."""
    if role() == CHIEF:
        yield
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address, port = probe.getsockname()
    os.environ.update({ID: CHIEF, ADDRESS: address, PORT: str(port)})
    try:
        yield
    finally:
        for name in (ID, ADDRESS, PORT):
            del os.environ[name]


class LocalWorkers:
    """Worker processes on this machine, one to a GPU. One that is killed is replaced."""

    def __init__(self, directory: SearchDirectory, count: int, cache_dir: Path) -> None:
        self.directory, self.count, self.cache_dir = directory, count, cache_dir
        self.pulses, self.gpus = Pulses(directory.workers), gpu_ids()
        self.replacements = count
        self.running: dict[int, tuple[str, subprocess.Popen[bytes]]] = {}

    def serve(
        self, chief: Callable[[], None], tick: Callable[[], None], progress: Progress
    ) -> None:
        """Run `chief` and the workers until the trials are done, calling `tick` now and then."""
        shutil.rmtree(self.directory.workers, ignore_errors=True)
        _make_room(self.gpus, progress)
        server = threading.Thread(target=chief, daemon=True)  # KerasTuner cannot stop it early
        try:
            with self.pulses.beating(CHIEF):
                server.start()
                self.running = {slot: self._start(slot) for slot in range(self.count)}
                while server.is_alive():
                    self._bury(progress)
                    tick()
                    server.join(POLL_S)
                # They have nothing left to save, and SIGTERM would interrupt their own exit.
                for name, process in self.running.values():
                    process.kill()
                    process.wait()
                    self.pulses.file(name).unlink(missing_ok=True)
        finally:
            for _, process in self.running.values():
                process.terminate()
            for _, process in self.running.values():
                process.wait()

    def _start(self, slot: int) -> tuple[str, subprocess.Popen[bytes]]:
        name = f"worker{slot}-{uuid.uuid4().hex[:6]}"
        threads = str(max(1, cores() // self.count))
        environment = dict.fromkeys(THREAD_VARIABLES, threads) | dict(os.environ)
        environment |= {ID: name, "no_grpc_proxy": os.environ[ADDRESS]}
        if self.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = self.gpus[slot % len(self.gpus)]
        command = [sys.executable, "-m", "keras_vda_launcher", "search"]
        command += [f"--config={self.directory.config}", f"--out={self.directory.path}"]
        with (self.directory.workers / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(
                [*command, f"--cache-dir={self.cache_dir}"], env=environment, stdout=log, stderr=log
            )
        return name, process

    def _bury(self, progress: Progress) -> None:
        for slot, (name, process) in list(self.running.items()):
            if not process.poll():  # still running, or done
                continue
            del self.running[slot]
            self.pulses.file(name).unlink(missing_ok=True)
            log = self.directory.workers / f"{name}.log"
            progress.warn(f"A worker ended with status {process.returncode}; see {log}.")
            was_killed = not 0 < process.returncode < 256  # Windows tells a crash by a large status
            if was_killed and self.replacements:
                self.replacements -= 1
                self.running[slot] = self._start(slot)
            elif not self.running:
                last_words = log.read_text(errors="replace").strip()[-400:]
                raise InputError(
                    f"No worker is left. The last one said:\n{last_words}\nThe finished trials are "
                    "kept: repeat the command to go on."
                )


def gpu_ids() -> list[str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [each for each in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if each]
    return gpus.query("uuid")


def _make_room(ids: list[str], progress: Progress) -> None:
    """Give back the GPU memory that the chief has used, or say that the workers lack it."""
    backend.release_gpu_memory()
    columns = (gpus.query(field) for field in ("index", "uuid", "memory.free", "memory.total"))
    for index, name, free, total in zip(*columns, strict=False):
        is_ours = index in ids or name in ids
        if is_ours and free.isdecimal() and int(free) < MIN_FREE_SHARE * int(total):
            progress.warn(
                f"GPU {index} has only {free} of {total} MiB free for the workers. If this process "
                "computed before the search, it may hold the rest: search in a new one."
            )
