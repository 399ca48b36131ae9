"""Measures `vda.AutoClassifier` on real shifts of tables and text, as Markdown tables.

--data-dir must hold rows/<collection>/<domain>.csv, each with its classes in the column `label`;
docs/results.md names the collections. Tables are imputed and standardised by the source. Text is
TF-IDF of words and pairs over both domains, reduced to 256 columns and standardised likewise.
"""

import time
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path

import click
import numpy as np
import pandas as pd
from cases.summary import print_table
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import keras_vda as vda
from keras_vda.common import Array, Config

MAIN = {
    "gas_drift": ["batch1 batch2", "batch1 batch3", "batch2 batch3", "batch1 batch4"],
    "heart": ["cleveland hungarian", "cleveland switzerland", "cleveland va"],
    "reviews": ["books electronics", "electronics books"],
}
LABELS = 20
COLUMNS = {"before": "Not adapted", "after": "`AutoClassifier`", "gain": "Gain"}
COLUMNS |= {"shares": "With the shares", "labels": f"With {LABELS} labels", "ms": "Fit, ms"}


@click.command(help=__doc__)
@click.option("--data-dir", envvar="KERAS_VDA_DATA", required=True, type=click.Path(path_type=Path))
@click.option("--others", is_flag=True, help="Every other pair of each collection there instead.")
def main(data_dir: Path, others: bool) -> None:
    folder = data_dir / "rows"
    print_table("Case", [measure(folder, *case) for case in cases(folder, others)], COLUMNS)


def cases(folder: Path, others: bool = False) -> Iterator[tuple[str, str, str]]:
    for collection in sorted(each for each in folder.iterdir() if each.is_dir()):
        domains = sorted(file.stem for file in collection.glob("*.csv"))
        for source, target in permutations(domains, 2):
            if (f"{source} {target}" in MAIN.get(collection.name, [])) != others:
                yield collection.name, source, target


def measure(folder: Path, collection: str, *domains: str) -> Config:
    """The labels are drawn at random, and the other rows are scored."""
    source, labels, target, truth = encoded(*(folder / collection / f"{d}.csv" for d in domains))
    rows, y = np.r_[source, target], np.r_[labels, np.full(len(target), -1)]
    plain = LogisticRegression(max_iter=1000).fit(source, labels)
    started = time.perf_counter()
    model = vda.AutoClassifier().fit(rows, y)
    seconds = time.perf_counter() - started
    shares = {name: np.mean(truth == name) for name in set(labels)}
    told = vda.AutoClassifier(target_shares=shares).fit(rows, y)
    given, rest = np.split(np.random.default_rng(0).permutation(len(target)), [LABELS])
    answers = dict(zip(len(source) + given, truth[given], strict=True))
    taught = vda.AutoClassifier().fit(rows, y, target_labels=answers)
    before, after = (100 * each.score(target, truth) for each in (plain, model))
    return {
        "case": f"{collection}: {' to '.join(domains)}",
        "before": before,
        "after": after,
        "gain": after - before,
        "shares": 100 * told.score(target, truth),
        "labels": 100 * taught.score(target[rest], truth[rest]),
        "ms": 1000 * seconds,
    }


def encoded(*files: Path) -> tuple[Array, Array, Array, Array]:
    """Each domain's rows and labels. The target keeps only the source's classes."""
    source, target = map(pd.read_csv, files)
    target = target[target.label.isin(source.label)]
    labels, truth = (each.pop("label").astype(str).to_numpy(object) for each in (source, target))
    if "text" in source:
        words = TfidfVectorizer(ngram_range=(1, 2), min_df=3, sublinear_tf=True)
        reduced = make_pipeline(words, TruncatedSVD(256, random_state=0))
        source, target = np.split(
            reduced.fit_transform([*source.text, *target.text]), [len(labels)]
        )
    scaling = make_pipeline(SimpleImputer(), StandardScaler()).fit(source)
    return scaling.transform(source), labels, scaling.transform(target), truth


if __name__ == "__main__":
    main()
