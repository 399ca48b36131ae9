"""Turns an export into int8, and judges the result on images that did not calibrate it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_vda.backends.layers import layers_of_kind
from keras_vda.common import Array
from keras_vda.data.images.views import load_pixels
from keras_vda.errors import InputError, abridged
from keras_vda.reporting.speed import one_by_one
from keras_vda.runs.derived import Parent
from keras_vda.runs.stored import StoredRun
from keras_vda.training.progress import Progress

MAX_POOL, MAX_IMAGES, MIN_IMAGES = 3000, 300, 10
CALIBRATE_EVERY = 3  # images of a class
MAX_LOSS, MAX_RECALL_LOSS = 1.0, 0.1  # in points of accuracy, and as a share of a class's recall
MAX_SUPPORT_LOSS = 0.05  # of a class's probability on its own images


class Quantization(NamedTuple):
    """An int8 export beside the float one, both in their own runtime."""

    calibration_images: int  # 0 if activations are scaled as the model runs
    compared_images: int  # with their mirror images, unless the model is a transformer
    agreement: float  # the percentage of those that get the same class
    megabytes: float
    float_megabytes: float
    milliseconds: float  # for one image
    float_milliseconds: float


class Sample(NamedTuple):
    """Different views of the target for each purpose, as the model takes them."""

    calibration: Array
    comparison: Array


def target_sample(run: StoredRun, target: Any = None) -> Sample:
    """Of `target`, or else of the run's own. Each predicted class has its turn, however rare."""
    parent = Parent(run, None, Progress())
    task = parent.task(parent.request(target).without("source"))
    images = task.training_data.target
    # Content order is as good as random. A copy would be on both sides of the split.
    images = images.take([*{d: row for row, d in enumerate(images.digests)}.values()][:MAX_POOL])
    if len(images) < MIN_IMAGES:
        raise InputError(
            f"--int8 needs {MIN_IMAGES} different images or more, and there are {len(images)}. "
            "Give more as --target."
        )
    classes = parent.predictor(task).probabilities(parent.trained, images).argmax(axis=1)
    ranks = np.array([(classes[:row] == own).sum() for row, own in enumerate(classes)])
    rows = np.argsort(ranks, kind="stable")[:MAX_IMAGES]
    pixels = load_pixels(images.take(rows).paths, run.config["image_size"], run.config["view"])
    calibrates = ranks[rows] % CALIBRATE_EVERY == 0
    if _is_transformer(run.model):
        return Sample(pixels[:0], pixels)
    # A student is so sure of the images that it learnt from that only new views show the damage.
    views = [pixels[~calibrates], pixels[:, :, ::-1], pixels[:, ::-1]]
    return Sample(pixels[calibrates], np.concatenate(views))


def _is_transformer(model: keras.Model) -> bool:
    """Its activations have outliers that no fixed scale suits, so it is not calibrated."""
    return any(layers_of_kind(model, keras.layers.LayerNormalization))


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
            nodes_to_exclude=_sensitive_nodes(fused),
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


def _sensitive_nodes(path: Path) -> list[str]:
    """The early layers, which have few weights and cause most errors; and the softmax, which would
    round the probabilities to 256ths."""
    import onnx

    graph = onnx.load(path).graph
    shapes = {each.name: each.type.tensor_type.shape.dim for each in graph.value_info}
    maps = {node.name: shapes.get(node.output[0], ()) for node in graph.node}
    # The third axis is spatial whether the channels come first or last.
    sides = {name: d[2].dim_value for name, d in maps.items() if len(d) == 4 and d[2].dim_value > 1}
    early = [name for name, side in sides.items() if side > 2 * min(sides.values())]
    return early + [node.name for node in graph.node if node.op_type == "Softmax"]


def quantize_litert(model: keras.Model, exported: Path, calibration: Array, path: Path) -> None:
    """Without calibration, with which the converter cannot leave chosen layers in float."""
    import tensorflow as tf

    model.export(str(path), "litert", verbose=False, optimizations=[tf.lite.Optimize.DEFAULT])


def damage(expected: Array, found: Array, class_names: Sequence[str]) -> Iterator[str]:
    """What those answers lose, if the `expected` probabilities are true."""
    first, second = (np.eye(expected.shape[1])[each.argmax(axis=1)] for each in (expected, found))
    before, after = (expected * first).sum(axis=0), (expected * second).sum(axis=0)
    if (loss := 100 * (before - after).sum() / len(expected)) > MAX_LOSS:
        yield f"about {loss:.1f} points of accuracy"
    # New images lie nearer to the boundaries than these, so less support is harm as well.
    is_supported = (found * first).sum(axis=0) >= (1 - MAX_SUPPORT_LOSS) * before
    if harmed := list(
        compress(class_names, ~is_supported | (after < (1 - MAX_RECALL_LOSS) * before))
    ):
        yield f"too much of {abridged(harmed)}"


def compare(
    load: Callable[[Path], Callable[[Array], Array]],
    exported: Path,
    quantized: Path,
    sample: Sample,
    class_names: Sequence[str],
) -> Quantization:
    """Refuses a model that quantising has harmed."""
    calibration, pixels = sample
    expected, float_milliseconds = one_by_one(load(exported), pixels)
    found, milliseconds = one_by_one(load(quantized), pixels)
    if lost := " and ".join(damage(expected, found, class_names)):
        raise InputError(
            f"In int8 the model loses {lost}, on {len(pixels)} views of the target. So it was not "
            "kept. Export without --int8, or try the other of ONNX and LiteRT."
        )
    agreement = round(100 * float((found.argmax(axis=1) == expected.argmax(axis=1)).mean()), 1)
    size, float_size = (round(each.stat().st_size / 1e6, 2) for each in (quantized, exported))
    return Quantization(
        len(calibration), len(pixels), agreement, size, float_size, milliseconds, float_milliseconds
    )
