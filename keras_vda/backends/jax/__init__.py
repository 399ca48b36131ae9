"""JAX. Its compiler fuses the kernels and divides a step among devices by itself."""

import os
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import jax
import keras
import numpy as np

from keras_vda.backends.base import Backend, Device, Objective, Record, Updates
from keras_vda.backends.engine import Engine, first_devices
from keras_vda.backends.jax.convolutions import fast_convolutions
from keras_vda.common import Array, Tensor

MAX_COMPILED_BYTES = 2**30


class Jax(Backend):
    hides_weights = True

    def train_step(self, model: keras.Model, updates: Updates, record: Record, *both: Any) -> Any:
        (trainable, non_trainable, optimizer, metrics), data = both

        def scaled_loss(trainable: list[Tensor], objective: Objective) -> tuple[Tensor, Any]:
            with _scope(
                (model.trainable_variables, trainable),
                (model.non_trainable_variables, non_trainable),
                (model.optimizer.variables, optimizer),
            ) as scope:
                loss, found = objective(data)
                updated = [scope.get_current_value(v) for v in model.non_trainable_variables]
                return model.optimizer.scale_loss(loss), (found, updated)

        details = []
        for objective, weights in updates:
            gradients, (found, non_trainable) = jax.grad(scaled_loss, has_aux=True)(
                trainable, objective
            )
            moved = {id(weight) for weight in weights}
            each = zip(gradients, model.trainable_variables, strict=True)
            gradients = [gradient if id(weight) in moved else None for gradient, weight in each]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Gradients do not exist")  # as intended
                trainable, optimizer = model.optimizer.stateless_apply(
                    optimizer, gradients, trainable
                )
            details.append(found)
        with _scope((model.metrics_variables, metrics)) as scope:
            logs = record(data, details)
        metrics = [scope.get_current_value(v) for v in model.metrics_variables]
        return logs, (trainable, non_trainable, optimizer, metrics)

    def _kernels(self, network: keras.Layer, training: bool) -> AbstractContextManager[Any]:
        is_slow = training and jax.default_backend() == "cpu"
        return fast_convolutions(network) if is_slow else nullcontext()

    def runs_both_branches(self) -> bool:
        return jax.default_backend() == "cpu"  # there XLA's convolutions crawl in a conditional

    def engine(self, count: int | None, clustered: bool) -> Engine:
        return JaxEngine(count, clustered)

    def accelerator(self, placement: str) -> Device:
        device = jax.local_devices()[0]
        major = str(getattr(device, "compute_capability", "")).partition(".")[0]
        return Device(device.device_kind, int(major) if major.isdecimal() else 0)

    def may_round(self) -> bool:
        return jax.config.jax_default_matmul_precision not in ("highest", "float32", "F32_F32_F32")

    def keep_compiled_steps(self, folder: Path) -> None:
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", MAX_COMPILED_BYTES)

    def forget_compiled_steps(self) -> None:
        jax.clear_caches()


def _scope(*groups: tuple[list[keras.Variable], list[Tensor]]) -> keras.StatelessScope:
    mapping = [pair for group in groups for pair in zip(*group, strict=True)]
    return keras.StatelessScope(mapping, collect_losses=True)


class JaxEngine:
    def __init__(self, count: int | None, clustered: bool) -> None:
        if clustered:
            jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
            keras.distribution.initialize()
        elif count:
            with suppress(RuntimeError):  # JAX has started, with the devices that it has
                jax.config.update("jax_num_cpu_devices", count)
        self.kind, self.process = jax.default_backend().upper(), jax.process_index()
        chosen = first_devices(count, keras.distribution.list_devices(), self.kind)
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
        return jax.make_array_from_process_local_data(self._by_rows, rows)


BACKEND = Jax()
