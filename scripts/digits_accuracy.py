"""MNIST to USPS through `model.fit`, over several seeds. KERAS_BACKEND chooses the backend.

--data-dir must hold digits/mnist.npz and digits/usps.npz: uint8 images as `x`, labels as `y`.
"""

import statistics
from collections import defaultdict
from pathlib import Path

import click
import keras
import numpy as np
from PIL import Image

from keras_vda.common import Array
from keras_vda.training.digits import adapt_digits, from_scratch

SIZE = 16  # USPS's own


def load(file: Path) -> tuple[Array, Array]:
    with np.load(file) as data:
        images = [
            Image.fromarray(x).resize((SIZE, SIZE), Image.Resampling.BILINEAR) for x in data["x"]
        ]
        return np.stack([np.asarray(image) for image in images])[..., None] / 255, data["y"]


@click.command(help=__doc__)
@click.option("--data-dir", envvar="KERAS_VDA_DATA", required=True, type=click.Path(path_type=Path))
@click.option("--seeds", default=3)
@click.option("--steps", default=600)
@click.option("--method", "methods", multiple=True, help="In place of the demo's three.")
def main(data_dir: Path, seeds: int, steps: int, methods: tuple[str, ...]) -> None:
    source, (target, truth) = (load(data_dir / "digits" / f"{n}.npz") for n in ("mnist", "usps"))
    accuracies = defaultdict(list)
    for seed in range(seeds):
        chosen = ((name, from_scratch(name, source, target, seed, steps)) for name in methods)
        for name, model in chosen if methods else adapt_digits(source, target, seed, steps):
            predicted = model.predict(target, batch_size=256, verbose=0).argmax(axis=1)
            accuracies[name].append(round(100 * float((predicted == truth).mean()), 1))
    for name, values in accuracies.items():
        print(f"{keras.backend.backend()} {name}: median {statistics.median(values)} of {values}")


if __name__ == "__main__":
    main()
