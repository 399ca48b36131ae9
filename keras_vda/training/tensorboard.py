"""Logs a stage's terms for TensorBoard, on any backend."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_vda.extras import from_extra


@contextmanager
def scalar_log(folder: Path | None) -> Iterator[Callable[[int, dict[str, float]], None]]:
    """A function of (step, values by name); without a folder it does nothing."""
    if folder is None:
        yield lambda step, values: None
        return

    def log(step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            writer.add_scalar(name, value, step)

    # Keras's own callback needs TensorFlow.
    with from_extra("tensorboardX").SummaryWriter(str(folder)) as writer:
        yield log
