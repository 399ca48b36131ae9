"""The processes of one run: how they talk, and how they fail together.

A process that computes across devices waits for all the others. So each such computation follows
an `exchange`, and a process that fails says so in its next one rather than leave the rest waiting.
"""

import atexit
import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import keras
import numpy as np

from keras_vda.backends import backend
from keras_vda.backends.engine import Engine
from keras_vda.common import Array, Config
from keras_vda.data.feeding.sides import Share
from keras_vda.errors import InputError

_active: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)


class Cluster:
    """One or several processes on an engine. The first is the chief.

    Attributes:
        share: This process's part of a batch.
        occupied: The others are in a job of the chief's, and take no other.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.share = Share(engine.process, engine.devices // engine.local_devices)
        self.occupied = False
        self._computing = self._dissolved = False

    @property
    def is_chief(self) -> bool:
        return self.share.place == 0

    def describe(self) -> str:
        devices, kind = self.engine.devices, self.engine.kind
        if self.share.parts > 1:
            return f"{devices} {kind}s in {self.share.parts} processes"
        return f"{devices} virtual CPU devices" if kind == "CPU" else f"{devices} {kind}s"

    def exchange(self, message: Config | None = None) -> list[Config]:
        """Every process's message, of arrays and what JSON holds. Raises what any has failed of."""
        if self.share.parts == 1:
            return [message or {}]
        own = _packed(message) if message else np.zeros(0, "int32")
        sizes = np.zeros(self.share.parts, "int32")
        sizes[self.share.place] = len(own)
        self._computing = True
        messages = []
        for place, size in enumerate(self.engine.summed(sizes).tolist()):
            words = own if place == self.share.place else np.zeros(size, "int32")
            messages.append(_unpacked(self.engine.summed(words)) if size else {})
        self._computing = False
        for place, each in enumerate(messages):
            if "failure" in each:
                self._dissolved = True
                if each["failure"] is None:
                    raise KeyboardInterrupt
                raise InputError(f"In process {place}: {each['failure']}")
        return messages

    def begin_computation(self, signal: int | None = None) -> int | None:
        """Meet the others before computing. Returns the stop signal that any of them has had."""
        messages = self.exchange({"signal": int(signal)} if signal else None)
        self._computing = True
        return next((each["signal"] for each in messages if each), None)

    def end_computation(self) -> None:
        self._computing = False

    @contextmanager
    def copying(self) -> Iterator[None]:
        """For making a model on all devices, whose weights are then overwritten."""
        self.begin_computation()
        keras.utils.set_random_seed(0)  # JAX insists that all processes draw the same values
        with self.engine.creating():
            yield
        self.end_computation()

    def report(self, error: BaseException) -> None:
        """Have the others stop too."""
        if self.share.parts == 1 or self._dissolved:
            return
        if self._computing:
            # They cannot be told, but notice a process that is gone. JAX would wait at exit.
            atexit.register(_leave_at_once)
            return
        text = None if isinstance(error, KeyboardInterrupt) else str(error) or repr(error)
        with suppress(InputError, KeyboardInterrupt):
            self.exchange({"failure": text})


def active_cluster() -> Cluster | None:
    return _active.get()


@contextmanager
def open_cluster(devices: int | str | None, clustered: bool = False) -> Iterator[Cluster | None]:
    """Runs that train within use so many devices, `"all"`, or the environment's cluster."""
    count = None if devices in (None, "all") else int(devices or 0)
    engine = backend.engine(count, clustered) if clustered or devices not in (None, 1) else None
    if engine is None or engine.devices == 1:
        yield None
        return
    cluster = Cluster(engine)
    token = _active.set(cluster)
    try:
        yield cluster
    except BaseException as error:
        cluster.report(error)
        raise
    finally:
        _active.reset(token)


@contextmanager
def undistributed() -> Iterator[None]:
    """For models on one device, in the midst of a distributed `fit`."""
    distribution = keras.distribution.distribution()
    keras.distribution.set_distribution(None)
    try:
        yield
    finally:
        keras.distribution.set_distribution(distribution)


def _leave_at_once() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)


def _packed(message: Config) -> Array:
    arrays: Config = {key: value for key, value in message.items() if isinstance(value, np.ndarray)}
    rest = {key: value for key, value in message.items() if key not in arrays}
    content = io.BytesIO()
    np.savez(content, json.dumps(rest, default=lambda number: number.item()), **arrays)
    content.write(bytes(-content.tell() % 4))  # a zip file may have bytes after its end
    return np.frombuffer(content.getvalue(), "<i4")


def _unpacked(words: Array) -> Config:
    with np.load(io.BytesIO(words.astype("<i4").tobytes())) as saved:
        arrays = dict(saved)
    return json.loads(arrays.pop("arr_0").item()) | arrays
