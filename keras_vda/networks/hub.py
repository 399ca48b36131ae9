"""The weights of the default backbones: which commit they are, and whether they are at hand."""

from pathlib import Path
from typing import NamedTuple

from keras_vda.errors import InputError

PREFIX = "hf://"
WEIGHTS = "model.safetensors"


class Snapshot(NamedTuple):
    commit: str
    megabytes: int
    other_files: tuple[str, ...] = ("config.json",)


# A push to the hub must not change the features that `auto`'s calibration was fitted to. And the
# hub's client asks nothing about a commit's file that it already has.
PINNED = {
    "hf://facebook/dinov2-small": Snapshot(
        "ed25f3a31f01632728cabb09d1542f84ab7b0056", 88, ("config.json", "preprocessor_config.json")
    ),
    "hf://google/siglip2-base-patch16-224": Snapshot(
        "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", 1501, ("config.json", "tokenizer.model")
    ),
    "hf://timm/mobilenetv2_100.ra_in1k": Snapshot(
        "5afa12513b048c79b9147a5d210e9bdc50035481", 14, ()
    ),
    "hf://timm/resnet18.a1_in1k": Snapshot("491b427b45c94c7fb0e78b5474cc919aff584bbf", 47),
    "hf://timm/resnet50.tv_in1k": Snapshot("78f3ecfdb38e06d9b8397f662e7ab8fee96026fa", 102),
}


def fetch(address: str) -> Path:
    """The local folder of a pinned model, which is downloaded unless it is there."""
    import huggingface_hub

    repository, (commit, _, other_files) = address.removeprefix(PREFIX), PINNED[address]
    try:
        for file in (*other_files, WEIGHTS):
            path = huggingface_hub.hf_hub_download(repository, file, revision=commit)
    except Exception as error:  # the hub's client and each of its transports have their own
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot download {address}: {reason}\nCheck the network and repeat the command. Or "
            "set HF_ENDPOINT to a mirror, copy ~/.cache/huggingface from a machine that has the "
            "weights, or choose a --backbone that is on this one."
        ) from error
    return Path(path).parent


def megabytes_to_download(address: str) -> int:
    """0 if a pinned model's weights are on this machine."""
    import huggingface_hub

    repository, snapshot = address.removeprefix(PREFIX), PINNED[address]
    cached = huggingface_hub.try_to_load_from_cache(repository, WEIGHTS, revision=snapshot.commit)
    return 0 if isinstance(cached, str) else snapshot.megabytes
