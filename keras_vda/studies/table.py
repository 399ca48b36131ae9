"""Methods × tasks × seeds."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product
from typing import NamedTuple

from keras_vda.data.benchmarks.catalogue import find_benchmark
from keras_vda.errors import InputError, check_choice, check_count
from keras_vda.files import Written, write_atomically, write_csv
from keras_vda.runs.directory import RunDirectory
from keras_vda.runs.experiment import Experiment
from keras_vda.studies import formats
from keras_vda.studies.grid import Grid, Trace
from keras_vda.studies.published import published
from keras_vda.studies.sheet import Result, Sheet
from keras_vda.studies.variants import SETS, plain
from keras_vda.training.checkpoints import DivergedError
from keras_vda.training.progress import Progress
from keras_vda_launcher.settings import Settings

DEFAULT_METHODS = ("source-only", "mcc", "fixbi")
FILES = ("table.md", "table.tex", "table.csv", "runs.csv")


class Layout(NamedTuple):
    title: str
    tasks: dict[str, Settings]  # the settings of each column
    scenario: str


def make_table(
    settings: Settings,
    variants: dict[str, Settings],
    progress: Progress,
    sets: Sequence[str] = (),
    tasks: Sequence[str] = (),
    scenario: str | None = None,
    seeds: int = 3,
) -> Sheet:
    """Train what is missing in `out`, and write the table there in every format."""
    check_count("seeds", seeds)
    for name in sets:
        check_choice("set of rows", name, SETS)
    variants = variants | dict(row for name in sets for row in SETS[name])
    variants = variants or dict(plain(*DEFAULT_METHODS))
    layout, first_seed = _layout(settings, tasks, scenario), settings.seed
    grid = Grid(settings, progress)
    out = grid.out
    for task in layout.tasks.values():
        grid.check(variants.values(), task)

    taken = [name for name in FILES if (out / name).exists()]
    if taken and not (out / "stages").is_dir():
        raise InputError(f"{out} holds no study, but has {', '.join(taken)}. Choose another --out.")

    results, seed_range = [], range(first_seed, first_seed + seeds)
    backbone_of: dict[str, str] = {}
    cells = list(product(layout.tasks, seed_range, variants))
    with RunDirectory(out).locked():
        for done, (name, seed, label) in enumerate(cells, 1):
            experiment = grid.experiment(variants[label], layout.tasks[name], seed)
            backbone_of[label] = experiment.draft.backbone
            title = f"{done}/{len(cells)} {name}, {label}, seed {seed}"
            try:
                trace = grid.trace(experiment)
            except DivergedError:
                progress.warn(f"{title}: the loss was not finite, so it has no figure.")
                continue
            own = list(_results(label, name, seed, trace, experiment))
            progress.note(f"{title}: {own[0].last:.1f} %")
            results += own
        plan, dataset = experiment.plan, experiment.request.dataset
        papers = {
            label: dataset and published(find_benchmark(dataset), layout.scenario, label)
            for label in variants
        }
        backbones = _backbones(backbone_of)
        sheet = Sheet(
            f"{layout.title}: {plan.recipe} recipe, {backbones} at {plan.image_size} px",
            grid.score_of(experiment),
            list(papers),
            list(layout.tasks),
            list(seed_range),
            results,
            {label: paper for label, paper in papers.items() if paper},
        )
        files = [out / name for name in ("table.md", "table.tex", "table.csv", "runs.csv")]
        with Written(out).replacing(*files):
            write_atomically(files[0], formats.markdown(sheet))
            write_atomically(files[1], formats.latex(sheet))
            write_csv(files[2], formats.csv_rows(sheet))
            write_csv(files[3], [Result._fields, *results])
    return sheet


def _backbones(of_row: dict[str, str]) -> str:
    """The first row's, and those of the rows that have another."""
    usual = next(iter(of_row.values()))
    return usual + "".join(f" ({row}: {own})" for row, own in of_row.items() if own != usual)


def _layout(settings: Settings, tasks: Sequence[str], scenario: str | None) -> Layout:
    if settings.source or settings.target:
        if tasks or scenario:
            raise InputError("Give either --task or --scenario, or --source and --target.")
        return Layout("Your images", {"target": Settings()}, "closed")
    benchmark = find_benchmark(settings.dataset or "office31")
    scenario = scenario or "closed"
    partial = settings.partial or scenario.endswith("partial")
    open_split = scenario if scenario in ("open", "universal") else settings.open_split
    names = [benchmark.task_name(task) for task in tasks] or benchmark.tasks(scenario)
    sources, targets = benchmark.parse_task(names[0])
    kind = ["multi-source"] * (len(sources) > 1) + ["multi-target"] * (len(targets) > 1)
    scenario = "-".join(kind + ["partial"] * partial + [*filter(None, [open_split])]) or "closed"
    title = f"{benchmark.title}, {scenario}" + " (mean of the classes)" * benchmark.by_class
    title += " (H-score)" * bool(open_split)
    shared = Settings(dataset=benchmark.name, partial=partial, open_split=open_split)
    if open_split and settings.from_run:  # a stored task's `closed_set` came with that task
        shared = shared.changed(closed_set=False)
    return Layout(title, {name: shared.changed(task=name) for name in names}, scenario)


def _results(
    label: str, name: str, seed: int, trace: Trace, experiment: Experiment
) -> Iterator[Result]:
    """For the whole target, and then for each of its domains if it has several."""
    task, is_open = experiment.task, bool(experiment.request.open_split)
    best = int(trace.accuracies(task, is_open=is_open).argmax())

    def figures(rows: slice) -> list[float]:
        each, chosen = (own.accuracies(task, rows, is_open) for own in (trace, trace.chosen()))
        return [float(each[-1]), float(chosen[0]), float(each[best])]

    yield Result(label, name, "", seed, *figures(slice(None)))
    if len(task.targets) > 1:
        spans = pairwise(accumulate(map(len, task.targets), initial=0))
        for domain, span in zip(task.targets, spans, strict=True):
            if (task.labels([domain]) >= 0).any():
                yield Result(label, name, domain.name, seed, *figures(slice(*span)))
