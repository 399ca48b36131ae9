"""The commands' flags and help."""

from pathlib import Path
from typing import Any

import click

from keras_vda_launcher.settings import merged, read_config
from keras_vda_launcher.start import BACKENDS, start

CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
EXISTING = click.Path(exists=True, path_type=Path)
COUNT = click.IntRange(min=1)
FORMATS = ("keras", "savedmodel", "onnx", "litert")

backend_option = click.option(
    "--backend",
    type=click.Choice(BACKENDS, case_sensitive=False),
    help="Default: KERAS_BACKEND, else the first of these that is installed.",
)
root_option = click.option(
    "--root", metavar="DIR", help="Where the images of a list are, if not where it says."
)
strict_option = click.option(
    "--strict",
    is_flag=True,
    default=None,
    help="Refuse unreadable images instead of skipping them.",
)


@click.group(context_settings=CONTEXT)
@click.version_option(package_name="keras-vda")
def main() -> None:
    """Adapt an image classifier from labelled images to unlabelled ones from another setting."""


@main.command(context_settings=CONTEXT)
@click.option("--method", metavar="NAME", help="mcc (default), fixbi, ...; see `keras-vda list`.")
@click.option("--source", multiple=True, metavar="DOMAIN", help="Labelled images. Repeatable.")
@click.option("--target", multiple=True, metavar="DOMAIN", help="Images to adapt to. Repeatable.")
@click.option(
    "--target-val",
    multiple=True,
    metavar="DOMAIN",
    help="A few labelled target images, used only to judge whether adaptation helped.",
)
@root_option
@strict_option
@click.option("--task", metavar="A-W", help="A benchmark's task, instead of --source and --target.")
@click.option("--partial", is_flag=True, default=None, help="The task's partial label set.")
@click.option("--dataset", metavar="NAME", help="The benchmark. Default: office31.")
@click.option(
    "--data-dir", metavar="DIR", help="Holds office31/. Default: KERAS_VDA_DATA, else the cache."
)
@click.option(
    "--recipe",
    type=click.Choice(["fast", "finetune", "paper"], case_sensitive=False),
    help="Frozen backbone; that, then the backbone too; or the papers' settings. Default: paper "
    "for a benchmark on a GPU, otherwise fast.",
)
@click.option("--preset", metavar="NAME", help="mcc: tllib or official. fixbi: official or paper.")
@click.option("--baseline", metavar="METHOD|RUN", help="What fixbi starts from.")
@click.option("--backbone", metavar="NAME", help="A name, hf:// address, folder or .keras file.")
@click.option("--image-size", type=COUNT, metavar="PIXELS", help="Default: 224.")
@click.option("--steps", type=COUNT, metavar="N", help="The length of each stage.")
@click.option("--batch-size", type=COUNT, metavar="N", help="Images from each side in a step.")
@click.option("--learning-rate", type=float, help="The head's rate in the method's own stage.")
@click.option("--backbone-rate", type=float, help="The backbone's rate, as a share of the head's.")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="[STAGE.]NAME=VALUE",
    help="Any other setting, such as temperature=3 or mcc.learning_rate=0.03. Repeatable.",
)
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Default: 0.")
@backend_option
@click.option(
    "--config", type=EXISTING, help="A run's config.json, or your own JSON, TOML or YAML."
)
@click.option("--out", metavar="DIR", help="The run directory. Default: a new one under runs/.")
@click.option("--overwrite", is_flag=True, help="Replace the run in --out.")
@click.option("--cache-dir", metavar="DIR", help="Default: KERAS_VDA_CACHE, else the user's cache.")
@click.option(
    "--tensorboard", is_flag=True, default=None, help="Also log to the run's tensorboard/."
)
def train(config: Path | None, assignments: tuple[str, ...], **flags: Any) -> None:
    """Train a classifier for the target, and compare it with source-only training.

    A DOMAIN is a folder (with a subfolder for each class, if it has labels), a `path label` list, a
    CSV or TSV manifest, or tfds:NAME:SPLIT. Repeating a command resumes its run.

    \b
    keras-vda train --method mcc --source studio/ --target field/
    keras-vda train --method fixbi --task A-W
    """
    settings = merged(read_config(config) if config else {}, flags, assignments)
    if not any(settings.get(key) for key in ("task", "source", "target")):
        raise click.UsageError("Give --source and --target, or a benchmark's --task such as A-W.")
    start("train", settings.pop("backend", None), settings=settings)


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
@root_option
@strict_option
@backend_option
def predict(**arguments: Any) -> None:
    """Classify IMAGES (files, folders or manifests) with the model of RUN, as CSV."""
    start("predict", **arguments)


@main.command()
@click.argument("run", type=EXISTING)
@click.argument("labelled", nargs=-1, required=True)
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="Also write the figures as JSON."
)
@root_option
@strict_option
@backend_option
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
@backend_option
def export(**arguments: Any) -> None:
    """Write the model of RUN for serving, and check it in its own runtime."""
    start("export", **arguments)


@main.command()
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, metavar="N")
@click.option("--steps", type=COUNT, default=600, metavar="N", help="The length of each stage.")
@backend_option
def demo(**arguments: Any) -> None:
    """Adapt from printed to handwritten digits, with nothing to download."""
    start("demo", **arguments)


@main.command(name="list")
def list_names() -> None:
    """List the methods with their settings, the backbones and the benchmarks."""
    start("listing", None)
