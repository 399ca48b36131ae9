"""Chooses the backend, then imports and runs a command."""

import gc
import importlib
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click

from keras_vda_launcher.backends import BACKENDS, backend_defaults, best_backend, installed_backends
from keras_vda_launcher.cluster import check_cluster, cluster_backend
from keras_vda_launcher.errors import InputError
from keras_vda_launcher.processes import as_chief_of, torch_process_count
from keras_vda_launcher.settings import Settings, TrainSettings

RESUMABLE = ("train", "search", "table", "figures", "datasets", "adapt", "distill")


class Mistake(click.ClickException):
    exit_code = 2


class Command(click.Command):
    """Reports a mistake in the settings as one in the flags."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise Mistake(str(error)) from None


def start(command: str, /, **arguments: Any) -> None:
    """Run `keras_vda.cli.<command>.main`, turning mistakes and signals into exit statuses."""
    settings: Settings | None = arguments.get("settings")
    backend = settings.backend if settings else arguments.pop("backend", None)
    cluster = cluster_backend() if isinstance(settings, TrainSettings) else None
    _choose_backend(backend or os.environ.get("KERAS_BACKEND") or cluster)
    processes = 1
    if isinstance(settings, TrainSettings):
        check_cluster(os.environ["KERAS_BACKEND"], settings.devices)
        if os.environ["KERAS_BACKEND"] == "torch" and settings.devices and not cluster:
            processes = torch_process_count(settings.devices)
            arguments["settings"] = settings.changed(devices=processes)
        arguments["clustered"] = cluster is not None or processes > 1
    with as_chief_of(processes) if processes > 1 else nullcontext():
        _run(command, arguments)


def _run(command: str, arguments: dict[str, Any]) -> None:
    signals: list[int] = []

    def stop(number: int, frame: object) -> None:
        signals.append(number)
        raise KeyboardInterrupt

    usual = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with _without_native_logs(), _without_collecting():
            module = importlib.import_module(f"keras_vda.cli.{command}")
        from keras_vda.cli.console import guarded
        from keras_vda.hardware import keep_compiled_steps

        if (settings := arguments.get("settings")) and not arguments.get("clustered"):
            keep_compiled_steps(settings.cache_dir)
        sys.exit(guarded(module.main, **arguments))
    except (KeyboardInterrupt, Exception) as error:
        # Native code may turn the interruption into an error of its own.
        if not signals and not isinstance(error, KeyboardInterrupt):
            raise
        advice = " Repeat the command to go on from there." if command in RESUMABLE else ""
        click.echo(f"\nStopped.{' The work so far is saved.' if advice else ''}{advice}", err=True)
        sys.exit(128 + (signals[0] if signals else signal.SIGINT))
    finally:
        # Python takes a while to exit, and `stop` would then leave a traceback.
        for number, handler in usual.items():
            signal.signal(number, handler)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Imports make millions of objects that last, and the collector would walk them many times."""
    if "keras" in sys.modules:  # within another program, whose garbage would then last too
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _without_native_logs() -> Iterator[None]:
    """TensorFlow writes banners as it loads, before it reads its own log level."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _choose_backend(chosen: str | None) -> None:
    backend = chosen or best_backend()
    if backend not in BACKENDS:
        raise InputError(
            f"Unknown backend {backend!r}. Choose --backend from {', '.join(BACKENDS)}."
        )
    if backend not in installed_backends():
        raise InputError(f"The {backend} backend is not installed. Run: pip install {backend}")
    os.environ["KERAS_BACKEND"] = backend
    for name, value in backend_defaults(backend).items():
        os.environ.setdefault(name, value)
