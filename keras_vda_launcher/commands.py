"""The commands' flags and help."""

from pathlib import Path
from typing import Any

import click

from keras_vda_launcher.configs import given_flags, read_settings, read_space, read_variant
from keras_vda_launcher.doctor import diagnose
from keras_vda_launcher.options import COUNT, EXISTING, flag, flags, only_flags
from keras_vda_launcher.settings import (
    SCENARIOS,
    AdaptSettings,
    DistillSettings,
    LabelSettings,
    SearchSettings,
    Settings,
    TrainSettings,
)
from keras_vda_launcher.start import Command, start

OVERWRITE = click.option("--overwrite", is_flag=True, help="Replace the file at --out.")
THRESHOLD = click.option(
    "--threshold",
    multiple=True,
    metavar="CLASS=P",
    help="Answer that class just where its probability is higher, as in defect=0.12. Repeatable.",
)


def _percent(text: str) -> float:
    if not 1 < (value := float(text.removesuffix("%"))) <= 100:  # 0.9 would pass every batch
        raise click.BadParameter(
            f"Give it in percent, above 1 and up to 100, as in 90; got {text}."
        )
    return value


FAIL_BELOW = click.option(
    "--fail-below",
    type=_percent,
    metavar="PERCENT",
    help="End with exit status 1 unless the accuracy is at least this.",
)
CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
FORMATS = ("keras", "savedmodel", "onnx", "litert")


@click.group(context_settings=CONTEXT)
@click.version_option(package_name="keras-vda")
def main() -> None:
    """Adapt an image classifier from labelled images to unlabelled ones from another setting."""


@main.command(cls=Command, context_settings=CONTEXT)
@flags(TrainSettings)
def train(**given: Any) -> None:
    """Train a classifier for the target, and compare it with source-only training.

    A DOMAIN is a folder (with a subfolder for each class, if it has labels), a `path label` list, a
    CSV or TSV manifest, or tfds:NAME:SPLIT. Repeating a command resumes its run.

    \b
    keras-vda train --source studio/ --target field/
    keras-vda train --method fixbi --task A-W
    """
    start("train", settings=_with_data(read_settings(TrainSettings, **given)))


@main.command(cls=Command, context_settings=CONTEXT)
@flags(SearchSettings)
@click.option("--space", type=EXISTING, help="A file of ranges that replace the method's own.")
def search(space: Path | None, **given: Any) -> None:
    """Tune a method with KerasTuner, choosing by a score that needs no target label.

    The flags of `train` give the first trial, and whatever is not searched. Repeating a command
    resumes its search.

    \b
    keras-vda search --method mcc --source studio/ --target field/ --out runs/search
    keras-vda predict runs/search new_photos/
    """
    settings = read_settings(SearchSettings, space=space and read_space(space), **given)
    start("search", settings=_with_data(settings))


@main.command(cls=Command, context_settings=CONTEXT)
@click.option(
    "--method",
    "methods",
    multiple=True,
    metavar="NAME[:SETTING=VALUE,...]",
    help="A row. Repeatable. Default: source-only, mcc and fixbi.",
)
@click.option(
    "--rows", "sets", multiple=True, metavar="SET", help="Rows from a paper; see `keras-vda list`."
)
@click.option("--task", "tasks", multiple=True, metavar="A-W", help="A column. Repeatable.")
@click.option(
    "--scenario", type=click.Choice(SCENARIOS), help="Its tasks are the columns. Default: closed."
)
@click.option("--seeds", type=COUNT, default=3, metavar="N", help="From --seed on. Default: 3.")
@flags(Settings, without=("method", "task", "target_val", "target_labels", "overwrite"))
def table(
    methods: tuple[str, ...],
    sets: tuple[str, ...],
    tasks: tuple[str, ...],
    scenario: str | None,
    seeds: int,
    **given: Any,
) -> None:
    """Run methods × tasks × seeds, and write Markdown, CSV and LaTeX tables.

    It gives the last step, the checkpoint that the --select score chooses, and the best one by
    target labels. Whatever --out (default: runs/table) already holds is not trained again.

    \b
    keras-vda table --dataset office31 --method source-only --method mcc --seeds 3 --out runs/t
    keras-vda table --rows mcc-parts --method mcc:temperature=4 --task A-W
    """
    settings, variants = read_settings(Settings, **given), {m: read_variant(m) for m in methods}
    layout = {"sets": sets, "tasks": tasks, "scenario": scenario, "seeds": seeds}
    start("table", settings=settings, variants=variants, **layout)


@main.command(cls=Command, context_settings=CONTEXT)
@click.argument("names", nargs=-1, metavar="[FIGURE]...")
@flags(Settings, without=("method", "target_val", "target_labels", "overwrite"))
def figures(names: tuple[str, ...], **given: Any) -> None:
    """Draw the papers' figures, or those named, into --out. See `keras-vda list`.

    It shares its training with a `table` in the same directory, by default runs/table. The default
    --task is the benchmark's first.
    """
    start("figures", settings=read_settings(Settings, **given), names=names)


@main.command(cls=Command)
@click.argument("action", type=click.Choice(["list", "fetch", "verify"]), default="list")
@click.argument("names", nargs=-1)
@flag("data_dir")
def datasets(**arguments: Any) -> None:
    """List the benchmarks, download those named, or check their files."""
    start("datasets", **arguments)


def _with_data(settings: Settings) -> Settings:
    if not (settings.task or settings.source or settings.target):
        raise click.UsageError("Give --source and --target, or a benchmark's --task such as A-W.")
    return settings


@main.command(cls=Command)
@click.argument("run", type=EXISTING)
@click.argument("images", nargs=-1, required=True)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Default: the screen.")
@click.option("--top-k", type=COUNT, default=1, metavar="K", help="Give the K likeliest classes.")
@click.option(
    "--min-confidence",
    type=click.FloatRange(0, 1),
    default=0.0,
    help="Leave the label empty below this confidence.",
)
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@THRESHOLD
@click.option(
    "--summary",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the check of the batch as JSON.",
)
@FAIL_BELOW
@flag("root")
@flag("strict")
@flag("path_column")
@OVERWRITE
@flag("backend")
def predict(**arguments: Any) -> None:
    """Classify IMAGES (files, folders or manifests) with the model of RUN, as CSV.

    It also estimates the accuracy on them, and says whether anything needs to be done.
    """
    start("predict", **arguments)


@main.command(cls=Command)
@click.argument("run", type=EXISTING)
@click.argument("labelled", nargs=-1, required=True)
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="Also write the figures as JSON."
)
@click.option(
    "--recall",
    multiple=True,
    metavar="CLASS=SHARE",
    help="Find the threshold that catches so much of a class, as in defect=95%. Repeatable.",
)
@FAIL_BELOW
@flag("root")
@flag("strict")
@flag("path_column")
@flag("label_column")
@OVERWRITE
@flag("backend")
def evaluate(**arguments: Any) -> None:
    """Score the model of RUN on LABELLED images: overall, by class, and what it confuses."""
    start("evaluate", **arguments)


@main.command(cls=Command, context_settings=CONTEXT)
@click.argument("run", type=EXISTING)
@only_flags(LabelSettings, LabelSettings.TAKES)
def label(run: Path, **given: Any) -> None:
    """Choose images of RUN's target for you to label, and write labels.csv and label.html.

    \b
    keras-vda label runs/field --count 30 --out labels/
    keras-vda train --source studio/ --target field/ --target-labels labels/labels.csv
    """
    start("label", run=run, settings=LabelSettings(**given_flags(given)))


@main.command(cls=Command, context_settings=CONTEXT)
@click.argument("run", type=EXISTING)
@only_flags(AdaptSettings, AdaptSettings.TAKES)
def adapt(run: Path, **given: Any) -> None:
    """Adapt the model of RUN to new images, without its source. RUN is not changed.

    \b
    keras-vda adapt runs/field --target new_site/ --out runs/new_site
    """
    if not given["target"]:
        raise click.UsageError("Give the new images as --target.")
    start("adapt", run=run, settings=AdaptSettings(**given_flags(given)))


@main.command(cls=Command, context_settings=CONTEXT)
@click.argument("run", type=EXISTING)
@only_flags(DistillSettings, DistillSettings.TAKES)
def distill(run: Path, **given: Any) -> None:
    """Train a small model that answers as the model of RUN does. RUN is not changed.

    \b
    keras-vda distill runs/field --out runs/small
    keras-vda export runs/small --int8 --out small.onnx
    """
    start("distill", run=run, settings=DistillSettings(**given_flags(given)))


@main.command(cls=Command)
@click.argument("run", type=EXISTING)
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="Default: by the extension of --out (.keras, .onnx, .tflite), else savedmodel.",
)
@click.option("--out", type=click.Path(path_type=Path), required=True, help="The file or folder.")
@OVERWRITE
@click.option("--int8", is_flag=True, help="Quantise an ONNX or LiteRT model, and check it.")
@click.option(
    "--target",
    multiple=True,
    metavar="DOMAIN",
    help="Images to calibrate and check --int8 on. Default: the run's target.",
)
@THRESHOLD
@flag("backend")
def export(**arguments: Any) -> None:
    """Write the model of RUN for serving, and check it in its own runtime."""
    start("export", **arguments)


@main.command(cls=Command)
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, metavar="N")
@click.option("--steps", type=COUNT, default=600, metavar="N", help="The length of each stage.")
@flag("backend")
def demo(**arguments: Any) -> None:
    """Adapt from printed to handwritten digits, with nothing to download."""
    start("demo", **arguments)


@main.command(cls=Command)
def doctor() -> None:
    """Print the versions, what each backend computes on, where the cache is, and what to mend."""
    for title, finding in diagnose():
        click.echo(f"{title:<16} {finding}")


@main.command(cls=Command, name="list")
def list_names() -> None:
    """List the methods with their settings, the scores, the backbones and the benchmarks."""
    start("listing")
