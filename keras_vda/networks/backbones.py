"""Pretrained backbones as models from RGB pixels in 0–255 to one feature vector an image."""

import json
import math
import os
import re
import warnings
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import keras
import numpy as np
from sklearn.preprocessing import normalize

from keras_vda.common import Array, Tensor
from keras_vda.errors import InputError, check_count
from keras_vda.networks import hub, mobilenet, siglip
from keras_vda.networks.lambdas import without_lambdas
from keras_vda.networks.positions import at_image_size
from keras_vda.networks.tops import without_top

BACKBONES = {
    "dinov2-small": "hf://facebook/dinov2-small",
    "dinov2-small-patches": "hf://facebook/dinov2-small",
    "dinov2-base": "hf://facebook/dinov2-base",
    "dinov2-large": "hf://facebook/dinov2-large",
    "mobilenetv2": "hf://timm/mobilenetv2_100.ra_in1k",
    "resnet18": "hf://timm/resnet18.a1_in1k",
    "resnet18-lowres": "hf://timm/resnet18.a1_in1k",
    "resnet50": "hf://timm/resnet50.a1_in1k",
    "resnet101": "hf://timm/resnet101.a1_in1k",
    # torchvision's weights. Both papers start from those of the deeper two.
    "resnet18-tv": "hf://timm/resnet18.tv_in1k",
    "resnet50-tv": "hf://timm/resnet50.tv_in1k",
    "resnet101-tv": "hf://timm/resnet101.tv_in1k",
    "vit-base": "hf://google/vit-base-patch16-224",
    "siglip2-base": "hf://google/siglip2-base-patch16-224",
}
WITH_PATCHES, IMAGE_TEXT, MOBILE = "dinov2-small-patches", "siglip2-base", "mobilenetv2"
FULL, QUICK = f"dinov2-small+{IMAGE_TEXT}", WITH_PATCHES  # for `auto`: its default, and a cheap one
PATCH_STAGE = "stage9"  # of 12; it still knows what is where, which tells digits and symbols apart
LOW_RESOLUTION, LOW_SIDE = "resnet18-lowres", 75  # pixels, roughly
JOINED = "joined_features"
JOINED_LENGTH = 20.0  # of each part: about that of 384 features with unit variance
IMAGENET_STATISTICS = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
CLASS_TOKEN_FAMILIES = ("DINO", "ViTBackbone", "DeiT")


def load_backbone(
    backbone: str | os.PathLike[str] | keras.Model, image_size: int = 224, include_top: bool = False
) -> keras.Model:
    """A model that returns one feature vector for each input.

    Args:
        backbone: A name from `BACKBONES` or several joined by `+`, an address or folder that
            KerasHub can load, a `.keras` file, or a Keras model. The last two must do their own
            normalisation; their feature maps or tokens are pooled.
        image_size: The side of the square images, unless a Keras model fixes its own input.
        include_top: Take a Keras model as it is. Otherwise it loses a final softmax or sigmoid and
            the layer that feeds it, and its Lambda layers give way to operations that load again.
    """
    check_count("image_size", image_size)
    if isinstance(backbone, keras.Model):
        return _from_model(backbone, image_size, include_top)
    name = os.fspath(backbone)
    address = BACKBONES.get(name.lower(), name)
    parts = named_parts(name)
    if not parts and "://" not in address and not Path(address).exists():
        raise InputError(
            f"Unknown backbone {name!r}. Give --backbone one of {', '.join(BACKBONES)}, an hf:// "
            "address, a local folder or a .keras file."
        )
    try:
        if address.endswith(".keras"):
            return _from_model(_from_file(address), image_size, include_top)
        pixels = keras.Input((image_size, image_size, 3), name="pixels")
        found = [each for part in parts or [address] for each in _features(part, pixels, parts)]
        return keras.Model(pixels, _joined(found), name="backbone")
    except InputError:
        raise
    except Exception as error:  # each hub, and each file format, has its own family of errors
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Could not load the backbone {address}: {reason}\nCheck the address and the network, "
            "or give --backbone another name (such as resnet50) or a local folder with the weights."
        ) from error


def named_parts(backbone: str) -> list[str]:
    """The names that are joined in `backbone`, with the image-text model last; or none."""
    names = dict.fromkeys(backbone.lower().split("+"))
    return sorted(names, key=IMAGE_TEXT.__eq__) if names.keys() <= BACKBONES.keys() else []


def feature_widths(backbone: keras.Model) -> list[int]:
    """Of each part of its features, in their order."""
    last = backbone.layers[-1]
    return [each.shape[-1] for each in (last.input if last.name == JOINED else backbone.outputs)]


def joined_backbone(first: keras.Model, others: keras.Model) -> keras.Model:
    """The features of both side by side. `others` may be joined already."""
    pixels = keras.Input(first.inputs[0].shape[1:], name="pixels")
    first.name, features = "finetuned", others(pixels)
    ends = pairwise(accumulate(feature_widths(others), initial=0))
    return keras.Model(pixels, _joined([first(pixels), *(features[:, a:b] for a, b in ends)]))


def joined_features(parts: list[Array]) -> Array:
    """What a joined backbone makes of its parts' features."""
    return JOINED_LENGTH * np.hstack([normalize(each) for each in parts])


def image_text_model() -> siglip.SigLIP:
    return siglip.SigLIP(hub.fetch(BACKBONES[IMAGE_TEXT]))


def _from_file(file: str) -> keras.Model:
    try:
        return keras.saving.load_model(file, compile=False)
    except TypeError as error:
        if not (missing := re.search(r"Could not locate \w+ '(.+?)'", str(error))):
            raise
        raise InputError(
            f"The backbone {file} uses {missing[1]}, of which the file holds only the name. Load "
            "it in Python with `custom_objects`, and pass the model as the backbone."
        ) from error


def _features(name: str, pixels: Tensor, parts: list[str]) -> list[Tensor]:
    address, size = BACKBONES.get(name, name), pixels.shape[1]
    suffix = f"_{name}" * (len(parts) > 1)
    if name == MOBILE:
        rescale = keras.layers.Rescaling(
            *_rescaling(IMAGENET_STATISTICS), name=f"normalize{suffix}"
        )
        return [mobilenet.features(hub.fetch(address), rescale(pixels))]
    import keras_hub  # takes seconds, so only those who need it pay

    if name == IMAGE_TEXT:
        normalized = keras.layers.Rescaling(1 / 127.5, -1, name=f"normalize{suffix}")(pixels)
        return [image_text_model().image_tower(size)({"images": normalized})]
    address = str(hub.fetch(address)) if address in hub.PINNED else address
    network = at_image_size(keras_hub.models.Backbone.from_preset(address), size)
    network.name += suffix
    rescale = keras.layers.Rescaling(*_scale_and_offset(address), name=f"normalize{suffix}")
    if name == LOW_RESOLUTION:  # three of its four stages, which is quick to train
        small = keras.layers.AveragePooling2D(max(1, round(size / LOW_SIDE)))(pixels)
        stages = keras.Model(network.input, network.pyramid_outputs["P4"])
        return [_pool(stages(rescale(small)), network, f"pool{suffix}")]
    inputs = keras.tree.pack_sequence_as(network.input, [rescale(pixels)])
    if name != WITH_PATCHES:
        return [_pool(network(inputs), network, f"pool{suffix}")]
    outputs = [network.pyramid_outputs[PATCH_STAGE], network.output]
    middle, last = keras.Model(network.input, outputs)(inputs)
    return [_quadrants(middle[:, 1:]), last[:, 0]]


def _quadrants(patches: Tensor) -> Tensor:
    """The mean patch token of each quarter of the image, side by side."""
    side = math.isqrt(patches.shape[1])
    x = keras.layers.LayerNormalization(epsilon=1e-6, center=False, scale=False)(patches)
    x = keras.layers.Reshape((side, side, -1))(x)
    x = keras.layers.AveragePooling2D(math.ceil(side / 2), strides=max(1, side // 2))(x)
    return keras.layers.Flatten()(x)


def _joined(features: list[Tensor]) -> Tensor:
    if len(features) == 1:
        return features[0]
    units = [keras.layers.UnitNormalization()(each) for each in features]
    scaled = [keras.layers.Rescaling(JOINED_LENGTH)(each) for each in units]
    return keras.layers.Concatenate(name=JOINED)(scaled)


def _scale_and_offset(address: str) -> tuple[Any, Any]:
    """The normalisation that the weights were trained with."""
    import keras_hub

    try:
        converter = keras_hub.layers.ImageConverter.from_preset(address)
    except (FileNotFoundError, ValueError):
        converter = None
    if converter is not None and converter.scale is not None:
        return converter.scale, converter.offset or 0.0
    # KerasHub has no converter for most Transformers checkpoints.
    statistics = _transformers_statistics(address)
    if "image_mean" not in statistics:
        warnings.warn(f"{address} states no normalisation; using ImageNet's.", stacklevel=2)
        statistics = IMAGENET_STATISTICS
    return _rescaling(statistics)


def _rescaling(statistics: dict[str, Any]) -> tuple[Any, Any]:
    mean, deviation = np.array(statistics["image_mean"]), np.array(statistics["image_std"])
    return (1 / (255 * deviation)).tolist(), (-mean / deviation).tolist()


def _transformers_statistics(address: str) -> dict[str, Any]:
    import huggingface_hub

    file = Path(address, "preprocessor_config.json")
    if address.startswith(hub.PREFIX):
        try:
            file = Path(
                huggingface_hub.hf_hub_download(address.removeprefix(hub.PREFIX), file.name)
            )
        except huggingface_hub.errors.LocalEntryNotFoundError:
            raise  # offline: the file may well exist, and a guess would change the features
        except huggingface_hub.errors.EntryNotFoundError:
            return {}
    return json.loads(file.read_bytes()) if file.exists() else {}


def _from_model(network: keras.Model, image_size: int, include_top: bool) -> keras.Model:
    network = _with_pooling(network, image_size)
    if include_top:
        return network
    return _with_pooling(without_lambdas(without_top(network)), image_size)


def _with_pooling(network: keras.Model, image_size: int) -> keras.Model:
    if getattr(network, "inputs", None):
        if len(network.outputs) == 1 and len(network.outputs[0].shape) == 2:
            return network
        inputs = [keras.Input(x.shape[1:], dtype=x.dtype) for x in network.inputs]
        inputs = (
            inputs[0] if len(inputs) == 1 else keras.tree.pack_sequence_as(network.input, inputs)
        )
    else:
        inputs = keras.Input((image_size, image_size, 3), name="pixels")
    return keras.Model(inputs, _pool(network(inputs), network), name=f"pooled_{network.name}")


def _pool(features: Tensor, network: keras.Model, name: str = "pool") -> Tensor:
    if not isinstance(features, keras.KerasTensor) or len(features.shape) not in (2, 3, 4):
        raise InputError(
            f"The backbone {network.name} must return one tensor of vectors, tokens or feature "
            f"maps, not {features}. Choose another with --backbone."
        )
    if len(features.shape) == 4:
        return keras.layers.GlobalAveragePooling2D(name=name)(features)
    if len(features.shape) == 2:
        return features
    if type(network).__name__.startswith(CLASS_TOKEN_FAMILIES):
        return features[:, 0]
    return keras.layers.GlobalAveragePooling1D(name=name)(features)
