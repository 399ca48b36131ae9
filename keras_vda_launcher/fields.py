"""What a setting can say about itself, and what every group of settings can do."""

import os
from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, WrapValidator
from pydantic.fields import FieldInfo

from keras_vda_launcher.errors import InputError, check_choice

# Format version 1 stores these even at their defaults. Any other setting is stored only if it was
# changed, so a new one renames no checkpoint and no run.
ALWAYS_STORED = frozenset(
    """dataset task partial data_dir source target target_val class_names root strict method recipe
    preset baseline seed source_val backbone image_size view head_style bottleneck steps batch_size
    learning_rate schedule nesterov weight_decay backbone_rate clip_norm augmentation select
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class About:
    """A setting's annotation.

    Attributes:
        help: What `--help` says.
        flag: What stands for its value in `--help`. Without it, only `--set` gives the setting.
        identity: Whether a run with another value is another run.
        kept: When a flag changes a stored run's method, this stays `"always"`, or within the
            `"recipe"`.
        every_stage: Whether it reaches every stage, and not only the method's own.
        is_path: Whether a config file gives it relative to itself.
    """

    help: str
    flag: str | None = None
    identity: bool = True
    kept: Literal["always", "recipe"] | None = None
    every_stage: bool = False
    is_path: bool = False


def _as_given(value: Any, validate: Any) -> Any:
    """1 must not become 1.0, since stored work is named after the text."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    checked = validate(value)
    return int(value) if isinstance(value, Integral) else checked


def _plain_name(name: Any) -> Any:
    return name.lower().replace(" ", "") if isinstance(name, str) else name


def _plain_path(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def as_list(domains: Any) -> list[Any]:
    """A tuple is one domain, `(x, y)`."""
    return [] if domains is None else domains if isinstance(domains, list) else [domains]


LOWER_CASE = BeforeValidator(_plain_name)
Name = Annotated[str, LOWER_CASE]
Location = Annotated[str, BeforeValidator(_plain_path)]
Domains = Annotated[list[Any], BeforeValidator(as_list)]
Count = Annotated[int, Field(ge=1), WrapValidator(_as_given)]
Positive = Annotated[float, Field(gt=0), WrapValidator(_as_given)]
NonNegative = Annotated[float, Field(ge=0), WrapValidator(_as_given)]


class Group(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True):
    """Settings that know which of them were given. None means "not given" unless it is a value."""

    def __init__(self, **values: Any) -> None:
        fields = type(self).model_fields
        unset = {key for key in fields if fields[key].default is not None}
        try:
            super().__init__(**{k: v for k, v in values.items() if v is not None or k not in unset})
        except ValidationError as error:
            raise InputError(_explained(error.errors()[0], fields)) from None

    @classmethod
    def about(cls) -> dict[str, About]:
        """The group's settings, in their order."""
        notes = ((name, x) for name, field in cls.model_fields.items() for x in field.metadata)
        return {name: note for name, note in notes if isinstance(note, About)}

    @property
    def options(self) -> dict[str, Any]:
        """The method's own arguments, which only the method can check."""
        return self.model_extra or {}

    def given(self, group: "type[Group] | None" = None) -> dict[str, Any]:
        """What was given, as keywords; or only what belongs to `group`."""
        names = group.about().keys() if group else self.model_fields_set
        return {key: value for key, value in self if key in names & self.model_fields_set}

    def stored(self, group: "type[Group]") -> dict[str, Any]:
        """The settings of `group` as `config.json` holds them."""
        values = {name: getattr(self, name) for name in group.about()}
        default = {name: field.default for name, field in group.model_fields.items()}
        return {k: v for k, v in values.items() if k in ALWAYS_STORED or v != default[k]}

    def changed(self, **changes: Any) -> Self:
        return type(self)(**self.given() | changes)

    def without(self, *names: str) -> Self:
        return type(self)(**{key: v for key, v in self.given().items() if key not in names})


def value_type(field: FieldInfo) -> Any:
    """The field's type without None and without annotations."""
    kind: Any = field.annotation
    if get_args(kind)[1:] == (type(None),):
        kind = get_args(kind)[0]
    return kind.__origin__ if hasattr(kind, "__metadata__") else kind


def _explained(fault: Any, fields: dict[str, FieldInfo]) -> str:
    name, value = next(iter(fault["loc"]), ""), fault["input"]
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return str(cause)
    if fault["type"] == "literal_error":
        check_choice(name, value, get_args(value_type(fields[name])))
    rule = str(cause or fault["msg"]).removeprefix("Input ").partition(",")[0]
    return f"{name} {rule.replace('valid integer', 'whole number')}; got {value!r:.80}."
