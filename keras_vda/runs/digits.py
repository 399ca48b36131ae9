"""Three methods on a small network from scratch, through `model.fit`: the demo's recipe."""

from collections.abc import Iterator

import keras
from keras import layers

from keras_vda.common import Array
from keras_vda.data.pairing import pair
from keras_vda.methods import MCC, FixBi, InversePowerDecay, Method, PaperSGD, SourceOnly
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


def adapt_digits(
    source: tuple[Array, Array], target: Array, seed: int, steps: int
) -> Iterator[tuple[str, Method]]:
    """Yields source-only, MCC, and FixBi started from that MCC, each as soon as it is trained."""
    batches = pair(source, target, BATCH_SIZE, seed=seed)
    for name, method in (("source-only", SourceOnly), ("MCC", MCC)):
        keras.utils.set_random_seed(seed)
        model = method(small_cnn(target.shape[1:]))
        model.compile(PaperSGD(InversePowerDecay(LEARNING_RATE)))
        model.fit(batches, steps_per_epoch=steps, verbose=0)
        yield name, model
    fixbi = FixBi(model.network, warmup_steps=steps // 4)
    fixbi.compile()
    fixbi.fit(batches, steps_per_epoch=max(1, steps // 2), verbose=0)
    yield "FixBi", fixbi
