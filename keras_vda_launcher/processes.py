"""Gives each device a process of its own, as torch needs."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from keras_vda_launcher.cluster import RENDEZVOUS
from keras_vda_launcher.errors import InputError

PATIENCE_S = 10  # for a worker to end by itself, once the chief has


def torch_process_count(devices: int | str) -> int:
    """Without a GPU, the processes share the CPU."""
    import torch

    gpus = torch.cuda.device_count()
    count = max(gpus, 1) if devices == "all" else int(devices)
    if 0 < gpus < count:
        raise InputError(f"{count} devices were asked for, but torch has {gpus} (GPU).")
    return count


@contextmanager
def as_chief_of(count: int) -> Iterator[None]:
    """Starts this same command in the other processes, which only this machine can reach."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as workers:
        os.environ[RENDEZVOUS] = Path(folder, "rendezvous").as_uri()
        os.environ.update(WORLD_SIZE=str(count), RANK="0", LOCAL_RANK="0")
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo0" if sys.platform == "darwin" else "lo")
        for rank in map(str, range(1, count)):
            variables = os.environ | {"RANK": rank, "LOCAL_RANK": rank}
            command = [sys.executable, *sys.orig_argv[1:]]
            workers.callback(
                _end, subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL)
            )
        yield


def _end(worker: subprocess.Popen[bytes]) -> None:
    try:
        worker.wait(PATIENCE_S)
    except subprocess.TimeoutExpired:
        worker.kill()
        worker.wait()
