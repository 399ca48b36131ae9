"""How well each label-free score chooses on Office-31, as Markdown tables. Repeat it to resume."""

from pathlib import Path

import click
import numpy as np
from scipy.stats import spearmanr

import keras_vda as vda
from keras_vda.common import Config
from keras_vda.search.directory import ACCURACY_COLUMN
from keras_vda.search.results import ENSV
from keras_vda.selection import DEFAULT_SCORE, SCORES
from keras_vda.training.plan import AUTO
from keras_vda.verdict import TELLING_DIFFERENCE
from keras_vda_launcher.configs import read_space

TASKS = ("A-W", "A-D", "D-A", "W-A", "D-W", "W-D")
WIDE = Path(__file__).parents[1] / "tuning" / "wide.yaml"


@click.command(help=__doc__)
@click.option("--trials", default=20)
@click.option("--first-seed", default=10, help="Each task has the next one.")
@click.option("--out", default="runs/scores", type=click.Path(path_type=Path))
def main(trials: int, first_seed: int, out: Path) -> None:
    for partial in (False, True):
        searches = []
        for seed, task in enumerate(TASKS, first_seed):
            search = vda.tune(
                task=task,
                partial=partial,
                method="mcc",
                recipe="fast",
                select=None,
                tuner="random",
                trials=trials,
                space=read_space(WIDE),
                seed=seed,
                out=out / f"{task}{'-partial' * partial}-{seed}",
                progress=vda.Progress(),
            )
            assert search is not None
            searches.append(
                [r for r in search.trials if r["status"] != "failed" and r["trial"] != AUTO]
            )
        print(f"\n{'Partial' if partial else 'Full'} tasks\n")
        summarize(searches)


def summarize(searches: list[list[Config]]) -> None:
    truths = [np.array([row[ACCURACY_COLUMN] for row in rows]) for rows in searches]
    best = np.mean([truth.max() for truth in truths])
    print("| Chosen by | Accuracy | Below the best | Rank correlation |\n|---|---|---|---|")
    for name in (*SCORES, ENSV):
        pairs = list(zip((column(rows, name) for rows in searches), truths, strict=True))
        chosen = np.mean([truth[scores.argmax()] for scores, truth in pairs])
        correlation = np.nanmean([spearmanr(scores, truth)[0] for scores, truth in pairs])
        print(f"| `{name}` | {chosen:.1f} | {best - chosen:.2f} | {correlation:.2f} |")
    others = {
        "true accuracy": best,
        "nothing: the defaults": np.mean([truth[1] for truth in truths]),
        "nothing: source-only": np.mean([truth[0] for truth in truths]),
        "chance": np.mean([truth[1:].mean() for truth in truths]),
    }
    for name, accuracy in others.items():
        print(f"| {name} | {accuracy:.1f} | {best - accuracy:.2f} | |")

    scores = [column(rows, DEFAULT_SCORE) for rows in searches]
    rises, gains = (np.concatenate([x[1:] - x[0] for x in each]) for each in (scores, truths))
    for verdict, sign in (("helped", 1), ("hurt", -1)):
        said = sign * rises > TELLING_DIFFERENCE
        right = (sign * gains[said] > 0).sum()
        print(
            f'"Probably {verdict}" was true of {right} of {said.sum()} trials, among {len(gains)}.'
        )


def column(rows: list[Config], name: str) -> np.ndarray:
    return np.array([-np.inf if row[name] is None else row[name] for row in rows])


if __name__ == "__main__":
    main()
