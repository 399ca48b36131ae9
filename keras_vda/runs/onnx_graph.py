"""Writes a Keras model as ONNX, through TensorFlow."""

import math
import os
from pathlib import Path
from typing import Any

import keras

from keras_vda.common import Tensor

LARGE = 100_000  # values in a weight
MAX_BYTES = 2 * 10**9  # of weights; a protobuf message ends at 2 GiB


def weights_file(path: Path) -> Path:
    """Where the weights are, if they are too large for the model's own file."""
    return path.with_name(f"{path.name}.data")


def write_onnx(model: keras.Model, path: Path, metadata: dict[str, str]) -> None:
    import onnx
    import tensorflow as tf
    import tf2onnx

    # The converter makes dozens of copies of every constant: over 20 GB for the default model. So
    # large matrices pass through it as inputs. Kernels stay, to be merged with their batch norm.
    large = [w for w in model.weights if w.ndim < 4 and math.prod(w.shape) > LARGE]
    values = {f"weight_{number}": weight for number, weight in enumerate(large)}

    def serve(pixels: Tensor, *weights: Tensor) -> dict[str, Tensor]:
        with keras.StatelessScope(list(zip(large, weights, strict=True))):
            return {"probabilities": model(pixels, training=False)}

    shapes = {"pixels": model.inputs[0].shape} | {name: w.shape for name, w in values.items()}
    signature = [tf.TensorSpec(shape, name=name) for name, shape in shapes.items()]
    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "FALSE")  # or it copies the graph for each pass
    exported, _ = tf2onnx.convert.from_function(tf.function(serve, autograph=False), signature)
    del exported.graph.input[1:]
    exported.graph.initializer.extend(
        onnx.numpy_helper.from_array(weight.numpy(), name) for name, weight in values.items()
    )
    nodes = [each for node in exported.graph.node for each in _without_erfc(node)]
    del exported.graph.node[:]
    exported.graph.node.extend(nodes)
    onnx.helper.set_model_props(exported, metadata)
    is_large = 4 * model.count_params() > MAX_BYTES
    onnx.save(exported, path, save_as_external_data=is_large, location=weights_file(path).name)


def _without_erfc(node: Any) -> list[Any]:
    """TensorFlow's exact GELU uses erfc, which ONNX lacks: erfc(x) = 1 − erf(x)."""
    from onnx.helper import make_node

    if node.op_type != "Erfc":
        return [node]
    one, erf = f"{node.name}/one", f"{node.name}/erf"
    return [
        make_node("Constant", [], [one], value_float=1.0),
        make_node("Erf", node.input, [erf]),
        make_node("Sub", [one, erf], node.output),
    ]
