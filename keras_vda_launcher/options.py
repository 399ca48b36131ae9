"""Flags that several commands share."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, TypeAlias

import click

from keras_vda_launcher.backends import BACKENDS

Option: TypeAlias = Callable[[Any], Any]

EXISTING = click.Path(exists=True, path_type=Path)
COUNT = click.IntRange(min=1)


def together(*options: Option) -> Option:
    return lambda command: reduce(lambda done, option: option(done), reversed(options), command)


backend = click.option(
    "--backend",
    type=click.Choice(BACKENDS, case_sensitive=False),
    help="Default: KERAS_BACKEND, else the first installed one that can use the GPU, or any.",
)
root = click.option(
    "--root", metavar="DIR", help="Where the images of a list are, if not where it says."
)
strict = click.option(
    "--strict",
    is_flag=True,
    default=None,
    help="Refuse unreadable images instead of skipping them.",
)
method = click.option(
    "--method",
    metavar="NAME",
    help="auto (default; mcc in a search), mcc, fixbi, cdan+mcc, ...; see `keras-vda list`.",
)
data_dir = click.option(
    "--data-dir",
    metavar="DIR",
    help="Holds the benchmarks. Default: KERAS_VDA_DATA, else the cache.",
)
cache_dir = click.option(
    "--cache-dir", metavar="DIR", help="Default: KERAS_VDA_CACHE, else the user's cache."
)
benchmark = together(
    click.option("--partial", is_flag=True, default=None, help="The task's partial label set."),
    click.option(
        "--dataset", metavar="NAME", help="office31 (default), officehome, visda2017 or domainnet."
    ),
    data_dir,
)
folders = together(
    click.option("--source", multiple=True, metavar="DOMAIN", help="Labelled images. Repeatable."),
    click.option(
        "--target", multiple=True, metavar="DOMAIN", help="Images to adapt to. Repeatable."
    ),
    root,
    strict,
)
data = together(
    folders,
    click.option(
        "--target-val",
        multiple=True,
        metavar="DOMAIN",
        help="A few labelled target images, used only to judge whether adaptation helped.",
    ),
    click.option(
        "--task", metavar="A-W", help="A benchmark's task, instead of --source and --target."
    ),
    benchmark,
)
training = together(
    click.option(
        "--recipe",
        type=click.Choice(["fast", "finetune", "paper"], case_sensitive=False),
        help="Frozen backbone; that, then the backbone too; or the papers' settings. Default: "
        "paper for a benchmark on a GPU, otherwise fast.",
    ),
    click.option(
        "--preset", metavar="NAME", help="mcc: tllib or official. fixbi: official or paper."
    ),
    click.option("--baseline", metavar="METHOD|RUN", help="What fixbi starts from."),
    click.option(
        "--backbone", metavar="NAME", help="A name, hf:// address, folder or .keras file."
    ),
    click.option("--image-size", type=COUNT, metavar="PIXELS", help="Default: 224."),
    click.option("--steps", type=COUNT, metavar="N", help="The length of each stage."),
    click.option("--batch-size", type=COUNT, metavar="N", help="Images from each side in a step."),
    click.option(
        "--learning-rate", type=float, help="The head's rate; with FixBi, in its own stage only."
    ),
    click.option(
        "--backbone-rate", type=float, help="The backbone's rate, as a share of the head's."
    ),
    click.option(
        "--source-val",
        type=float,
        metavar="SHARE",
        help="Hold out this share of the source for label-free scores; 0 trains on all of it. "
        "Default: 0.1 in a search or if --select needs it, otherwise 0.",
    ),
    click.option(
        "--select",
        metavar="SCORE",
        help="Keep the checkpoint with the best label-free score, such as neighbor_agreement.",
    ),
    click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="[STAGE.]NAME=VALUE",
        help="Any other setting, such as temperature=3 or mcc.learning_rate=0.03. Repeatable.",
    ),
    click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Default: 0."),
    backend,
    click.option(
        "--precision",
        type=click.Choice(["float32", "bfloat16", "float16"], case_sensitive=False),
        help="Of the backbone. Default: float32, or 16 bits when a GPU that has them trains it.",
    ),
    click.option(
        "--config", type=EXISTING, help="A run's config.json, or your own JSON, TOML or YAML."
    ),
)


def _device_count(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None or text == "all":
        return text
    if not text.isdecimal() or not int(text):
        raise click.BadParameter(f"{text!r} is neither a number of 1 or more, nor all.")
    return int(text)


devices = click.option(
    "--devices",
    metavar="N|all",
    callback=_device_count,
    help="Divide each batch among this machine's GPUs, on jax or tensorflow. Default: 1.",
)


def output(kind: str) -> Option:
    return together(
        click.option(
            "--out", metavar="DIR", help=f"The {kind} directory. Default: one under runs/."
        ),
        click.option("--overwrite", is_flag=True, help=f"Replace the {kind} in --out."),
        cache_dir,
    )
