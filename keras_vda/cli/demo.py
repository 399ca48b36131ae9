"""`keras-vda demo`"""

import warnings

import keras

from keras_vda.data.benchmarks.digits import handwritten_digits, printed_digits
from keras_vda.hardware import device_name, unused_gpu
from keras_vda.training.digits import adapt_digits


def main(seed: int, steps: int) -> None:
    source, (target, truth) = printed_digits(seed=seed), handwritten_digits()
    if advice := unused_gpu():
        warnings.warn(advice, stacklevel=1)
    print(
        f"Adapting from {len(source[0])} printed digits to {len(target)} handwritten ones, without "
        f"their labels, on {keras.backend.backend()} with {device_name()}.\n"
        "Accuracy on the handwritten digits:",
        flush=True,
    )
    for name, model in adapt_digits(source, target, seed, steps):
        predicted = model.predict(target, batch_size=256, verbose=0).argmax(axis=1)
        print(f"  {name:<12}{100 * (predicted == truth).mean():5.1f} %", flush=True)
