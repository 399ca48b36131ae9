"""Methods by name, with any regularizers: `"mcc"`, `"cdan+e"`, `"dann+mcc+bsp"`.

A regularizer's settings go by its name and its argument's, as in `mcc_temperature`.
"""

from collections.abc import Mapping
from typing import Any

import keras

from keras_vda.common import T
from keras_vda.errors import InputError, check_choice
from keras_vda.methods.afn import AFN
from keras_vda.methods.base import Method, default_arguments
from keras_vda.methods.cdan import CDAN, CDANE
from keras_vda.methods.dan import DAN
from keras_vda.methods.dann import DANN
from keras_vda.methods.fixbi import FixBi
from keras_vda.methods.jan import JAN
from keras_vda.methods.mcc import MCC
from keras_vda.methods.mcd import MCD
from keras_vda.methods.mdd import MDD
from keras_vda.methods.minent import MinEnt
from keras_vda.methods.mstn import MSTN
from keras_vda.methods.pada import PADA
from keras_vda.methods.regularizers import REGULARIZERS, Regularizer, as_regularizers
from keras_vda.methods.source_only import SourceOnly
from keras_vda_launcher.fields import Arguments
from keras_vda_launcher.spaces import Space

METHODS: dict[str, type[Method]] = {
    "source-only": SourceOnly,
    "mcc": MCC,
    "fixbi": FixBi,
    "minent": MinEnt,
    "dann": DANN,
    "cdan": CDAN,
    "cdan+e": CDANE,
    "mstn": MSTN,
    "pada": PADA,
    "dan": DAN,
    "jan": JAN,
    "afn": AFN,
    "mdd": MDD,
    "mcd": MCD,
}


def create_method(name: str, network: keras.Model, **settings: Any) -> Method:
    """The method that `--method` would give, such as `create_method("cdan+mcc", network)`."""
    base, added = split_name(name)
    regularizers: list[Regularizer] = [
        REGULARIZERS[each](
            **{
                key: settings.pop(f"{each}_{key}", default)
                for key, default in default_arguments(REGULARIZERS[each], Regularizer).items()
            }
        )
        for each in added
    ]
    if regularizers:
        settings["regularizers"] = as_regularizers(settings.get("regularizers", ())) + regularizers
    return METHODS[base](network, **settings)


def split_name(name: str) -> tuple[str, list[str]]:
    """`"cdan+e+mcc"` as `("cdan+e", ["mcc"])`."""
    parts = [part.strip() for part in str(name).split("+")]
    length = 2 if "+".join(parts[:2]) in METHODS else 1
    base, added = "+".join(parts[:length]), parts[length:]
    if base in REGULARIZERS and base not in METHODS:
        raise InputError(f"{base} attaches to a method, as in dann+{base}.")
    if base == "auto":
        raise InputError("auto is a whole run, for `train` and `table`; it takes no regularizer.")
    check_choice("method", base, [*METHODS, "auto"])
    for each in added:
        check_choice("regularizer", each, REGULARIZERS)
    if len({base, *added}) <= len(added):
        raise InputError(f"The method {name} has a term twice.")
    return base, added


def is_method(name: str) -> bool:
    """Whether `name` begins like a method's, rather than like a path."""
    return str(name).partition("+")[0] in METHODS


def method_arguments(name: str) -> Arguments:
    """The settings that `create_method` takes for this name, with their defaults."""
    base, added = split_name(name)
    arguments = default_arguments(METHODS[base], Method)
    for each in added:
        arguments |= _prefixed(each, default_arguments(REGULARIZERS[each], Regularizer))
    return Arguments(arguments)


def search_space(name: str) -> Space:
    base, added = split_name(name)
    space = dict(METHODS[base].search_space)
    for each in added:
        space |= _prefixed(each, REGULARIZERS[each].search_space)
    return Space.read(space)


def _prefixed(prefix: str, settings: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}_{key}": value for key, value in settings.items()}
