"""From settings to a finished search directory."""

import time
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import Trial

from keras_vda.common import Array, Config
from keras_vda.errors import InputError
from keras_vda.files import Written, write_json
from keras_vda.runs.directory import RunDirectory
from keras_vda.runs.experiment import Experiment, plain
from keras_vda.runs.planning import DEFAULT_SOURCE_VAL
from keras_vda.runs.request import IN_MEMORY
from keras_vda.runs.run import load_run
from keras_vda.runs.training import as_begun, complete
from keras_vda.search import results, workers
from keras_vda.search.directory import START, Candidate, SearchDirectory
from keras_vda.search.recipe_hypermodel import RecipeHyperModel, space_of, varied
from keras_vda.search.results import ENSV, Search
from keras_vda.search.tuner import Tuner
from keras_vda.selection.collapse import DISQUALIFIED
from keras_vda.selection.evidence import AUTO_AGREEMENT, DEFAULT_SCORE, score_name
from keras_vda.training.checkpoints import DivergedError
from keras_vda.training.plan import AUTO, REFERENCE, Plan
from keras_vda.training.progress import ConsoleProgress, Progress
from keras_vda_launcher.settings import SearchSettings


def tune(
    source: Any = None, target: Any = None, *, progress: Progress | None = None, **settings: Any
) -> Search | None:
    """Search a method's settings without target labels, as `keras-vda search` does.

    A search in `out` goes on, also with more `trials`. The first trial has the defaults, and
    source-only competes beside the trials.

    Args:
        source: As in `vda.train`.
        target: As in `vda.train`. Its labels, if any, are shown beside the scores at the end.
        progress: Where messages go.
        **settings: The command's flags `trials`, `tuner`, `objective` and `workers`; `space`, as a
            dict; and those of `vda.train`, which give the first trial and what is not searched.

    Returns:
        The result, except in a process that only works for another machine's chief.
    """
    given = SearchSettings(source=source, target=target, **settings)
    return tune_with(given, progress or ConsoleProgress())


def tune_with(settings: SearchSettings, progress: Progress) -> Search | None:
    usual = SearchSettings(method="mcc", source_val=DEFAULT_SOURCE_VAL)
    experiment = as_begun(usual | settings, SearchDirectory, progress)
    draft = experiment.draft
    if draft.method == REFERENCE:
        raise InputError("Source-only stands in every search. Give a --method that adapts.")
    if draft.method == AUTO:
        raise InputError("auto has nothing to tune. Give a --method such as mcc or fixbi.")
    begun = SearchDirectory.begun(settings)
    objective = score_name(settings.objective or begun.get("objective", draft.usual_score), [ENSV])
    draft.check_can_score(objective)
    space = space_of(draft, settings.space)
    own = {"tuner": settings.tuner, "objective": objective, "space": space.stored()}
    config = experiment.config(experiment.plan) | plain(own)
    # Whoever reads `search.json` would otherwise search these settings again.
    config["space"] |= {name: None for name, entry in settings.space.items() if entry == ()}
    settings = settings.changed(objective=objective, space=space)
    config |= {"trials": settings.trials}
    name = f"{experiment.request.short_name()}-{draft.method}-search"
    home = SearchDirectory.at(settings.out, name, config)
    return _Searcher(experiment, settings, config, home).run()


class RecordingTuner(Tuner):
    """Keeps each trial's outcome in the search directory, where the chief finds it."""

    hypermodel: RecipeHyperModel

    def run_trial(self, trial: Trial, searcher: "_Searcher") -> dict[str, float]:
        name, hp = str(int(trial.trial_id) + 1), trial.hyperparameters
        # The record may be there from just before an interruption.
        candidate = searcher.directory.candidate(name)
        if candidate is None:
            candidate, predictions = Candidate(name, self.hypermodel.changes(hp)), None
            started = time.monotonic()
            try:
                candidate.scores = self.hypermodel.fit(hp, self.hypermodel.build(hp))
                predictions = self.hypermodel.predictions
            except DivergedError:
                candidate.failure = "the loss was not finite"
            except (InputError, OSError) as error:  # such as a full disk: no trial can succeed
                raise keras_tuner.errors.FatalError from error
            except Exception as error:  # such as running out of memory
                candidate.failure = f"{type(error).__name__}: {error!s:.300}"
            candidate.seconds = round(time.monotonic() - started, 1)
            searcher.record(candidate, predictions)
        objective = self.hypermodel.objective.name
        return {objective: candidate.scores.get(objective, DISQUALIFIED)}


class _Searcher:
    """Carries out `settings`, whose space is the whole one. `config` is for `search.json`."""

    def __init__(
        self,
        experiment: Experiment,
        settings: SearchSettings,
        config: Config,
        home: SearchDirectory,
    ) -> None:
        self.experiment, self.settings, self.config = experiment, settings, config
        self.directory, self.progress = home, experiment.progress
        self.objective = settings.objective or DEFAULT_SCORE
        # EnsV can only rank finished trials, so it cannot steer.
        self.steering = DEFAULT_SCORE if self.objective == ENSV else self.objective
        self.announced: set[str] = set()

    def run(self) -> Search | None:
        local_workers, overwrite = self.settings.workers, self.settings.overwrite
        role, home = workers.role(), self.directory
        if role not in (None, workers.CHIEF):
            if overwrite and home.config.exists():
                self.directory = home.replacement
            with workers.as_worker(self.directory, str(role), self.progress):
                self.directory.holds(self.config | self._records())
                self._search(self._tuner())
            return None
        in_parallel = role == workers.CHIEF or local_workers > 1
        if in_parallel and (self.experiment.given_backbone or IN_MEMORY in self._domains()):
            raise InputError("Workers need the images and the backbone as files, not in memory.")
        earlier = self.experiment.earlier
        if earlier and home.path.resolve() in earlier.path.resolve().parents:
            raise InputError("The --baseline run lies inside --out. Choose another --out.")
        written, found = Written(home.path), []
        if not overwrite:
            written.check_unedited(*home.results)

        def work(directory: SearchDirectory) -> None:
            self.directory = directory
            found.append(self._carry_out(local_workers if in_parallel else 0))

        home.carry_out(self.config, overwrite, self.progress.note, work, self._records)
        written.add(*home.results)
        return found[0]._replace(directory=home, run=load_run(home.best))

    def _carry_out(self, local_workers: int) -> Search:
        """Without `local_workers`, the trials run in this process."""
        tuner = self._tuner()
        hypermodel = tuner.hypermodel
        if finished := len(tuner.local_oracle.end_order):
            self.progress.note(f"Going on after {finished} finished trials")
            self.announced = {each.name for each in self._candidates(tuner)}
        if self.directory.candidate(AUTO) is None:
            self.record(Candidate(AUTO, scores={AUTO_AGREEMENT: 1.0}), self._by_auto())
        for name, trained in hypermodel.for_comparison().items():
            if self.directory.candidate(name) is None:
                scores, predictions = hypermodel.judged(trained)
                self.record(Candidate(name, scores=scores), predictions)
        if not local_workers:
            self._search(tuner)
        elif finished < self.settings.trials:
            self._lead(tuner, local_workers)
        with Written(self.directory.path).replacing(*self.directory.results):
            return self._conclude(tuner)

    def record(self, candidate: Candidate, predictions: Any) -> None:
        try:
            self.directory.record(candidate, predictions)
        except InputError as error:
            raise keras_tuner.errors.FatalError from error
        self._announce(candidate)

    def _by_auto(self) -> Array:
        """Its probabilities for the target. On the trials' features, it shares their errors."""
        chooses = self.objective == AUTO_AGREEMENT and "backbone" not in self.settings.given
        predictor = self.experiment.default_predictor() if chooses else self.experiment.predictor
        assert predictor.auto
        return predictor.probabilities(predictor.auto, predictor.data.target)

    def _domains(self) -> list[str]:
        return [name for side in ("source", "target", "target_val") for name in self.config[side]]

    def _records(self) -> Config:
        return {"backbone_digest": self.experiment.backbone_digest}

    def _tuner(self) -> RecordingTuner:
        settings, folder = self.settings, self.directory.checkpoints
        runner = self.experiment.runner(lambda plan, stage: folder / plan.checkpoint_name(stage))
        hypermodel = RecipeHyperModel(runner, settings.space, self.steering, self.directory)
        return RecordingTuner(
            hypermodel, self.directory.path, settings.tuner, settings.trials, runner.plan.seed
        )

    def _search(self, tuner: RecordingTuner) -> None:
        try:
            tuner.search(self)
        except keras_tuner.errors.FatalError as error:
            raise (error.__cause__ or error) from None

    def _lead(self, tuner: RecordingTuner, local_workers: int) -> None:
        pool = workers.LocalWorkers(self.directory, local_workers, self.experiment.cache_dir)
        tuner.local_oracle.is_lost = pool.pulses.is_lost

        def announce_finished() -> None:
            for trial_id in list(tuner.local_oracle.end_order):
                if str(int(trial_id) + 1) not in self.announced:
                    self._announce(self._candidate(tuner, trial_id))

        with workers.as_chief():
            pool.serve(tuner.search, announce_finished, self.progress)
        announce_finished()
        if tuner.local_oracle.ongoing_trials or not tuner.local_oracle.trials:
            raise InputError("The chief stopped early. Check its address, and repeat the command.")

    def _announce(self, candidate: Candidate) -> None:
        self.announced.add(candidate.name)
        if candidate.name == AUTO:
            return
        title, outcome = candidate.name, results.status(candidate)
        if candidate.name.isdecimal():
            names, values = (
                results.varied_names(self.settings.space, [candidate]),
                candidate.settings.as_json(),
            )
            settings = ", ".join(f"{name} {values[name]}" for name in names if name in values)
            title = f"Trial {title} of {self.settings.trials} ({settings or 'the defaults'})"
        if outcome == "completed":
            outcome = f"{self.steering} {candidate.scores[self.steering]:.4f}"
        self.progress.note(
            f"{title}: {outcome}" + f", {candidate.failure}" * bool(candidate.failure)
        )

    def _candidate(self, tuner: RecordingTuner, trial_id: str) -> Candidate:
        name, trial = str(int(trial_id) + 1), tuner.local_oracle.trials[trial_id]
        settings = tuner.hypermodel.changes(trial.hyperparameters)
        failure = (trial.message or "it left no record").strip()[-300:]
        return self.directory.candidate(name) or Candidate(name, settings, failure=failure)

    def _candidates(self, tuner: RecordingTuner) -> list[Candidate]:
        ids = sorted(tuner.local_oracle.end_order, key=int)
        return [self._candidate(tuner, trial_id) for trial_id in ids]

    def _conclude(self, tuner: RecordingTuner) -> Search:
        directory, objective, base = self.directory, self.objective, self.experiment.plan
        unadapted = directory.candidate(REFERENCE)
        assert unadapted is not None
        trials = self._candidates(tuner)
        if all(each.failure for each in trials):
            raise InputError(f"Every trial failed. The first: {trials[0].failure}.")
        if all(results.status(each) != "completed" for each in trials):
            self.progress.warn("Every trial collapsed or failed, so source-only is kept.")
        chosen = results.choose([unadapted, *trials], objective, directory)
        plan = base.unadapted() if chosen is unadapted else varied(base, chosen.settings)

        best = RunDirectory(directory.best)
        config = self.experiment.config(plan)
        best.recover()
        outdated = best.config.exists() and not best.is_same(config)
        outdated |= bool(best.outdated_predictions(self.experiment.task.target_names))
        run = complete(self.experiment, plan, best, outdated, False, directory.checkpoints)
        write_json(directory.best_config, run.config)
        defaults = tuner.hypermodel.defaults.changed(steps=base.stages[-1].steps)
        space, task = self.settings.space, self.experiment.task
        others = filter(None, map(directory.candidate, (START, AUTO)))
        rows = results.table(
            [unadapted, *trials, *others], chosen, objective, space, defaults, directory, task
        )
        results.publish(directory, rows, self.config, space)
        self._prune(plan)
        return Search(directory, objective, rows, next(row for row in rows if row["chosen"]), run)

    def _prune(self, winner: Plan) -> None:
        """A trained backbone's checkpoint is large, and the losers' are not needed again."""
        if winner.frozen:
            return
        plans = (winner, self.experiment.plan)
        kept = {plan.checkpoint_name(s).partition(".")[0] for plan in plans for s in plan.stages}
        for file in self.directory.checkpoints.glob("*.npz"):
            if file.name.partition(".")[0] not in kept:
                file.unlink()
