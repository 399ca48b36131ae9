"""Makes a command's flags from the settings that it takes."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args, get_origin

import click

from keras_vda_launcher.fields import Group, value_type
from keras_vda_launcher.settings import Settings

Option: TypeAlias = Callable[[Any], Any]

EXISTING = click.Path(exists=True, path_type=Path)
COUNT = click.IntRange(min=1)


def flags(group: type[Group], without: Iterable[str] = ()) -> Option:
    """A flag for each of the group's settings that has one, and `--set` and `--config`."""
    names = [k for k, about in group.about().items() if about.flag is not None and k not in without]
    return _together(
        *(flag(name, group) for name in names),
        click.option(
            "--set",
            "assignments",
            multiple=True,
            metavar="[STAGE.]NAME=VALUE",
            help="Any other setting, such as temperature=3 or mcc.learning_rate=0.03. Repeatable.",
        ),
        click.option(
            "--config", type=EXISTING, help="A run's config.json, or your own JSON, TOML or YAML."
        ),
    )


def only_flags(group: type[Group], names: Iterable[str]) -> Option:
    return _together(*(flag(name, group) for name in names))


def _together(*options: Option) -> Option:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def flag(name: str, group: type[Group] = Settings) -> Option:
    """Its value is None unless it is given."""
    about, kind = group.about()[name], value_type(group.model_fields[name])
    form: dict[str, Any] = {"metavar": about.flag or None}
    if kind is bool:
        form |= {"is_flag": True, "default": None}
    elif get_origin(kind) is Literal:
        form["type"] = click.Choice(get_args(kind), case_sensitive=False)
    elif get_origin(kind) is list:
        form["multiple"] = True
    elif kind in (int, float):
        form["type"] = kind
    return click.option(f"--{name.replace('_', '-')}", help=about.help, **form)
