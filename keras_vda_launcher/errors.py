"""The error for mistakes that the caller can mend."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad data or settings. The command line prints the message alone and exits with status 2."""


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    options = list(choices)
    if value not in options:
        close = difflib.get_close_matches(str(value).lower(), options, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise InputError(f"Unknown {name} {value!r}.{hint} Choose from: {', '.join(options)}.")
