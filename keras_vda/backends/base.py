"""What each backend provides. The defaults are plain Keras on one device."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import keras
from keras import ops

from keras_vda.backends.engine import Engine
from keras_vda.common import T, Tensor

BATCHES_AHEAD = 2

Logs: TypeAlias = dict[str, Tensor]
# Runs the forward passes; returns the loss, and a nest for `Record` that starts with its terms.
# With `defer=True`, each `Deferred` term stays among those terms, and out of the loss.
Objective: TypeAlias = Callable[..., tuple[Tensor, Any]]
# A step's updates in their order, each with the weights that it moves.
Updates: TypeAlias = Sequence[tuple[Objective, list[keras.Variable]]]
# Updates the metrics from the batch and each objective's nest.
Record: TypeAlias = Callable[[Any, list[Any]], Logs]


@runtime_checkable
class Deferred(Protocol):
    """A loss term that is computed only in some steps."""

    @property
    def loss(self) -> Callable[[], Tensor]: ...

    def choose(self, compute: Callable[[], Any], otherwise: Any) -> Any: ...


class Device(NamedTuple):
    name: str
    generation: int = 0  # the major compute capability, if it is NVIDIA's


class Backend:
    """
    Attributes:
        uses_fast_kernels: Off with `KERAS_VDA_FAST_KERNELS=0`. Only Keras's own layers then run.
        images_on_cpu: How many a backbone is given at once when it only predicts.
        images_in_bfloat16: Likewise with bfloat16 products; 0 if those are no faster on a CPU.
        compiles: Whether a model can be compiled with XLA.
        takes_text: Whether a network can take strings.
        hides_weights: Whether a stateless scope within a step hides that step's weights.
    """

    uses_fast_kernels = os.environ.get("KERAS_VDA_FAST_KERNELS") != "0"
    images_on_cpu, images_in_bfloat16 = 16, 0
    compiles = True
    takes_text = hides_weights = False

    # A training step.

    def train_step(self, model: keras.Model, updates: Updates, record: Record, *data: Any) -> Any:
        raise NotImplementedError

    def groups_steps(self, in_cluster: bool) -> bool:
        """Whether `steps_per_execution` works."""
        return True

    def endless(
        self, read: Callable[[int], Any], first_step: Callable[[], int], ahead: bool
    ) -> Any:
        """The batches `read(step)` as an input of `fit`, with no epochs between them.

        Args:
            first_step: Asked at each batch, since a callback may restore a later model.
            ahead: Whether several threads may read the coming batches at once.
        """
        return _Endless(read, first_step, ahead)

    def fast_kernels(
        self, network: keras.Layer, inputs: Tensor, training: bool | None
    ) -> AbstractContextManager[Any]:
        """For one pass over images. The network stays as it is."""
        has_images = any(len(x.shape) == 4 for x in keras.tree.flatten(inputs))
        is_fast = has_images and self.uses_fast_kernels
        return self._kernels(network, bool(training)) if is_fast else nullcontext()

    def _kernels(self, network: keras.Layer, training: bool) -> AbstractContextManager[Any]:
        return nullcontext()

    def recomputed_if_large(
        self, forward: Callable[[], T], network: keras.Model, inputs: Tensor
    ) -> T:
        """`forward()`, which runs `network`; perhaps again when its gradient is needed."""
        return forward()

    def runs_both_branches(self) -> bool:
        """Whether a conditional must, or had better, compute both of its sides."""
        return False

    def decayed(
        self, pairs: list[tuple[Tensor, keras.Variable]], decay: float, rates: list[float]
    ) -> list[Tensor]:
        """(gradient + decay × weight) × rate for each pair."""
        sums = zip((grad + decay * weight for grad, weight in pairs), rates, strict=True)
        return [grad if rate == 1 else grad * rate for grad, rate in sums]

    def protected(self, inputs: Tensor) -> Tensor:
        """For a network that may change them in place."""
        return inputs

    def eigenvectors(self, matrix: Tensor) -> Tensor:
        return ops.linalg.eigh(matrix)[1]

    def outside_trace(self) -> AbstractContextManager[Any]:
        """A weight that is made within has a value at once."""
        return nullcontext()

    # Several devices and processes.

    def engine(self, count: int | None, clustered: bool) -> Engine:
        """That many of this machine's devices, or all of them, or the environment's cluster."""
        raise NotImplementedError

    def strategy(self, of_keras: Callable[[], Any]) -> Any:
        """A model's `tf.distribute` strategy, if this backend has such a thing."""
        return None

    def check_steps_per_execution(self, strategy: Any, steps: int) -> None:
        """Refuses what Keras cannot do under that strategy."""

    def process_group(self) -> tuple[int, int]:
        """This process's place in a group that the user has set up, and the group's size."""
        return 0, 1

    def alone(self) -> AbstractContextManager[Any]:
        """For a `fit` that this process makes without that group."""
        return nullcontext()

    def replica_count(self) -> int:
        """How many replicas run the calling code, and have their gradients summed."""
        return 1

    def evenly_shared(self, gradients: list[Tensor]) -> list[Tensor]:
        """Gradients with the same sum over those replicas, but equal on all of them."""
        return gradients

    def divided_pass(
        self, forward: Callable[[Tensor], Tensor], network: keras.Layer, inputs: Tensor
    ) -> Tensor:
        """`forward(inputs)`, which runs `network`; each device computes its share of the rows."""
        return forward(inputs)

    # The machine.

    def accelerator(self, placement: str) -> Device:
        """The one on which a new tensor has that placement."""
        raise NotImplementedError

    def may_round(self) -> bool:
        """Whether it lets the device round float32 factors. By default, all three do."""
        raise NotImplementedError

    def exactly(self) -> AbstractContextManager[Any]:
        """Without that rounding, on a backend that exports to other runtimes."""
        return nullcontext()

    def threads(self) -> int | None:
        """For one operation. None if it takes every core."""
        return None

    def keep_compiled_steps(self, folder: Path) -> None:
        """For later commands."""

    def forget_compiled_steps(self) -> None:
        """Those of models that are gone."""

    def release_gpu_memory(self) -> None:
        """What it has finished with, if it can."""


class _Endless(keras.utils.PyDataset):
    num_batches = None

    def __init__(
        self, read: Callable[[int], Any], first_step: Callable[[], int], ahead: bool
    ) -> None:
        super().__init__()
        self.read, self.first_step, self.ahead = read, first_step, ahead
        self._readers = ThreadPoolExecutor(BATCHES_AHEAD)
        self._coming: dict[int, Future[Any]] = {}

    def __getitem__(self, index: int) -> Any:
        step = self.first_step() + index
        if not self.ahead:
            return self.read(step)
        self._coming = {
            each: self._coming.get(each) or self._readers.submit(self.read, each)
            for each in range(step, step + 1 + BATCHES_AHEAD)
        }
        return self._coming[step].result()
