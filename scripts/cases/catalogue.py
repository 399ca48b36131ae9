"""Which images each case has."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_vda.data.benchmarks import OFFICE31

OFFICE = OFFICE31.name
SMALL_DOMAIN = 250  # images; `per_class` leaves such a domain whole
MAIN_PAIRS = {
    "plants": ["lab field"],
    "aerial": ["ucm aid", "aid ucm"],
    "blood_cells": ["pbc jtsc", "pbc bccd", "pbc cellavision", "jtsc pbc"],
    "digits": ["fonts mnist", "mnist street"],
    "solar_cells": ["mono poly"],
    "pacs": ["photo art", "photo cartoon"],
}
FURTHER_PAIRS = {
    "plants": ["field lab"],
    "blood_cells": ["bccd pbc", "cellavision jtsc", "jtsc bccd"],
    "digits": ["street mnist", "mnist fonts", "fonts street"],
    "solar_cells": ["poly mono"],
    "pacs": ["cartoon art", "art photo"],
}
Listing = list[tuple[Path, str]]


class Case(NamedTuple):
    """A pair of domains, and the classes that each keeps.

    Attributes:
        mix: `closed`, `partial`, `long-tailed`, `skewed` (one class and a few other images),
            `open`, `few foreign`, or Office-31's `universal`.
        unknown: The classes that an open case's source lacks, unless they are drawn.
    """

    collection: str
    source: str
    target: str
    mix: str = "closed"
    unknown: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.collection} {self.source} to {self.target}, {self.mix}"

    def listings(self, data_dir: Path, per_class: int | None) -> tuple[Listing, Listing]:
        source, target = (
            files_of(data_dir, self.collection, name, per_class)
            for name in (self.source, self.target)
        )
        # A target's class that the source lacks would make any case an open one.
        classes = sorted({label for _, label in source} & {label for _, label in target})
        rng = np.random.default_rng(0)
        drawn = [classes[i] for i in rng.permutation(len(classes))]
        kept, unknown = classes, list(self.unknown)
        if self.collection == OFFICE and self.mix in ("partial", "universal"):
            kept = [classes[i] for i in OFFICE31.partial_classes]
            unknown = [classes[i] for i in OFFICE31.unknown_classes] * (self.mix == "universal")
        elif self.mix == "partial":
            kept = drawn[: max(2, 2 * len(classes) // 5)]
        elif self.mix in ("open", "few foreign"):
            unknown = unknown or drawn[: max(1, round(0.28 * len(classes)))]
        chances = dict.fromkeys([*kept, *unknown], 1.0)
        if self.mix == "long-tailed":
            chances = dict(zip(drawn, np.geomspace(1, 0.1, len(drawn)), strict=True))
        elif self.mix == "skewed":
            chances = dict.fromkeys(classes, 0.2 / (len(classes) - 1)) | {drawn[0]: 1.0}
        elif self.mix == "few foreign":
            chances |= dict.fromkeys(unknown, 0.3)
        return (
            [each for each in source if each[1] not in unknown],
            [each for each in target if rng.random() < chances.get(each[1], 0)],
        )


def files_of(data_dir: Path, collection: str, domain: str, per_class: int | None) -> Listing:
    folder = data_dir / "shifts" / collection / domain
    if collection == OFFICE:
        folder = data_dir / OFFICE / domain / "images"
    classes = [sorted(each.iterdir()) for each in sorted(folder.iterdir()) if each.is_dir()]
    most = per_class if sum(map(len, classes)) > SMALL_DOMAIN else None
    return [
        (files[i], files[i].parent.name)
        for files in classes
        for i in np.random.default_rng(0).permutation(len(files))[:most]
    ]


def _cases(pairs: dict[str, list[str]], *mixes: str) -> Iterator[Case]:
    for mix in mixes:
        for collection, own in pairs.items():
            # Of two classes, none can be left out.
            if collection != "solar_cells" or mix in ("closed", "long-tailed", "skewed"):
                for source, target in map(str.split, own):
                    yield Case(collection, source, target, mix)


_OFFICE_PAIRS = {
    OFFICE: [" ".join(OFFICE31.domains[k] for k in task[::2]) for task in OFFICE31.closed_tasks]
}
_UNIVERSAL = list(_cases(_OFFICE_PAIRS, "universal"))
# These get whole runs.
TABLES = {
    "closed": list(_cases(MAIN_PAIRS, "closed")),
    "open": [
        *(each for each in _UNIVERSAL if each.target != "dslr" and each[1:3] != ("dslr", "amazon")),
        Case("aerial", "ucm", "aid", "open", ("beach", "forest", "parking_lot", "storage_tanks")),
        Case("pacs", "photo", "cartoon", "open", ("giraffe", "house")),
    ],
    "office-closed": list(_cases(_OFFICE_PAIRS, "closed")),
    "office-partial": list(_cases(_OFFICE_PAIRS, "partial")),
    "office-universal": _UNIVERSAL,
    "skewed": list(_cases(MAIN_PAIRS, "skewed")),
}
FITTING = [
    *_cases(MAIN_PAIRS | _OFFICE_PAIRS, "closed", "partial", "long-tailed", "open", "few foreign"),
    *_cases(FURTHER_PAIRS, "closed", "open"),
    *_UNIVERSAL,
]
