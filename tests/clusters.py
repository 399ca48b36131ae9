"""Local processes that form a cluster, on ports of this machine."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import keras

ROOT = Path(__file__).parents[1]
PATIENCE_S = 600


def cluster_variables(count):
    """For each process, the variables by which the current backend finds the others."""
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]
    for place in range(count):
        if keras.backend.backend() == "jax":
            yield {
                "KERAS_DISTRIBUTION_JOB_ADDRESSES": addresses[0],
                "KERAS_DISTRIBUTION_NUM_PROCESSES": str(count),
                "KERAS_DISTRIBUTION_PROCESS_ID": str(place),
                "JAX_COORDINATOR_BIND_ADDRESS": addresses[0],
            }
        elif keras.backend.backend() == "torch":
            host, port = addresses[0].split(":")
            group = {"MASTER_ADDR": host, "MASTER_PORT": port, "WORLD_SIZE": str(count)}
            yield group | {"RANK": str(place), "GLOO_SOCKET_IFNAME": "lo"}
        else:
            task = {"type": "worker", "index": place}
            yield {"TF_CONFIG": json.dumps({"cluster": {"worker": addresses}, "task": task})}


@contextmanager
def started(*commands):
    """A Python process for each list of arguments. Several form a cluster."""
    shared = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    shared["KERAS_BACKEND"] = keras.backend.backend()
    each = cluster_variables(len(commands)) if len(commands) > 1 else [{}]
    processes = [
        subprocess.Popen(
            [sys.executable, *map(str, command)],
            cwd=ROOT,
            env=shared | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for command, variables in zip(commands, each, strict=True)
    ]
    if hasattr(os, "SCHED_BATCH"):
        for process in processes:  # JAX's transport spins if its threads preempt each other
            os.sched_setscheduler(process.pid, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
            process.stdout.close()


def finished(*commands, status=0):
    """What each process printed."""
    with started(*commands) as processes:
        outputs = [process.communicate(timeout=PATIENCE_S)[0] for process in processes]
        statuses = [process.returncode for process in processes]
    assert statuses == [status] * len(commands), "\n".join(text[-3000:] for text in outputs)
    return outputs
