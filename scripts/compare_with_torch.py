"""Compares 20 steps of MCC and FixBi with a plain PyTorch loop, as a Markdown table.

Both train the papers' ResNet-50 on Office-31's A-W. The yardstick is that loop in float64. The same
loop in float32 shows what rounding alone does. It needs torch, beside any backend.
"""

from pathlib import Path

import click
import keras
import torch
from agreement.comparison import Comparison, fit_head
from speed.workload import CLASSES

import keras_vda as vda

STEPS = 20
RESNET50 = (3, 4, 6, 3)


@click.command(help=__doc__)
@click.option("--data-dir", envvar="KERAS_VDA_DATA", required=True, type=click.Path(path_type=Path))
@click.option("--image-size", default=64)
@click.option("--batch-size", default=32)
def main(data_dir: Path, image_size: int, batch_size: int) -> None:
    keras.utils.set_random_seed(0)
    source, target = (data_dir / "office31" / name / "images" for name in ("amazon", "webcam"))
    pairs = vda.pair(source, target, batch_size, seed=0, image_size=image_size, view="random-crop")
    batches = [pairs.at_step(step) for step in range(STEPS)]
    network = vda.Classifier("resnet50-tv", CLASSES, image_size)
    print("| | Ours: loss | Weights | Plain in float32: loss | Weights |\n" + "|---" * 5 + "|")
    for method in ("mcc", "fixbi"):
        if method == "fixbi":
            fit_head(network, batches)
        comparison = Comparison(method, network, RESNET50, batches)
        exact, (ours, _) = comparison.plain(torch.float64), comparison.ours()
        gaps = [*ours.gaps(exact), *comparison.plain(torch.float32).gaps(exact)]
        print(f"| {method} | {' | '.join(f'{gap:.1e}' for gap in gaps)} |", flush=True)


if __name__ == "__main__":
    main()
