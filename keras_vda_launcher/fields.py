"""What a setting can say about itself, and what every group of settings can do."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Any, Self, TypeAlias, TypeVar, cast, get_args

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, WrapValidator
from pydantic.fields import FieldInfo

from keras_vda_launcher.errors import InputError, check_choice

Value: TypeAlias = bool | int | float | str | Sequence[float] | None
V = TypeVar("V")


@dataclass(frozen=True)
class About:
    """A setting's annotation.

    Attributes:
        help: What `--help` says.
        flag: What stands for its value in `--help`. Without it, only `--set` gives the setting.
        identity: Whether a run with another value is another run.
        is_path: Whether a config file gives it relative to itself.
    """

    help: str
    flag: str | None = None
    identity: bool = True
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
Number = Annotated[float, WrapValidator(_as_given)]
Positive = Annotated[float, Field(gt=0), WrapValidator(_as_given)]
NonNegative = Annotated[float, Field(ge=0), WrapValidator(_as_given)]


class FrozenMapping(Mapping[str, V]):
    """For settings whose names depend on the method, so that no class can list them."""

    def __init__(self, values: Mapping[str, V]) -> None:
        self._values = dict(values)

    def __getitem__(self, name: str) -> V:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __or__(self, other: Mapping[str, V]) -> Self:
        return type(self)({**self, **other})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._values})"


class Arguments(FrozenMapping[Value]):
    """A method's own arguments, which only the method can check."""

    def number(self, name: str) -> float:
        return cast(float, self[name])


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
    def of(cls, /, *layers: "Group", **values: Any) -> Self:
        """What each layer was given of this class's settings, and then `values`. The last wins."""
        takes_options = cls.model_config.get("extra") == "allow"
        taken = {
            name: value
            for layer in layers
            for name, value in layer._given().items()
            if name in cls.model_fields or (takes_options and name in layer.options)
        }
        return cls(**taken | values)

    @classmethod
    def about(cls) -> dict[str, About]:
        """The group's settings, in their order."""
        notes = ((name, x) for name, field in cls.model_fields.items() for x in field.metadata)
        return {name: note for name, note in notes if isinstance(note, About)}

    @classmethod
    def names(cls, where: Callable[[About], bool]) -> list[str]:
        return [name for name, about in cls.about().items() if where(about)]

    @property
    def given(self) -> set[str]:
        """The names of the settings that were given."""
        return self.model_fields_set

    @property
    def options(self) -> Arguments:
        return Arguments(self.model_extra or {})

    def __or__(self, other: "Group") -> Self:
        return self.of(self, other)

    def changed(self, **changes: Any) -> Self:
        return self.of(self, **changes)

    def only(self, *names: str) -> Self:
        return type(self)(**{key: v for key, v in self._given().items() if key in names})

    def without(self, *names: str) -> Self:
        return self.only(*self.given - set(names))

    def as_json(self) -> dict[str, Any]:
        """What was given, for a file or a message to another process."""
        return self.model_dump(exclude_unset=True)

    def stored(self, group: "type[Group]") -> dict[str, Any]:
        """The settings of `group` as `config.json` holds them."""
        return {name: getattr(self, name) for name in group.about()}

    def _given(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.given}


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
