"""The devices of a run, and the few things that it asks of the backend across them."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import timedelta
from typing import Any, Protocol

import keras
import numpy as np

from keras_vda.common import Array
from keras_vda.errors import InputError, check_count
from keras_vda_launcher.cluster import RENDEZVOUS

ALL = "all"
ONE_FOR_EACH_DEVICE = (
    "On torch each device needs a process of its own, which vda.train cannot start or join. Use "
    "`keras-vda train`, or the jax or the tensorflow backend."
)


class Engine(Protocol):
    """
    Attributes:
        devices: How many there are, in all processes.
        local_devices: How many of them this process drives.
        process: This one's place, from 0.
        kind: Such as `"GPU"`.
    """

    devices: int
    local_devices: int
    process: int
    kind: str

    def creating(self) -> AbstractContextManager[Any]:
        """A model made within has a copy on every device."""

    def fitting(self) -> AbstractContextManager[Any]:
        """For such a model's `fit`."""

    def summed(self, numbers: Array) -> Array:
        """The sum of every process's 32-bit integers."""

    def predictor(self, model: keras.Model) -> Callable[[Array], Array]:
        """From this process's rows to the outputs for all processes' rows, in order."""


def open_engine(devices: int | str | None, clustered: bool) -> Engine:
    """That many of this machine's devices, or every device of the environment's cluster."""
    if devices not in (None, ALL):
        check_count("devices", devices)
    if keras.backend.backend() == "torch":
        if not clustered:
            raise InputError(ONE_FOR_EACH_DEVICE)
        return TorchEngine()
    engine = JaxEngine if keras.backend.backend() == "jax" else TensorFlowEngine
    return engine(None if devices in (None, ALL) else int(devices or 0), clustered)


@contextmanager
def undistributed() -> Iterator[None]:
    """For models on one device, in the midst of a distributed `fit`."""
    distribution = keras.distribution.distribution()
    keras.distribution.set_distribution(None)
    try:
        yield
    finally:
        keras.distribution.set_distribution(distribution)


def fitting_alone() -> AbstractContextManager[None]:
    """For a `fit` on one device. On torch, a method would join its process group by itself."""
    if keras.backend.backend() != "torch":
        return nullcontext()
    from keras_vda.distribution import torch_group

    return torch_group.alone()


class JaxEngine:
    def __init__(self, count: int | None, clustered: bool) -> None:
        import jax

        if clustered:
            jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
            keras.distribution.initialize()
        elif count:
            with suppress(RuntimeError):  # JAX has started, with the devices that it has
                jax.config.update("jax_num_cpu_devices", count)
        self.kind, self.process = jax.default_backend().upper(), jax.process_index()
        chosen = _first(count, keras.distribution.list_devices(), self.kind)
        self.devices = len(chosen)
        self.local_devices = jax.local_device_count() if clustered else self.devices
        self._distribution = keras.distribution.DataParallel(devices=chosen)
        mesh, axis = self._distribution.device_mesh.backend_mesh, self._distribution.batch_dim_name
        self._by_rows = jax.NamedSharding(mesh, jax.sharding.PartitionSpec(axis))
        self._everywhere = jax.NamedSharding(mesh, jax.sharding.PartitionSpec())
        self._sum = jax.jit(lambda rows: rows.sum(axis=0), out_shardings=self._everywhere)

    def creating(self) -> AbstractContextManager[Any]:
        return self._distribution.scope()

    def fitting(self) -> AbstractContextManager[Any]:
        return self._distribution.scope()

    def summed(self, numbers: Array) -> Array:
        rows = np.pad(numbers[None], [(0, self.local_devices - 1), (0, 0)])
        return np.asarray(self._sum(self._spread(rows)))

    def predictor(self, model: keras.Model) -> Callable[[Array], Array]:
        import jax

        state = [
            [variable.value for variable in group]
            for group in (model.trainable_variables, model.non_trainable_variables)
        ]
        forward = jax.jit(
            lambda state, rows: model.stateless_call(*state, rows, training=False)[0],
            out_shardings=self._everywhere,
        )
        return lambda rows: np.asarray(forward(state, self._spread(rows)), "float32")

    def _spread(self, rows: Array) -> Any:
        import jax

        return jax.make_array_from_process_local_data(self._by_rows, rows)


class TensorFlowEngine:
    def __init__(self, count: int | None, clustered: bool) -> None:
        import tensorflow as tf

        self.kind = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
        if clustered:
            self._strategy = tf.distribute.MultiWorkerMirroredStrategy()
        else:
            if count and self.kind == "CPU":
                parts = [tf.config.LogicalDeviceConfiguration()] * count
                with suppress(RuntimeError):  # TensorFlow has started, with the devices that it has
                    cpu = tf.config.list_physical_devices("CPU")[0]
                    tf.config.set_logical_device_configuration(cpu, parts)
            found = [device.name for device in tf.config.list_logical_devices(self.kind)]
            self._strategy = tf.distribute.MirroredStrategy(_first(count, found, self.kind))
        self.devices = self._strategy.num_replicas_in_sync
        replicas = self._strategy.experimental_local_results(
            self._strategy.experimental_distribute_values_from_function(
                lambda context: context.replica_id_in_sync_group
            )
        )
        self.local_devices = len(replicas)
        self.process = int(replicas[0]) // self.local_devices

    def creating(self) -> AbstractContextManager[Any]:
        return self._strategy.scope()

    def fitting(self) -> AbstractContextManager[Any]:
        return nullcontext()  # the model remembers its strategy

    def summed(self, numbers: Array) -> Array:
        rows = np.pad(numbers[None], [(0, self.local_devices - 1), (0, 0)])
        spread = self._spread(rows.astype("int64"))  # GPUs do not reduce 32-bit integers
        return self._strategy.reduce("SUM", spread, axis=None).numpy()[0].astype("int32")

    def predictor(self, model: keras.Model) -> Callable[[Array], Array]:
        import tensorflow as tf

        def own_outputs(rows: Any) -> Any:
            return tf.cast(model(rows, training=False), "float32")

        forward = tf.function(
            lambda rows: self._strategy.gather(self._strategy.run(own_outputs, (rows,)), axis=0),
            autograph=False,
        )
        return lambda rows: forward(self._spread(rows)).numpy()

    def _spread(self, rows: Array) -> Any:
        parts = [keras.ops.convert_to_tensor(part) for part in np.split(rows, self.local_devices)]
        return self._strategy.experimental_distribute_values_from_function(
            lambda context: parts[context.replica_id_in_sync_group % self.local_devices]
        )


class TorchEngine:
    local_devices = 1

    def __init__(self) -> None:
        import torch
        from torch import distributed

        self.kind = "GPU" if torch.cuda.is_available() else "CPU"
        self.process, self.devices = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        if self.kind == "GPU":
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        if RENDEZVOUS in os.environ:  # then all share this machine's cores
            torch.set_num_threads(max(1, torch.get_num_threads() // self.devices))
        distributed.init_process_group(
            "nccl" if self.kind == "GPU" else "gloo",
            os.environ.get(RENDEZVOUS),
            rank=self.process,
            world_size=self.devices,
        )
        atexit.register(distributed.destroy_process_group)
        # Workers wait in this group while the chief works alone. It notices a process that is gone.
        self._messages = distributed.new_group(backend="gloo", timeout=timedelta(days=1))

    def creating(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def fitting(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def summed(self, numbers: Array) -> Array:
        import torch

        total = torch.tensor(numbers)
        torch.distributed.all_reduce(total, group=self._messages)
        return total.numpy()

    def predictor(self, model: keras.Model) -> Callable[[Array], Array]:
        from keras_vda.distribution.torch_group import gathered

        return lambda rows: gathered(model.predict_on_batch(rows).astype("float32")).cpu().numpy()


def _first(count: int | None, found: list[str], kind: str) -> list[str]:
    if count and count > len(found):
        advice = " A CPU is divided only before the backend's first computation." * (kind == "CPU")
        raise InputError(
            f"{count} devices were asked for, but {keras.backend.backend()} has {len(found)} "
            f"({kind}).{advice}"
        )
    return found[:count]
