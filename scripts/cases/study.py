"""Runs `auto` on cases, with one backbone for all and without writing run directories."""

import json
import pickle
import tempfile
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cases.catalogue import FITTING, OFFICE, Case, Listing, files_of
from cases.fitting import Record, calibrate
from keras_vda.auto.backbone import embed_classes
from keras_vda.auto.confidence import Calibration
from keras_vda.auto.decision import Decision
from keras_vda.auto.pipeline import AUTO, run_auto
from keras_vda.auto.problem import Problem
from keras_vda.common import Array, Config
from keras_vda.data.domains import Domain, checked
from keras_vda.data.features import FeatureStore
from keras_vda.data.tasks import Task, images_of
from keras_vda.files import write_csv, write_json
from keras_vda.hardware import keep_compiled_steps
from keras_vda.networks.backbones import feature_widths, load_backbone
from keras_vda.reporting.outcome import Outcome, Snapshot
from keras_vda.runs.experiment import Experiment
from keras_vda.training.ensemble import Trained
from keras_vda.training.memory import release_memory
from keras_vda.training.plan import REFERENCE
from keras_vda.training.progress import Progress
from keras_vda.training.runner import Runner
from keras_vda_launcher.locations import cache_folder
from keras_vda_launcher.settings import Settings


class Fitted(NamedTuple):
    task: Task
    runner: Runner
    decision: Decision

    def probabilities(self, trained: Trained | None = None) -> Array:
        """For the target, by `auto`'s model unless another is given."""
        trained = trained or self.runner.trained[AUTO]
        return self.runner.predictor.probabilities(trained, images_of(self.task.targets))

    def figures(self, before: Array) -> Config:
        """Against the model whose probabilities those are."""
        after = self.probabilities()
        adapted, reference = (Snapshot(each, each[:0], each[:0]) for each in (after, before))
        outcome = Outcome(self.task, adapted, reference, None, [], self.decision)
        metrics, sure = outcome.metrics(), (after.max(axis=1) > 0.9) & (outcome.labels >= 0)
        low, high = metrics["auto"]["estimated_interval"]
        return {
            "before": metrics["source_only_accuracy"],
            "after": metrics["target_accuracy"],
            "h_score": metrics.get("h_score"),
            "estimate": metrics["auto"]["estimated_accuracy"],
            "low": low,
            "high": high,
            "rejected": 100 * float(np.mean(after.argmax(axis=1) == len(self.task.class_names))),
            "verdict": outcome.verdict_without_labels()["result"],
            "sure": int(sure.sum()),
            "sure and right": int((after.argmax(axis=1) == outcome.labels)[sure].sum()),
        }


class Study:
    """Delete `out` after a change to `auto`: it keeps each case's results.

    Args:
        as_shipped: Use `calibration.json`, not numbers that are fitted to the other collections.
    """

    def __init__(
        self,
        data_dir: Path,
        out: Path,
        backbone: str,
        per_class: int | None,
        as_shipped: bool = False,
        recipe: str = "fast",
    ) -> None:
        self.data_dir, self.name, self.per_class = data_dir.resolve(), backbone, per_class
        self.out = out / f"{backbone}-{per_class or 'all'}{'-shipped' * as_shipped}"
        self.out /= "" if recipe == "fast" else recipe
        self.as_shipped, self.recipe = as_shipped, recipe
        self.backbone = load_backbone(backbone)
        self.store = FeatureStore(cache_folder(None) / "features")
        self.features, self.calibration = cache(self._features), cache(self._calibration)
        self._scratch = tempfile.TemporaryDirectory()
        self._latest: tuple[list[Listing], Experiment] | None = None
        self.out.mkdir(parents=True, exist_ok=True)
        keep_compiled_steps(None)

    @cached_property
    def records(self) -> list[Record]:
        file = self.out / "records.pickle"
        if not file.exists():
            records = [Record.of(case.collection, *self.problem(case)) for case in FITTING]
            file.write_bytes(pickle.dumps(records))
        return pickle.loads(file.read_bytes())

    def row(self, measure: Callable[..., Config], case: Case, *arguments: Any) -> Config:
        """`measure(self, case, *arguments)`, which is computed only once."""
        file = self.out / measure.__name__ / f"{' '.join(map(str, [case.name, *arguments]))}.json"
        if not file.exists():
            write_json(file, measure(self, case, *arguments))
            release_memory()
        return {"case": case.name, "collection": case.collection} | json.loads(file.read_bytes())

    def listings(self, case: Case) -> tuple[Listing, Listing]:
        return case.listings(self.data_dir, self.per_class)

    def fit(self, case: Case, seed: int, **sides: Listing) -> Fitted:
        task, runner = self.prepare(case, seed, **sides)
        return Fitted(task, runner, run_auto(runner, self.calibration(case.collection)))

    def prepare(self, case: Case, seed: int, **sides: Listing) -> tuple[Task, Runner]:
        """`sides` may be another `target` than the case's, and `target_labels`."""
        sides = dict(zip(("source", "target"), self.listings(case), strict=True)) | sides
        files = {name: Path(self._scratch.name, f"{name}.csv") for name in sides}
        for name, listing in sides.items():
            write_csv(files[name], [("path", "label"), *listing])
        # As with --task, only an open split of Office-31 may be answered with (unknown).
        closed_set = case.collection == OFFICE and case.mix != "universal"
        settings = Settings(
            **files, backbone=self.name, recipe=self.recipe, seed=seed, closed_set=closed_set
        )
        experiment = Experiment(settings, Progress())
        experiment.backbone, experiment.features = self.backbone, self.store
        if self._latest and self._latest[0] == [*sides.values()]:
            experiment.borrow_from(self._latest[1])
        self._latest = [*sides.values()], experiment
        checkpoints = Path(tempfile.mkdtemp(dir=self._scratch.name))
        return experiment.task, experiment.runner(lambda _, s: checkpoints / f"{s.name}.npz")

    def problem(self, case: Case, names: str = "true names") -> tuple[Problem, Array]:
        """And the target's true labels."""
        listings = self.listings(case)
        classes = sorted({label for _, label in listings[0]})
        source, target = (
            self.features_of(case.collection, domain, listing)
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

    def features_of(self, collection: str, domain: str, listing: Listing) -> Array:
        return np.stack([self.features(collection, domain)[path] for path, _ in listing])

    def _calibration(self, left_out: str) -> Calibration:
        if self.as_shipped:
            return Calibration.of(self.name)
        return calibrate([each for each in self.records if each.collection != left_out])

    def _features(self, collection: str, name: str) -> dict[Path, Array]:
        paths = [path for path, _ in files_of(self.data_dir, collection, name, self.per_class)]
        domain = checked(Domain(name, paths, [None] * len(paths)), strict=True)
        features = self.store.cache(self.backbone, 224, "square")
        features.fill(domain.scaled_paths, domain.digests)
        return dict(zip(paths, features.read(domain.digests), strict=True))


def first_run(study: Study, case: Case, seed: int) -> Config:
    """`auto` against source-only."""
    fitted = study.fit(case, seed)
    return fitted.figures(fitted.probabilities(fitted.runner.train(REFERENCE)))
