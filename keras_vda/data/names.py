"""When two spellings name one class, and when a label names none."""

import re
import unicodedata
from collections.abc import Iterable

WHOLE_NUMBER = re.compile(r"([+-]?[0-9]+)(?:\.0*(?:[eE]\+00)?|,00?)?")
# What pandas, R, databases, spreadsheets and people write in place of a label.
MISSING_MARK = re.compile(
    r"NA|na|NaN|nan|(?i:n/a|n\.a\.|<na>|null|\\N|unlabell?ed|tbd)|\?+|-+|-1(\.0*)?"
    r"|#(N/A|NV|REF!|VALUE!|NAME\?|NUM!|NULL!|DIV/0!)"
)


def class_key(name: str) -> str:
    """Equal for `Alarm Clock` and `alarm_clock`, and for `1`, `01` and `1.0`."""
    number = whole_number(name)
    return " ".join(folded(name).replace("_", " ").split()) if number is None else str(number)


def whole_number(name: str) -> int | None:
    match = WHOLE_NUMBER.fullmatch(name.strip())
    return int(match[1]) if match else None


def missing_marks(labels: Iterable[str | None]) -> list[str]:
    """Those of a table's labels that look like no label."""
    distinct = {label for label in labels if label}
    numbers = {whole_number(label) for label in distinct}
    is_signed = numbers == {-1, 1} or -2 in numbers
    marks = filter(MISSING_MARK.fullmatch, distinct)
    return sorted(mark for mark in marks if not (is_signed and whole_number(mark) == -1))


def folded(name: str) -> str:
    """Equal for names that macOS and Windows take for the same."""
    return composed(name).casefold()


def composed(name: str) -> str:
    """macOS stores accents decomposed; other systems do not."""
    return unicodedata.normalize("NFC", name)
