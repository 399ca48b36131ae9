"""The weights of the named backbones: where they are, and whether they are at hand."""

from pathlib import Path

PREFIX = "hf://"
WEIGHTS = "model.safetensors"


def fetch(address: str, *files: str) -> Path:
    """The local folder with these files, which are downloaded unless they are there."""
    import huggingface_hub

    paths = [huggingface_hub.hf_hub_download(address.removeprefix(PREFIX), file) for file in files]
    return Path(paths[0]).parent


def bytes_to_download(address: str) -> int | None:
    """0 if the weights are on this machine, and None if they cannot be had."""
    import huggingface_hub

    repository = address.removeprefix(PREFIX)
    if isinstance(huggingface_hub.try_to_load_from_cache(repository, WEIGHTS), str):
        return 0
    try:
        url = huggingface_hub.hf_hub_url(repository, WEIGHTS)
        return huggingface_hub.get_hf_file_metadata(url).size
    except Exception:  # the hub's client and each of its transports have their own
        return None
