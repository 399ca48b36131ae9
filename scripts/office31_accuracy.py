"""The six Office-31 tasks with the fast recipe, as a Markdown table. Repeat it to resume."""

from collections import defaultdict
from pathlib import Path

import click
import keras
import numpy as np

import keras_vda as vda

TASKS = ("A-W", "A-D", "D-A", "W-A", "D-W", "W-D")


@click.command(help=__doc__)
@click.option("--baseline", "baselines", multiple=True, default=["mcc"], help="Where FixBi starts.")
@click.option("--seeds", default=3)
@click.option("--out", default="runs/office31", type=click.Path(path_type=Path))
def main(baselines: tuple[str, ...], seeds: int, out: Path) -> None:
    # One FixBi run also scores the model that it starts from, and source-only.
    table: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((seeds, len(TASKS))))
    for baseline in baselines:
        for seed, column in np.ndindex(seeds, len(TASKS)):
            metrics = vda.train(
                task=TASKS[column],
                method="fixbi",
                recipe="fast",
                baseline=baseline,
                seed=seed,
                out=out / f"{TASKS[column]}-{baseline}-{seed}",
                progress=vda.Progress(),
            ).metrics
            keras.utils.clear_session()
            table["source-only"][seed, column] = metrics["source_only_accuracy"]
            table[baseline][seed, column] = metrics["baseline_accuracy"]
            table[f"fixbi from {baseline}"][seed, column] = metrics["target_accuracy"]
    print(f"| Method | {' | '.join(TASKS)} | Mean | Each seed's mean |\n{'|---' * 9}|")
    for name, values in table.items():
        means = " | ".join(f"{mean:.1f}" for mean in (*values.mean(axis=0), values.mean()))
        print(f"| {name} | {means} | {', '.join(f'{m:.1f}' for m in values.mean(axis=1))} |")


if __name__ == "__main__":
    main()
