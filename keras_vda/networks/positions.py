"""Fits a transformer's position embeddings to an image size, alike on every backend.

KerasHub resamples DINOv2's table with the backend's bicubic resize, whose kernel differs between
backends, and does so again on every load. We resample once, in NumPy, and rebuild the backbone with
that table as its native one.
"""

import math

import keras
import numpy as np
from PIL import Image

from keras_vda.common import Array
from keras_vda.errors import InputError

DINO_TABLE = "position_embeddings"
DINO_RESAMPLED_TABLE = "interpolated_position_embeddings"
CUBIC_SHARPNESS = -0.75  # PyTorch's, with which DINOv2 was trained


def at_image_size(network: keras.Model, image_size: int) -> keras.Model:
    """The KerasHub backbone `network`, rebuilt for `image_size` if its input size is fixed."""
    config = network.get_config()
    if "image_shape" not in config or len(network.inputs) != 1:
        raise InputError(f"{type(network).__name__} is no image backbone. Check --backbone.")
    if config["image_shape"][0] is None:
        return network
    if image_size < np.max(config.get("patch_size", 1)):
        raise InputError(f"This backbone needs an --image-size of at least {config['patch_size']}.")
    config["image_shape"] = (image_size, image_size, 3)
    if "position_embedding_shape" in config:
        config["position_embedding_shape"] = (image_size, image_size)
    antialias = config.get("antialias_in_interpolation", False)
    resized = type(network).from_config(config)
    by_name = {weight.name: weight for weight in network.weights}
    for new, old in zip(resized.weights, network.weights, strict=True):
        value = (by_name[DINO_TABLE] if old.name == DINO_RESAMPLED_TABLE else old).numpy()
        if value.shape != tuple(new.shape):
            value = resample_table(value, new.shape[-2], antialias)
        new.assign(value)
    return resized


def freeze_unsaved_weights(backbone: keras.Model) -> None:
    """Stop DINOv2's resampled table, which KerasHub does not restore, and its unused mask token."""
    for weight in backbone.weights:
        if weight.name in (DINO_RESAMPLED_TABLE, "mask_token"):
            weight.trainable = False


def resample_table(table: Array, length: int, antialias: bool = False) -> Array:
    """A table of special tokens and then a square grid, with the grid resized to fill `length`."""
    rows = table.reshape(table.shape[-2:]).astype("float64")
    old_side = math.isqrt(len(rows))
    special = len(rows) - old_side**2
    weights = _cubic_weights(old_side, math.isqrt(length - special), antialias)
    grid = rows[special:].reshape(old_side, old_side, -1)
    grid = np.einsum("jx,ixd->ijd", weights, np.einsum("iy,yxd->ixd", weights, grid))
    rows = np.concatenate([rows[:special], grid.reshape(length - special, -1)])
    return rows.reshape(*table.shape[:-2], length, -1).astype(table.dtype)


def _cubic_weights(old: int, new: int, antialias: bool) -> Array:
    """The (new, old) matrix that resizes one axis as PyTorch's bicubic interpolation does."""
    if antialias:
        identity = Image.fromarray(np.eye(old, dtype="float32"))
        return np.asarray(identity.resize((old, new), Image.Resampling.BICUBIC))
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    x, a = np.abs(centres - taps), CUBIC_SHARPNESS
    kernel = np.where(x <= 1, (a + 2) * x**3 - (a + 3) * x**2 + 1, a * (x - 1) * (x - 2) ** 2)
    weights = np.zeros((new, old))
    np.add.at(weights, (np.arange(new)[:, None], taps.clip(0, old - 1)), kernel)
    return weights
