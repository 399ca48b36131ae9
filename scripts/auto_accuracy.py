"""Measures `--method auto` on real shifts, as Markdown tables. Repeat it to resume.

Each case is run with numbers fitted to the other collections. --data-dir must hold
office31/<domain>/images/<class>/ and shifts/<collection>/<domain>/<class>/; docs/results.md names
the collections.
"""

import json
import pickle
import tempfile
from functools import cache, cached_property
from pathlib import Path

import click
import numpy as np
from cases.catalogue import FITTING, OFFICE, TABLES, Case, files_of
from cases.fitting import Record, calibrate
from cases.summary import print_honesty, print_table

from keras_vda.auto.backbone import FULL, embed_classes
from keras_vda.auto.confidence import FITTED, Calibration
from keras_vda.auto.decision import decide
from keras_vda.auto.pipeline import AUTO, run_auto
from keras_vda.auto.problem import Problem
from keras_vda.common import Array, Config
from keras_vda.data.domains import Domain, checked
from keras_vda.data.features import FeatureStore
from keras_vda.data.tasks import images_of
from keras_vda.files import write_csv, write_json
from keras_vda.networks.backbones import feature_widths, load_backbone
from keras_vda.reporting.outcome import Outcome, Snapshot
from keras_vda.runs.experiment import Experiment
from keras_vda.training.memory import release_memory
from keras_vda.training.plan import REFERENCE
from keras_vda.training.progress import Progress
from keras_vda_launcher.locations import cache_folder
from keras_vda_launcher.settings import Settings

NAMES = "names"


@click.command(help=__doc__)
@click.option("--data-dir", envvar="KERAS_VDA_DATA", required=True, type=click.Path(path_type=Path))
@click.option("--out", default="runs/auto", type=click.Path(path_type=Path))
@click.option("--backbone", default=FULL)
@click.option("--per-class", type=int, help="At most so many images a class, in the large domains.")
@click.option("--seeds", default=3)
@click.option("--table", "tables", multiple=True, type=click.Choice([*TABLES, NAMES]))
@click.option("--fit", is_flag=True, help="Only fit to all cases, and write calibration.json.")
def main(
    data_dir: Path,
    out: Path,
    backbone: str,
    per_class: int | None,
    seeds: int,
    tables: tuple[str, ...],
    fit: bool,
) -> None:
    study = Study(data_dir, out / f"{backbone}-{per_class or 'all'}", backbone, per_class)
    if fit:
        fitted = {backbone: calibrate(study.records)._asdict()}
        write_json(Path(str(FITTED)), json.loads(FITTED.read_bytes()) | fitted)
        return
    for title in tables or [*TABLES, NAMES]:
        if title == NAMES:
            rows = [study.with_other_names(case) for case in TABLES["closed"] + TABLES["open"]]
            print_table("Pseudo-labels", rows, {key: key for key in rows[0] if key != "case"})
            continue
        rows = [study.result(case, seed) for case in TABLES[title] for seed in range(seeds)]
        print_table(title, rows)
        print_honesty(rows)


class Study:
    """Delete `out` after a change to `auto`: it keeps each case's results."""

    def __init__(self, data_dir: Path, out: Path, backbone: str, per_class: int | None) -> None:
        self.data_dir, self.out, self.name, self.per_class = data_dir, out, backbone, per_class
        self.backbone, self.store = (
            load_backbone(backbone),
            FeatureStore(cache_folder(None) / "features"),
        )
        self.features, self.calibration = cache(self._features), cache(self._calibration)
        out.mkdir(parents=True, exist_ok=True)

    @cached_property
    def records(self) -> list[Record]:
        file = self.out / "records.pickle"
        if not file.exists():
            records = [Record.of(case.collection, *self._problem(case)) for case in FITTING]
            file.write_bytes(pickle.dumps(records))
        return pickle.loads(file.read_bytes())

    def result(self, case: Case, seed: int) -> Config:
        file = self.out / f"{case.name}, seed {seed}.json"
        if not file.exists():
            with tempfile.TemporaryDirectory() as scratch:
                write_json(file, self._run(case, seed, Path(scratch)))
            release_memory()
        return json.loads(file.read_bytes())

    def with_other_names(self, case: Case) -> Config:
        """The accuracy of the labels that the classifier learns."""
        row: Config = {"case": case.name}
        for kind in ("closed-set", "true names", "no names", "c0, c1, …", "shuffled"):
            problem, truth = self._problem(case, kind)
            decision = decide(problem, self.calibration(case.collection), kind == "closed-set")
            row[kind] = 100 * np.mean(decision.labels.argmax(axis=1) == truth)
        return row

    def _calibration(self, left_out: str) -> Calibration:
        return calibrate([each for each in self.records if each.collection != left_out])

    def _features(self, collection: str, name: str) -> dict[Path, Array]:
        paths = [path for path, _ in files_of(self.data_dir, collection, name, self.per_class)]
        domain = checked(Domain(name, paths, [None] * len(paths)), strict=True)
        features = self.store.cache(self.backbone, 224, "square")
        features.fill(domain.scaled_paths, domain.digests)
        return dict(zip(paths, features.read(domain.digests), strict=True))

    def _problem(self, case: Case, names: str = "true names") -> tuple[Problem, Array]:
        """And the target's true labels."""
        listings = case.listings(self.data_dir, self.per_class)
        classes = sorted({label for _, label in listings[0]})
        source, target = (
            np.stack([self.features(case.collection, domain)[path] for path, _ in listing])
            for domain, listing in zip((case.source, case.target), listings, strict=True)
        )
        labels, truth = (
            np.array([classes.index(y) if y in classes else len(classes) for _, y in listing])
            for listing in listings
        )
        texts = {
            "c0, c1, …": [f"c{i}" for i in range(len(classes))],
            "shuffled": np.random.default_rng(3).permutation(classes).tolist(),
        }.get(names, classes)
        widths = feature_widths(self.backbone)
        embedded = embed_classes(texts, self.name, widths[-1], self.store.folder)
        embedded = None if names == "no names" else embedded
        return Problem.of(source, labels, target, widths, embedded), truth

    def _run(self, case: Case, seed: int, scratch: Path) -> Config:
        sides = {name: scratch / f"{name}.csv" for name in ("source", "target")}
        listings = case.listings(self.data_dir.resolve(), self.per_class)
        for file, listing in zip(sides.values(), listings, strict=True):
            write_csv(file, [("path", "label"), *listing])
        # As with --task, only an open split of Office-31 may be answered with (unknown).
        closed_set = case.collection == OFFICE and case.mix != "universal"
        settings = Settings(**sides, backbone=self.name, seed=seed, closed_set=closed_set)
        experiment = Experiment(settings, Progress())
        experiment.backbone, experiment.features = self.backbone, self.store
        runner = experiment.runner(lambda _, stage: scratch / f"{stage.name}.npz")
        decision, task = run_auto(runner, self.calibration(case.collection)), experiment.task
        after, before = (
            runner.predictor.probabilities(runner.train(name), images_of(task.targets))
            for name in (AUTO, REFERENCE)
        )
        adapted, reference = (Snapshot(each, each[:0], each[:0]) for each in (after, before))
        outcome = Outcome(task, adapted, reference, None, [], decision)
        metrics, sure = outcome.metrics(), after.max(axis=1) > 0.9
        low, high = metrics["auto"]["estimated_interval"]
        return {
            "case": case.name,
            "collection": case.collection,
            "source-only": metrics["source_only_accuracy"],
            "auto": metrics["target_accuracy"],
            "h_score": metrics.get("h_score"),
            "estimate": metrics["auto"]["estimated_accuracy"],
            "low": low,
            "high": high,
            "rejected": 100 * float(np.mean(after.argmax(axis=1) == before.shape[1])),
            "verdict": outcome.verdict_without_labels()["result"],
            "sure": int(sure.sum()),
            "sure and right": int((after.argmax(axis=1) == outcome.labels)[sure].sum()),
        }


if __name__ == "__main__":
    main()
