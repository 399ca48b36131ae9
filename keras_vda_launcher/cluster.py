"""Reads from the environment whether this process is one of several, before Keras is imported."""

import json
import os

from keras_vda_launcher.errors import InputError

JAX_VARIABLES = tuple(
    f"KERAS_DISTRIBUTION_{name}" for name in ("JOB_ADDRESSES", "NUM_PROCESSES", "PROCESS_ID")
)
TORCH_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK")
RENDEZVOUS = "KERAS_VDA_RENDEZVOUS"  # a file, in place of MASTER_ADDR, for `--devices` on torch
FINDS_OTHERS_BY = {
    "jax": ", ".join(JAX_VARIABLES),
    "tensorflow": "TF_CONFIG",
    "torch": f"torchrun's {', '.join(TORCH_VARIABLES)}",
}


def cluster_backend() -> str | None:
    """The backend whose variables describe several processes."""
    if _jax_processes() > 1:
        return "jax"
    if _tensorflow_processes() > 1:
        return "tensorflow"
    return "torch" if by_torchrun() else None


def by_torchrun() -> bool:
    return "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def check_cluster(backend: str, devices: object) -> None:
    """Refuse what would leave each process training a model of its own, or waiting for ever."""
    meant_for = cluster_backend()
    if meant_for is None or (meant_for == backend and RENDEZVOUS in os.environ):
        return
    is_incomplete = backend == "torch" and not os.environ.keys() >= set(TORCH_VARIABLES)
    if meant_for != backend or is_incomplete:
        raise InputError(
            f"This is one of several processes, but {backend} finds the others through "
            f"{FINDS_OTHERS_BY[backend]}. Set that, or choose another --backend."
        )
    if devices not in (None, "all"):
        raise InputError(
            "Several processes use the devices that they see. Leave out --devices, and choose "
            "them with CUDA_VISIBLE_DEVICES."
        )


def _jax_processes() -> int:
    if not any(name in os.environ for name in JAX_VARIABLES):
        return 1
    addresses, count, place = (os.environ.get(name, "") for name in JAX_VARIABLES)
    is_place = count.isdecimal() and place.isdecimal() and int(place) < int(count)
    if not (is_place and ":" in addresses and addresses.count(",") + 1 in (1, int(count))):
        raise InputError(
            "Set {} to the chief's HOST:PORT, {} to the number of processes, and {} to this one's "
            "place, from 0.".format(*JAX_VARIABLES)
        )
    return int(count)


def _tensorflow_processes() -> int:
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        jobs = config.get("cluster", {})
        count = sum(len(addresses) for addresses in jobs.values())
        if count <= 1:
            return 1
        own, place = jobs[config["task"]["type"]], int(config["task"]["index"])
        if set(jobs) <= {"chief", "worker"} and isinstance(own, list) and 0 <= place < len(own):
            return count
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise InputError(
        'TF_CONFIG must name only workers, and perhaps a chief, as in {"cluster": {"worker": '
        '["HOST:PORT", "HOST:PORT"]}, "task": {"type": "worker", "index": 0}}.'
    )
