"""When two spellings name one class, and when a name is no class."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

UNKNOWN = "(unknown)"  # the label of an image of no source class
MISSPELT = 0.8  # difflib's ratio: one letter in five
ENOUGH = 5  # labels for a new class; `scripts/chosen_labels.py` measures what they teach
WHOLE_NUMBER = re.compile(r"([+-]?[0-9]+)(?:\.0*(?:[eE]\+00)?|,00?)?")
# What labelling tools and people call the images that nobody has labelled yet.
UNTAGGED = re.compile(
    r"(?i:[\W_]*(un|no[nt]?[ _-]?)(label(l?ed|s)?|tag(ged|s)?|annotated|sorted|assigned)[\W_]*)"
)
# What pandas, R, databases, spreadsheets and people write in place of a label.
MISSING_MARK = re.compile(
    rf"NA|na|NaN|nan|(?i:n/a|n\.a\.|<na>|null|\\N|tbd)|\?+|-+|-1(\.0*)?|{UNTAGGED.pattern}"
    r"|#(N/A|NV|REF!|VALUE!|NAME\?|NUM!|NULL!|DIV/0!)"
)
SPLIT_WORD = (
    r"train(?:ing|val)?|val(?:id|idation)?|dev|eval(?:uation)?|test(?:ing)?"
    r"|holdout|pred|unlabell?ed"
)


def class_key(name: str) -> str:
    """Equal for `Alarm Clock` and `alarm_clock`, and for `1`, `01` and `1.0`."""
    number = whole_number(name)
    return " ".join(folded(name).replace("_", " ").split()) if number is None else str(number)


def with_unknown(class_names: Sequence[str]) -> list[str]:
    """All the answers that there are. A source or a run may have `UNKNOWN` already."""
    return list(dict.fromkeys([*class_names, UNKNOWN]))


def whole_number(name: str) -> int | None:
    match = WHOLE_NUMBER.fullmatch(name.strip())
    return int(match[1]) if match else None


def missing_marks(labels: Iterable[str | None]) -> list[str]:
    """Those of a table's labels that look like no label."""
    distinct = {label for label in labels if label}
    numbers = {whole_number(label) for label in distinct}
    is_signed = numbers == {-1, 1} or -2 in numbers
    distinct -= {"-", "--"} if "+" in distinct else set()
    marks = filter(MISSING_MARK.fullmatch, distinct)
    return sorted(mark for mark in marks if not (is_signed and whole_number(mark) == -1))


def mixtures(labels: Collection[str], class_names: Iterable[str]) -> list[str]:
    """The labels that list several others, as `cat dog` and `["cat", "dog"]` do."""
    keys = set(map(class_key, [*labels, *class_names]))

    def is_list(label: str, separator: str) -> bool:
        listed = re.sub(r'^\{"choices":|[][{}"\']', "", label)  # Label Studio wraps its lists
        parts = {class_key(part) for part in re.split(separator, listed.strip())}
        return len(parts) > 1 and parts <= keys

    return [y for y in labels if is_list(y, r"\s*(?:[,;|+&/]| and | or )\s*") or is_list(y, r"\s+")]


def number_in(name: str) -> float | None:
    """In any of the ways that a spreadsheet saves it.

    >>> [number_in(each) for each in ("0,5", "0.50", "50 %", "half")]
    [0.5, 0.5, 0.5, None]
    """
    if not (match := re.fullmatch(r"([+-]?[0-9]*[.,]?[0-9]+)\s*(%?)", name.strip())):
        return None
    return float(match[1].replace(",", ".") + "e-2" * bool(match[2]))


def split_in(name: str) -> str | None:
    """The kind of split that a name such as `seg_train` or `TestSet` speaks of."""
    match = re.search(rf"(?<![a-z])({SPLIT_WORD})(set|data|images)?(?![a-z])", name.lower())
    return match[1][:3] if match else None


def is_split(name: str) -> bool:
    """Whether the name can hardly mean anything else."""
    pattern = rf"(is_)?({SPLIT_WORD})[\W_]?(set|data|dataset|images|split|\d+)?"
    return re.fullmatch(pattern, name.lower()) is not None


def folded(name: str) -> str:
    """Equal for names that macOS and Windows take for the same."""
    return composed(name).casefold()


def composed(name: str) -> str:
    """macOS stores accents decomposed; other systems do not."""
    return unicodedata.normalize("NFC", name)
