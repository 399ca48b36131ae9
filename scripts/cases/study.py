"""Runs `auto` on cases, with one backbone for all and without writing run directories."""

import json
import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cases.catalogue import DRAWN, FITTING, OFFICE, SITES, Case, Listing, files_of
from cases.fitting import Example, Record, calibrate, records_of
from keras_vda.auto.confidence import Calibration
from keras_vda.auto.decision import Decision
from keras_vda.auto.labelling import Labeller
from keras_vda.auto.problem import Problem, logits_of
from keras_vda.auto.statistics import ClassStatistics
from keras_vda.common import Array, Config
from keras_vda.data.cache.features import FeatureStore
from keras_vda.data.cache.texts import embed_classes
from keras_vda.data.labels.domains import Domain, checked
from keras_vda.data.tasks import Task, images_of
from keras_vda.files import write_csv, write_json
from keras_vda.hardware import keep_compiled_steps
from keras_vda.networks.backbones import feature_widths, load_backbone
from keras_vda.reporting.outcome import Outcome, Snapshot
from keras_vda.runs.auto import adapt_auto, train_auto
from keras_vda.runs.experiment import Experiment
from keras_vda.runs.statistics import source_statistics
from keras_vda.training.ensemble import Trained
from keras_vda.training.inference import through_heads
from keras_vda.training.memory import release_memory
from keras_vda.training.plan import AUTO, REFERENCE
from keras_vda.training.progress import Progress
from keras_vda.training.runner import Runner
from keras_vda_launcher.locations import cache_folder
from keras_vda_launcher.settings import Settings

SIDES = ("source", "target")
FITTING_SEEDS = (100, 101)  # so that the draws which are fitted to are not those that are measured


class Fitted(NamedTuple):
    task: Task
    runner: Runner
    decision: Decision

    def probabilities(self, trained: Trained | None = None) -> Array:
        """For the target, by `auto`'s model unless another is given."""
        trained = trained or self.runner.trained[AUTO]
        return self.runner.predictor.probabilities(trained, images_of(self.task.targets))

    def figures(self, before: Array | None = None) -> Config:
        """Against the model whose probabilities those are, or else against source-only."""
        after = self.probabilities()
        before = self.probabilities(self.runner.train(REFERENCE)) if before is None else before
        adapted, reference = (Snapshot(each, each[:0], each[:0]) for each in (after, before))
        outcome = Outcome(self.task, adapted, reference, None, [], self.decision)
        metrics, sure = outcome.metrics(), (after.max(axis=1) > 0.9) & (outcome.labels >= 0)
        auto, truth = metrics["auto"], self.task.labels(self.task.targets)
        shares = {n: np.mean(truth[truth >= 0] == i) for i, n in enumerate(self.task.answers)}
        ranges = [(shares[n], *ends) for n, ends in auto["class_share_intervals"].items()]
        return {
            "before": metrics["source_only_accuracy"],
            "after": metrics["target_accuracy"],
            "gain": metrics["target_accuracy"] - metrics["source_only_accuracy"],
            "balanced before": metrics["source_only_mean_class_accuracy"],
            "balanced": metrics["mean_class_accuracy"],
            "h_score": metrics.get("h_score"),
            "estimate": auto["estimated_accuracy"],
            "low": auto["estimated_interval"][0],
            "high": auto["estimated_interval"][1],
            "shares held": np.mean([a <= round(share, 4) <= b for share, a, b in ranges if share]),
            "rejected": 100 * float(np.mean(after.argmax(axis=1) == len(self.task.class_names))),
            "no sign": "no sign of other classes" in auto["text"],
            "verdict": outcome.verdict_without_labels()["result"],
            "sure": int(sure.sum()),
            "sure and right": int((after.argmax(axis=1) == outcome.labels)[sure].sum()),
        }


class OldRun(NamedTuple):
    """What `adapt` starts from. It was adapted to two thirds of a `site`, and not to `unseen`."""

    fitted: Fitted
    statistics: ClassStatistics
    site: str
    unseen: Listing

    @property
    def model(self) -> Trained:
        return self.fitted.runner.trained[AUTO]


class Study:
    """Delete `out` after a change to `auto`: it keeps each case's results.

    Args:
        as_shipped: Use `calibration.json`, not numbers that are fitted to the other collections.
        settings: Of every run, such as `recipe`.
    """

    def __init__(
        self,
        data_dir: Path,
        out: Path,
        backbone: str,
        per_class: int | None,
        as_shipped: bool = False,
        **settings: Any,
    ) -> None:
        self.data_dir, self.name, self.per_class = data_dir.resolve(), backbone, per_class
        self.out = out / f"{backbone}-{per_class or 'all'}{'-shipped' * as_shipped}"
        given = {key: value for key, value in settings.items() if value}
        self.out /= "-".join(map(str, given.values()))
        self.as_shipped, self.settings = (
            as_shipped,
            {"backbone": backbone, "recipe": "fast"} | given,
        )
        self.backbone = load_backbone(backbone, given.get("image_size", 224))
        self.store = FeatureStore(cache_folder(None) / "features")
        self.calibration, self._old_run = cache(self._calibration), cache(self._train_old_run)
        self._features: dict[Path, Array] = {}
        self._measured = count()
        self._scratch = tempfile.TemporaryDirectory()
        self._latest: tuple[Config, Experiment] | None = None
        self.out.mkdir(parents=True, exist_ok=True)
        keep_compiled_steps(None)

    @cached_property
    def records(self) -> list[Record]:
        file = self.out / "records.pickle"
        if not file.exists():
            file.write_bytes(pickle.dumps(records_of(list(self.examples()))))
        return pickle.loads(file.read_bytes())

    def examples(self) -> Iterator[Example]:
        """For `train`; and for `adapt` every ruined one, and every third of the rest."""
        for kind, cases in FITTING.items():
            draws = [(c, s) for c in cases for s in FITTING_SEEDS[: 1 + (c.mix in DRAWN)]]
            for number, (case, seed) in enumerate(draws):
                adapts = kind == "ruined" or (number % 3 == 0 and case.collection != OFFICE)
                for old in [None, self.old_run(case)] if adapts else [None]:
                    problem, truth = self.problem(case, seed, old=old)
                    yield Example(case.collection, kind, Labeller(problem), truth)

    def row(self, measure: Callable[..., Config], case: Case, *arguments: Any) -> Config:
        """`measure(self, case, *arguments)`, which is computed only once."""
        file = self.out / measure.__name__ / f"{' '.join(map(str, [case.name, *arguments]))}.json"
        if not file.exists():
            write_json(file, measure(self, case, *arguments))
            if next(self._measured) % 10 == 0:  # afterwards, everything is compiled again
                release_memory()
        return {"case": case.name, "collection": case.collection} | json.loads(file.read_bytes())

    def listings(self, case: Case, seed: int) -> tuple[Listing, Listing]:
        return case.listings(self.data_dir, self.per_class, seed)

    def manifests(self, case: Case, seed: int) -> Config:
        """Its `source` and `target`, until those of another are written."""
        return self._written(dict(zip(SIDES, self.listings(case, seed), strict=True)))

    def _written(self, sides: dict[str, Listing]) -> dict[str, Path]:
        files = {name: Path(self._scratch.name, f"{name}.csv") for name in sides}
        for name, listing in sides.items():
            write_csv(files[name], [("path", "label"), *listing])
        return files

    def fit(self, case: Case, seed: int, shares: Any = None, **sides: Listing) -> Fitted:
        task, runner = self.prepare(case, seed, shares, method=AUTO, **sides)
        return Fitted(task, runner, train_auto(runner, self.calibration(case.collection)))

    def prepare(
        self, case: Case, seed: int, shares: Any = None, *, method: str = AUTO, **sides: Listing
    ) -> tuple[Task, Runner]:
        """`sides` may be another `target` than the case's, and `target_labels`."""
        sides = dict(zip(SIDES, self.listings(case, seed), strict=True)) | sides
        files = self._written(sides)
        # As with --task, only an open split of Office-31 may be answered with (unknown).
        closed_set = case.collection == OFFICE and case.mix in ("closed", "partial")
        settings = Settings(**files, **self.settings, seed=seed)
        settings = settings.changed(method=method, closed_set=closed_set, target_shares=shares)
        experiment = Experiment(settings, Progress())
        experiment.backbone, experiment.features = self.backbone, self.store
        if self._latest and self._latest[0] == sides:
            experiment.borrow_from(self._latest[1])
        self._latest = sides, experiment
        checkpoints = Path(tempfile.mkdtemp(dir=self._scratch.name))
        return experiment.task, experiment.runner(lambda _, s: checkpoints / f"{s.name}.npz")

    def old_run(self, case: Case) -> OldRun:
        """At a third site of the case's collection, or at the source's own where there is none."""
        others = [name for name in SITES.get(case.collection, []) if name not in case[1:3]]
        source = tuple(self.listings(case, 0)[0])
        return self._old_run(Case(case.collection, case.source, [*others, case.source][0]), source)

    def problem(
        self, case: Case, seed: int, names: str = "true names", old: OldRun | None = None
    ) -> tuple[Problem, Array]:
        """And the target's true labels. With `old`, it is the problem that `adapt` has."""
        listings = self.listings(case, seed)
        classes = sorted({label for _, label in listings[0]})
        source, target = map(self.features_of, listings)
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
        if not old:
            return Problem.of(source, labels, target, widths, embedded), truth
        shares = np.bincount(labels) / len(labels)
        source, labels = old.statistics.sample(seed)
        found = through_heads(old.model.members, np.concatenate([source, target]))
        return Problem.of(source, labels, target, widths, embedded)._replace(
            old_logits=logits_of(found), source_shares=shares
        ), truth

    def features_of(self, listing: Listing) -> Array:
        if paths := [path for path, _ in listing if path not in self._features]:
            domain = checked(Domain("images", paths, [None] * len(paths)), strict=True)
            features = self.store.cache(self.backbone, 224, "square")
            features.fill(domain.scaled_paths, domain.digests)
            self._features |= dict(zip(paths, features.read(domain.digests), strict=True))
        return np.stack([self._features[path] for path, _ in listing])

    def _calibration(self, left_out: str) -> Calibration:
        if self.as_shipped:
            return Calibration.of(self.name)
        return calibrate([each for each in self.records if each.collection != left_out])

    def _train_old_run(self, case: Case, source: tuple[tuple[Path, str], ...]) -> OldRun:
        """With the shipped calibration, which gives it no more than its temperature."""
        classes = {label for _, label in source}
        files = files_of(self.data_dir, case.collection, case.target, None)
        files = [each for each in files if each[1] in classes]
        seen = sorted(set(files) - set(files[::3]))
        task, runner = self.prepare(case, 0, source=list(source), target=seen)
        runner.plan = runner.plan.changed(closed_set=True)
        fitted = Fitted(task, runner, train_auto(runner, Calibration.of(self.name)))
        statistics = source_statistics(task, runner.predictor, runner.trained[AUTO], True)
        assert statistics
        return OldRun(fitted, statistics, case.target, files[::3])


def first_run(study: Study, case: Case, seed: int) -> Config:
    """`auto` against source-only."""
    return study.fit(case, seed).figures()


def adapted(study: Study, case: Case, seed: int) -> Config:
    """`adapt` against the old model."""
    old = study.old_run(case)
    # The task's source serves only to name the classes: the drawn features replace it.
    task, runner = study.prepare(case, seed)
    calibration, known = study.calibration(case.collection), old.statistics
    decision, runner.trained[AUTO] = adapt_auto(
        runner.plan, runner.predictor, calibration, old.model.members, known.classes, known
    )
    new = Fitted(task, runner, decision)
    return new.figures(new.probabilities(old.model))
