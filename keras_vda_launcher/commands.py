"""The commands' flags and help."""

from pathlib import Path
from typing import Any

import click

from keras_vda_launcher import options
from keras_vda_launcher.doctor import diagnose
from keras_vda_launcher.options import COUNT, EXISTING
from keras_vda_launcher.settings import Settings, merged, read_config, read_space, read_variant
from keras_vda_launcher.start import start

CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
SCENARIOS = (
    "closed",
    "partial",
    "multi-source",
    "multi-target",
    "multi-source-partial",
    "multi-target-partial",
)
FORMATS = ("keras", "savedmodel", "onnx", "litert")


@click.group(context_settings=CONTEXT)
@click.version_option(package_name="keras-vda")
def main() -> None:
    """Adapt an image classifier from labelled images to unlabelled ones from another setting."""


@main.command(context_settings=CONTEXT)
@options.method
@options.data
@options.training
@options.devices
@options.output("run")
@click.option(
    "--tensorboard", is_flag=True, default=None, help="Also log to the run's tensorboard/."
)
def train(config: Path | None, assignments: tuple[str, ...], **flags: Any) -> None:
    """Train a classifier for the target, and compare it with source-only training.

    A DOMAIN is a folder (with a subfolder for each class, if it has labels), a `path label` list, a
    CSV or TSV manifest, or tfds:NAME:SPLIT. Repeating a command resumes its run.

    \b
    keras-vda train --source studio/ --target field/
    keras-vda train --method fixbi --task A-W
    """
    settings = _with_data(config, flags, assignments)
    start("train", settings.pop("backend", None), settings=settings)


@main.command(context_settings=CONTEXT)
@options.method
@click.option("--trials", type=COUNT, metavar="N", help="Default: 20. May be raised later.")
@click.option(
    "--tuner",
    type=click.Choice(["bayesian", "random", "hyperband", "grid"], case_sensitive=False),
    help="Default: bayesian.",
)
@click.option("--objective", metavar="SCORE", help="What chooses; see `keras-vda list`.")
@click.option("--space", type=EXISTING, help="A file of ranges that replace the method's own.")
@click.option("--workers", type=COUNT, metavar="N", help="Trials at a time, one to a GPU.")
@options.data
@options.training
@options.output("search")
def search(
    config: Path | None, assignments: tuple[str, ...], space: Path | None, **flags: Any
) -> None:
    """Tune a method with KerasTuner, choosing by a score that needs no target label.

    The flags of `train` give the first trial, and whatever is not searched. Repeating a command
    resumes its search.

    \b
    keras-vda search --method mcc --source studio/ --target field/ --out runs/search
    keras-vda predict runs/search new_photos/
    """
    settings = _with_data(config, flags | {"space": space and read_space(space)}, assignments)
    start("search", settings.pop("backend", None), settings=settings)


@main.command(context_settings=CONTEXT)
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
@options.benchmark
@options.folders
@options.training
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="runs/table")
@options.cache_dir
def table(
    methods: tuple[str, ...], config: Path | None, assignments: tuple[str, ...], **flags: Any
) -> None:
    """Run methods × tasks × seeds, and write Markdown, CSV and LaTeX tables.

    It gives the last step, the checkpoint that the --select score chooses, and the best one by
    target labels. Whatever --out already holds is not trained again.

    \b
    keras-vda table --dataset office31 --method source-only --method mcc --seeds 3 --out runs/t
    keras-vda table --rows mcc-parts --method mcc:temperature=4 --task A-W
    """
    own = {key: flags.pop(key) for key in ("scenario", "seeds", "out", "cache_dir")}
    own |= {key: list(flags.pop(key)) for key in ("sets", "tasks")}
    settings = merged(read_config(config) if config else {}, flags, assignments)
    own["variants"] = {text: read_variant(text) for text in methods}
    own["score"] = settings.pop("select", None)
    start("table", settings.pop("backend", None), settings=settings, **own)


@main.command(context_settings=CONTEXT)
@click.argument("names", nargs=-1, metavar="[FIGURE]...")
@click.option("--task", metavar="A-W", help="Default: the benchmark's first.")
@options.benchmark
@options.folders
@options.training
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="runs/table")
@options.cache_dir
def figures(config: Path | None, assignments: tuple[str, ...], **flags: Any) -> None:
    """Draw the papers' figures, or those named, into --out. See `keras-vda list`.

    It shares its training with a `table` in the same directory.
    """
    own = {key: flags.pop(key) for key in ("names", "out", "cache_dir")}
    settings = merged(read_config(config) if config else {}, flags, assignments)
    start("figures", settings.pop("backend", None), settings=settings, **own)


@main.command()
@click.argument("action", type=click.Choice(["list", "fetch", "verify"]), default="list")
@click.argument("names", nargs=-1)
@options.data_dir
def datasets(**arguments: Any) -> None:
    """List the benchmarks, download those named, or check their files."""
    start("datasets", None, **arguments)


def _with_data(config: Path | None, flags: Settings, assignments: tuple[str, ...]) -> Settings:
    settings = merged(read_config(config) if config else {}, flags, assignments)
    if not any(settings.get(key) for key in ("task", "source", "target")):
        raise click.UsageError("Give --source and --target, or a benchmark's --task such as A-W.")
    return settings


@main.command()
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
@options.root
@options.strict
@options.backend
def predict(**arguments: Any) -> None:
    """Classify IMAGES (files, folders or manifests) with the model of RUN, as CSV."""
    start("predict", **arguments)


@main.command()
@click.argument("run", type=EXISTING)
@click.argument("labelled", nargs=-1, required=True)
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="Also write the figures as JSON."
)
@options.root
@options.strict
@options.backend
def evaluate(**arguments: Any) -> None:
    """Score the model of RUN on LABELLED images: overall, by class, and what it confuses."""
    start("evaluate", **arguments)


@main.command()
@click.argument("run", type=EXISTING)
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="Default: by the extension of --out (.keras, .onnx, .tflite), else savedmodel.",
)
@click.option("--out", type=click.Path(path_type=Path), required=True, help="The file or folder.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier export at --out.")
@options.backend
def export(**arguments: Any) -> None:
    """Write the model of RUN for serving, and check it in its own runtime."""
    start("export", **arguments)


@main.command()
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, metavar="N")
@click.option("--steps", type=COUNT, default=600, metavar="N", help="The length of each stage.")
@options.backend
def demo(**arguments: Any) -> None:
    """Adapt from printed to handwritten digits, with nothing to download."""
    start("demo", **arguments)


@main.command()
def doctor() -> None:
    """Print the versions, what each backend computes on, where the cache is, and what to mend."""
    for title, finding in diagnose():
        click.echo(f"{title:<16} {finding}")


@main.command(name="list")
def list_names() -> None:
    """List the methods with their settings, the scores, the backbones and the benchmarks."""
    start("listing", None)
