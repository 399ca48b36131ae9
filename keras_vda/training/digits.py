"""Methods on a small network from scratch, through `model.fit`: the demo's recipe."""

from collections.abc import Iterator

import keras
from keras import layers

from keras_vda.common import Array
from keras_vda.data.feeding.pairing import pair
from keras_vda.methods import FixBi, InversePowerDecay, Method, PaperSGD
from keras_vda.methods.registry import create_method, method_arguments
from keras_vda.networks.heads import batch_norm

BATCH_SIZE = 64
LEARNING_RATE = 0.02


def small_cnn(input_shape: tuple[int, ...], num_classes: int = 10) -> keras.Model:
    stack = [keras.Input(input_shape)]
    for filters in (16, 32):
        convolution = layers.Conv2D(filters, 3, padding="same", use_bias=False)
        stack += [convolution, layers.MaxPooling2D(), batch_norm(), layers.ReLU()]
    stack += [layers.Flatten(), layers.Dense(128, use_bias=False), batch_norm(), layers.ReLU()]
    return keras.Sequential([*stack, layers.Dense(num_classes)])


def from_scratch(
    name: str, source: tuple[Array, Array], target: Array, seed: int, steps: int
) -> Method:
    keras.utils.set_random_seed(seed)
    ramp = {"ramp_steps": steps} if "ramp_steps" in method_arguments(name) else {}
    model = create_method(name, small_cnn(target.shape[1:]), **ramp)
    model.compile(PaperSGD(InversePowerDecay(LEARNING_RATE)))
    model.fit(pair(source, target, BATCH_SIZE, seed=seed), steps_per_epoch=steps, verbose=0)
    return model


def adapt_digits(
    source: tuple[Array, Array], target: Array, seed: int, steps: int
) -> Iterator[tuple[str, Method]]:
    """Yields source-only, MCC, and FixBi started from that MCC, each as soon as it is trained."""
    for name in ("source-only", "MCC"):
        model = from_scratch(name.lower(), source, target, seed, steps)
        yield name, model
    fixbi = FixBi(model.network, warmup_steps=steps // 4)
    fixbi.compile()
    batches = pair(source, target, BATCH_SIZE, seed=seed)
    fixbi.fit(batches, steps_per_epoch=max(1, steps // 2), verbose=0)
    yield "FixBi", fixbi
