"""Compares 20 steps of MCC and FixBi with a plain PyTorch loop, as a Markdown table.

Both train the papers' ResNet-50 on Office-31's A-W. That loop starts each step from our weights,
and the table has the largest relative error of a step. It needs torch, beside any backend.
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
@click.option("--batch-size", default=16)
@click.option("--free", is_flag=True, help="Let both run on, against the loop in float64.")
def main(data_dir: Path, image_size: int, batch_size: int, free: bool) -> None:
    keras.utils.set_random_seed(0)
    source, target = (data_dir / "office31" / name / "images" for name in ("amazon", "webcam"))
    pairs = vda.pair(source, target, batch_size, seed=0, image_size=image_size, view="random-crop")
    batches = [pairs.at_step(step) for step in range(STEPS)]
    network = vda.Classifier("resnet50-tv", CLASSES, image_size)
    columns = ["Ours: loss", "Weights"] + ["Plain in float32: loss", "Weights"] * free
    print(f"| | {' | '.join(columns)} |\n" + "|---" * (1 + len(columns)) + "|")
    for method in ("mcc", "fixbi"):
        if method == "fixbi":
            fit_head(network, batches)
        comparison = Comparison(method, network, RESNET50, batches)
        gaps = _free_gaps(comparison) if free else comparison.stepwise_gaps()
        print(f"| {method} | {' | '.join(f'{gap:.1e}' for gap in gaps)} |", flush=True)


def _free_gaps(comparison: Comparison) -> list[float]:
    """Ours, and those of the plain loop in float32, which show what rounding alone does."""
    exact, (ours, _) = comparison.plain(torch.float64), comparison.ours()
    return [*ours.gaps(exact), *comparison.plain(torch.float32).gaps(exact)]


if __name__ == "__main__":
    main()
