"""The papers' figures for one task."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.figure import Figure
from scipy.special import entr, softmax

from keras_vda.common import Array, evenly_spaced
from keras_vda.data.benchmarks.catalogue import find_benchmark
from keras_vda.data.tasks import Images, images_of
from keras_vda.errors import check_choice
from keras_vda.files import Written, replacing
from keras_vda.methods.registry import method_arguments
from keras_vda.reporting import diagnostics, plots
from keras_vda.runs.directory import RunDirectory
from keras_vda.runs.experiment import Experiment
from keras_vda.studies.grid import Grid
from keras_vda.studies.moons import two_moons
from keras_vda.training.checkpoints import DivergedError
from keras_vda.training.progress import Progress
from keras_vda_launcher.settings import Settings

COMPARED = ("source-only", "dann", "cdan", "minent", "mcc")
SAMPLE = 800  # images of each domain, for probes and maps
FACTORS = (0.25, 0.5, 1, 2, 4)  # of the default temperature and weight
SHOWN_CLASSES = 10
FIXBI = {"baseline": "dann"}  # as in the FixBi paper's analyses


class Figures:
    """Each public method draws one figure, training what it needs."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.seed = grid, grid.settings.seed

    def error_matrices(self) -> Figure:
        first = self._experiment("source-only")
        task, (source, source_labels) = first.task, self._source(first)
        on_source = first.predictor.probabilities(self.grid.trained(first), source).argmax(axis=1)
        cases = {"source-only, on the source": (source_labels, on_source)}
        for name in ("source-only", "minent", "mcc"):
            predicted = self.grid.trace(self._experiment(name)).predicted[-1]
            cases[f"{name}, on the target"] = task.labels(task.targets), predicted
        classes = len(task.class_names)
        matrices = {k: diagnostics.error_matrix(*case, classes) for k, case in cases.items()}
        return plots.error_matrices(matrices)

    def two_moons(self) -> Figure:
        return two_moons(steps=self.grid.settings.steps, seed=self.seed)

    def reweighting(self) -> Figure:
        """How MCC weighs three target images as source-only sees them: unsure, torn and sure."""
        experiment = self._experiment("source-only")
        target, _ = self._target(experiment)
        found = experiment.predictor.probabilities(self.grid.trained(experiment), target)
        temperature = method_arguments("mcc").number("temperature")
        tempered = softmax(np.log(found.clip(1e-30)) / temperature, 1)
        weights = 1 + np.exp(-entr(tempered).sum(axis=1))
        confusion = 1 - (tempered**2).sum(axis=1)
        runner_up = np.sort(tempered, axis=1)[:, -2]
        rows = {
            "no peak": weights.argmin(),
            "two peaks": runner_up.argmax(),
            "one": weights.argmax(),
        }
        figure, panels = plots.panels(len(rows), (3.4, 2.6), sharey=True)
        for axes, (name, row) in zip(panels, rows.items(), strict=True):
            weight = weights[row] / weights.mean()
            axes.bar(range(tempered.shape[1]), tempered[row], color=plots.AFTER)
            figures = f"confusion {confusion[row]:.2f}, weighted {weight * confusion[row]:.2f}"
            axes.set(title=f"{name}: weight {weight:.2f}\n{figures}", xlabel="class")
        panels[0].set(ylabel="tempered probability")
        return figure

    def distances(self) -> Figure:
        distance, error = {}, {}
        for name in COMPARED:
            source, source_labels, target, labels = self._embedded(self._experiment(name))
            distance[name] = diagnostics.proxy_a_distance(source, target)
            error[name] = diagnostics.ideal_joint_error(source, source_labels, target, labels)
        return plots.bars({"proxy A-distance": distance, "ideal joint error (%)": error})

    def sensitivity(self) -> Figure:
        figure, panels = plots.panels(2, (4.0, 3.6))
        grids = {name: self._around_defaults(name) for name in ("minent", "mcc")}
        low, high = (bound(list(grids.values())) for bound in (np.nanmin, np.nanmax))
        for axes, (name, accuracies) in zip(panels, grids.items(), strict=True):
            defaults = method_arguments(name)
            axes.imshow(
                accuracies, cmap="Blues", vmin=low, vmax=high + (high - low), origin="lower"
            )
            for (row, column), value in np.ndenumerate(accuracies):
                axes.text(column, row, f"{value:.1f}", ha="center", va="center", fontsize=8)
            for axis, key in ((axes.xaxis, "temperature"), (axes.yaxis, "weight")):
                axis.set_ticks(
                    range(len(FACTORS)), [f"{f * defaults.number(key):g}" for f in FACTORS]
                )
                axis.set_label_text(key)
            axes.set(title=f"{name}: target accuracy (%)")
        return figure

    def convergence(self) -> Figure:
        curves = {}
        for name in (*COMPARED, "dann+mcc", "cdan+mcc"):
            experiment = self._experiment(name)
            trace = self.grid.trace(experiment)
            curves[name] = trace.steps, trace.accuracies(experiment.task).tolist()
        return plots.curves(curves, "target accuracy (%)")

    def class_accuracy(self) -> Figure:
        """The classes on which FixBi's two networks differ most after mixup alone."""
        alone = dict.fromkeys(("matching_weight", "penalty_weight", "consistency_weight"), 0.0)
        by_network = {}
        for side, title in (("sd", "source-dominant"), ("td", "target-dominant")):
            experiment = self._experiment("fixbi", predict_with=side, **FIXBI, **alone)
            task, predicted = experiment.task, self.grid.trace(experiment).predicted[-1]
            labels, names = task.labels(task.targets), task.class_names
            by_network[title] = (
                100 * diagnostics.error_matrix(labels, predicted, len(names)).diagonal()
            )
        shown = np.argsort(-np.ptp(list(by_network.values()), axis=0), kind="stable")[
            :SHOWN_CLASSES
        ]
        return plots.class_bars(
            [names[i] for i in shown], {k: v[shown] for k, v in by_network.items()}
        )

    def threshold(self) -> Figure:
        return plots.threshold_curve(self.grid.trace(self._experiment("fixbi", **FIXBI)).history)

    def t_sne(self) -> Figure:
        figure, panels = plots.panels(2, (4.0, 3.6))
        for axes, (name, settings) in zip(
            panels, {"dann": {}, "fixbi": FIXBI}.items(), strict=True
        ):
            source, _, target, _ = self._embedded(self._experiment(name, **settings))
            plots.draw_domains(axes, source, target)
            axes.set(title=name)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
        return figure

    def _experiment(self, method: str, **settings: object) -> Experiment:
        return self.grid.experiment(Settings(method=method, **settings), Settings(), self.seed)

    def _around_defaults(self, method: str) -> Array:
        defaults, accuracies = method_arguments(method), np.full((len(FACTORS),) * 2, np.nan)
        for row, column in np.ndindex(accuracies.shape):
            experiment = self._experiment(
                method,
                weight=FACTORS[row] * defaults.number("weight"),
                temperature=FACTORS[column] * defaults.number("temperature"),
            )
            try:
                accuracies[row, column] = self.grid.trace(experiment).accuracies(experiment.task)[
                    -1
                ]
            except DivergedError:
                self.grid.progress.warn(f"A setting of {method} diverged, and is shown as nan.")
        return accuracies

    def _source(self, experiment: Experiment) -> tuple[Images, Array]:
        data = experiment.predictor.data
        rows = evenly_spaced(len(data.source), SAMPLE)
        return data.source.take(rows), data.source_labels[rows]

    def _target(self, experiment: Experiment) -> tuple[Images, Array]:
        labels = experiment.task.labels(experiment.task.targets)
        known = np.flatnonzero((labels >= 0) & (labels < len(experiment.task.class_names)))
        rows = known[evenly_spaced(len(known), SAMPLE)]
        return images_of(experiment.task.targets).take(rows), labels[rows]

    def _embedded(self, experiment: Experiment) -> tuple[Array, Array, Array, Array]:
        trained, embed = self.grid.trained(experiment), experiment.predictor.embedding
        (source, source_labels), (target, labels) = (
            self._source(experiment),
            self._target(experiment),
        )
        return embed(trained, source), source_labels, embed(trained, target), labels


FIGURES: dict[str, Callable[[Figures], Figure]] = {
    name.replace("_", "-"): draw for name, draw in vars(Figures).items() if not name.startswith("_")
}


def make_figures(settings: Settings, names: Sequence[str], progress: Progress) -> None:
    for name in names:
        check_choice("figure", name, FIGURES)
    if not (settings.task or settings.source or settings.target):
        tasks = find_benchmark(settings.dataset or "office31").tasks("closed")
        settings = settings.changed(task=tasks[0])
    grid = Grid(settings, progress)
    figures, out = Figures(grid), grid.out
    with RunDirectory(out).locked():
        for name in names or FIGURES:
            with Written(out).replacing(file := out / f"{name}.png"):
                figure = FIGURES[name](figures)
                with replacing(file) as scratch:
                    figure.savefig(scratch, dpi=110)
            progress.note(f"Wrote {out / name}.png")
