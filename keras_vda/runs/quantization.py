"""Turns an export into int8, and judges the result on images that did not calibrate it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_vda.common import Array
from keras_vda.data.views import load_pixels
from keras_vda.errors import InputError
from keras_vda.networks.graph import layers_of_kind
from keras_vda.reporting.speed import one_by_one
from keras_vda.runs.derived import Parent
from keras_vda.runs.distillation import split_target
from keras_vda.runs.stored import StoredRun
from keras_vda.training.progress import Progress

MAX_IMAGES, MIN_IMAGES = 300, 10
CALIBRATION_SHARE = 1 / 3
MIN_AGREEMENT = 90.0  # in percent


class Quantization(NamedTuple):
    """An int8 export beside the float one, both in their own runtime."""

    calibration_images: int  # 0 if activations are scaled as the model runs
    compared_images: int
    agreement: float  # the percentage of those that get the same class
    megabytes: float
    float_megabytes: float
    milliseconds: float  # for one image
    float_milliseconds: float


class Sample(NamedTuple):
    """Different target images for each purpose, as the model takes them."""

    calibration: Array
    comparison: Array


def target_sample(run: StoredRun, target: Any = None) -> Sample:
    """Of `target`, or else of the run's own."""
    parent = Parent(run, None, Progress())
    images = parent.task(parent.request(target).without("source")).training_data.target
    # Content order is as good as random. A copy would be on both sides of the split.
    paths = dict(zip(images.digests, images.paths, strict=True))
    if len(paths) < MIN_IMAGES:
        raise InputError(
            f"--int8 needs {MIN_IMAGES} different images or more, and there are {len(paths)}. "
            "Give more as --target."
        )
    digests = list(paths)[:MAX_IMAGES]
    count = round(CALIBRATION_SHARE * len(digests))
    calibration, comparison = digests[:count], digests[count:]
    # A student is so sure of the images that it learnt from that they hide what int8 breaks.
    if target is None and "distillation" in run.metrics:
        held_back, learnt = split_target(images, run)
        if len(held_back) >= MIN_IMAGES:
            calibration, comparison = learnt.digests[:count], held_back.digests[:MAX_IMAGES]
    size, view = run.config["image_size"], run.config["view"]
    return Sample(
        *(load_pixels([paths[d] for d in part], size, view) for part in (calibration, comparison))
    )


def calibration_images(model: keras.Model, sample: Sample) -> Array:
    """A transformer gets none: its activations have outliers that no fixed scale suits."""
    is_transformer = any(layers_of_kind(model, keras.layers.LayerNormalization))
    return sample.calibration[:0] if is_transformer else sample.calibration


def quantize_onnx(model: keras.Model, exported: Path, calibration: Array, path: Path) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        inputs = ({"pixels": image[None]} for image in calibration)

        def get_next(self) -> dict[str, Array] | None:
            return next(self.inputs, None)

    if len(calibration):
        fused = exported.with_suffix(".fused.onnx")  # batch norm goes into the convolutions
        quantization.quant_pre_process(exported, fused, skip_symbolic_shape=True)
        quantization.quantize_static(
            fused,
            path,
            Reader(),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_exclude=_softmaxes(fused),
        )
    else:
        quantization.quantize_dynamic(exported, path, ["MatMul"], per_channel=True)
    _make_unsigned(path)


def _make_unsigned(path: Path) -> None:
    """Moves each weight and zero point up by 128, which keeps what they stand for.

    With signed weights, ONNX Runtime's sums saturate on x86 processors without VNNI. Asked for
    unsigned ones, its quantiser lets the biases of weak channels overflow.
    """
    import onnx

    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT8:
            unsigned = (onnx.numpy_helper.to_array(tensor).astype("int16") + 128).astype("uint8")
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(unsigned), tensor.name))
    onnx.save(model, path)


def _softmaxes(path: Path) -> list[str]:
    """In int8 they would round the probabilities to 256ths."""
    import onnx

    return [node.name for node in onnx.load(path).graph.node if node.op_type == "Softmax"]


def quantize_litert(model: keras.Model, exported: Path, calibration: Array, path: Path) -> None:
    import tensorflow as tf

    options: dict[str, Any] = {"optimizations": [tf.lite.Optimize.DEFAULT]}
    if len(calibration):
        options["representative_dataset"] = lambda: ([image[None]] for image in calibration)
    model.export(str(path), "litert", verbose=False, **options)


def compare(
    load: Callable[[Path], Callable[[Array], Array]],
    exported: Path,
    quantized: Path,
    calibration: Array,
    pixels: Array,
) -> Quantization:
    """Refuses a model that quantising has broken."""
    expected, float_milliseconds = one_by_one(load(exported), pixels)
    found, milliseconds = one_by_one(load(quantized), pixels)
    is_same = (found.argmax(axis=1) == expected.argmax(axis=1)) & np.isfinite(found).all(axis=1)
    agreement = round(100 * float(is_same.mean()), 1)
    if agreement < MIN_AGREEMENT:
        raise InputError(
            f"The int8 model gives the float one's class for only {agreement} % of {len(pixels)} "
            f"target images, and it takes {MIN_AGREEMENT:.0f} %, so it was not kept. Export "
            "without --int8, or try the other of ONNX and LiteRT."
        )
    size, float_size = (round(each.stat().st_size / 1e6, 2) for each in (quantized, exported))
    return Quantization(
        len(calibration), len(pixels), agreement, size, float_size, milliseconds, float_milliseconds
    )
