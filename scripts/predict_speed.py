"""Times one image against a batch, and `keras-vda predict` against loading the model alone."""

import subprocess
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

import click

import keras_vda as vda
from keras_vda.data.labels.domains import read_domain
from keras_vda.hardware import images_at_once

LOAD = "import sys, keras; keras.saving.load_model(sys.argv[1])"


@click.command(help=__doc__)
@click.argument("run", type=click.Path(exists=True))
@click.argument("images", type=click.Path(exists=True))
@click.option("--repeats", default=3, help="The shortest time counts.")
def main(run: str, images: str, repeats: int) -> None:
    loaded, files = vda.load_run(run), read_domain(images).paths[: images_at_once()]

    def seconds(work: Callable[[], object]) -> float:
        return min(timeit.repeat(work, number=1, repeat=repeats))

    def process(*command: object) -> float:
        return seconds(
            lambda: subprocess.run([*map(str, command)], check=True, capture_output=True)
        )

    times = {
        "One warm image": seconds(lambda: loaded.predict(files[0])),
        "Its share of a batch": seconds(lambda: loaded.predict(files)) / len(files),
        "The command": process(
            Path(sys.executable).with_name("keras-vda"), "predict", run, files[0]
        ),
        "Import and load": process(sys.executable, "-c", LOAD, loaded.directory.model),
    }
    for title, time in times.items():
        print(f"{title}: {time:.3f} s")


if __name__ == "__main__":
    main()
