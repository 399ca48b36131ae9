"""Which images each case has."""

from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cases.damage import DAMAGE, ruined
from keras_vda.data.benchmarks.catalogue import OFFICE31
from keras_vda_launcher.locations import cache_folder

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
TILES = {"magnetic_tiles": ["bright dim", "dim bright"]}
MAJORITY, TAIL = 5 / 6, 20  # a skewed draw's commonest class; a long tail's ratio of ends
MOST_SKEWED, TAILS = 4, 2  # draws of a case
RUINED_IMAGES = 64  # or half as many if the damage is heavy
DRAWN = ("skewed", "long-tailed")
# The site that an old run was adapted to is the first of these that the case does not use.
SITES = {
    "blood_cells": ["cellavision", "bccd"],
    "digits": ["fonts", "street"],
    "pacs": ["art", "cartoon"],
    OFFICE: ["dslr", "amazon"],
}
Listing = list[tuple[Path, str]]


class Case(NamedTuple):
    """A pair of domains, and the images that each keeps.

    Attributes:
        mix: `closed`, `partial`, `long-tailed`, `skewed` (one class and a few other images),
            `open`, `few foreign`, Office-31's `universal`, or a kind of `DAMAGE`.
        unknown: The classes that an open case's source lacks, unless they are drawn.
        draw: Which of a skewed or long-tailed case's draws it is. Those differ with the seed.
    """

    collection: str
    source: str
    target: str
    mix: str = "closed"
    unknown: tuple[str, ...] = ()
    draw: int = 0

    @property
    def name(self) -> str:
        details = [self.mix, *self.unknown, *[str(self.draw + 1)] * (self.mix in DRAWN)]
        return f"{self.collection} {self.source} to {self.target}, {' '.join(details)}"

    def listings(self, data_dir: Path, per_class: int | None, seed: int) -> tuple[Listing, Listing]:
        source, target = (
            files_of(data_dir, self.collection, name, per_class)
            for name in (self.source, self.target)
        )
        # A target's class that the source lacks would make any case an open one.
        classes = sorted({label for _, label in source} & {label for _, label in target})
        if self.mix in DAMAGE:
            return source, self._ruined(sorted(target), classes)
        if self.mix in DRAWN:
            return source, self._drawn([each for each in target if each[1] in classes], seed)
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
        if self.mix == "few foreign":
            chances |= dict.fromkeys(unknown, 0.3)
        return (
            [each for each in source if each[1] not in unknown],
            [each for each in target if rng.random() < chances.get(each[1], 0)],
        )

    def _drawn(self, target: Listing, seed: int) -> Listing:
        """As many images as there are for those shares."""
        rng = np.random.default_rng([seed, self.draw])
        target = [target[i] for i in rng.permutation(len(target))]
        _, labels, counts = np.unique([y for _, y in target], False, True, True)
        if self.mix == "skewed":
            is_common = labels == np.random.default_rng(seed).permutation(len(counts))[self.draw]
            others = round(is_common.sum() * (1 - MAJORITY) / MAJORITY)
            kept = is_common | (np.cumsum(~is_common) <= others)
        else:
            shares = rng.permutation(np.geomspace(1, 1 / TAIL, len(counts)))
            wanted = (shares * (counts / shares).min()).round().clip(1)
            kept = (np.cumsum(np.eye(len(counts))[labels], axis=0) <= wanted)[
                np.arange(len(labels)), labels
            ]
        return list(compress(target, kept))

    def _ruined(self, target: Listing, classes: list[str]) -> Listing:
        order = np.random.default_rng(list(DAMAGE).index(self.mix)).permutation(len(target))
        folder = cache_folder(None) / "ruined" / self.collection / self.target / self.mix
        return [
            (ruined(target[row][0], self.mix, row, folder / f"{row}.png"), target[row][1])
            for row in order[: RUINED_IMAGES // (1 + self.mix.startswith("heavy"))].tolist()
            if target[row][1] in classes
        ]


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
            has_two_classes = collection == "solar_cells"  # of which none can be left out
            if has_two_classes and mix in ("partial", "open", "few foreign"):
                continue
            draws = {"skewed": 2 if has_two_classes else MOST_SKEWED, "long-tailed": TAILS}
            for source, target in map(str.split, own):
                for draw in range(draws.get(mix, 1)):
                    yield Case(collection, source, target, mix, draw=draw)


_OFFICE_PAIRS = {
    OFFICE: [" ".join(OFFICE31.domains[k] for k in task[::2]) for task in OFFICE31.closed_tasks]
}
_RUINED_PAIRS = {
    "plants": ["lab field"],
    "aerial": ["ucm aid"],
    "blood_cells": ["pbc cellavision"],
    "digits": ["fonts mnist"],
    "solar_cells": ["mono poly"],
    "pacs": ["photo art"],
    OFFICE: ["dslr webcam"],
}
_UNIVERSAL = list(_cases(_OFFICE_PAIRS, "universal"))
_NEAR_AERIAL = ("commercial_buildings", "medium_residential", "overpass", "river")
_NEAR_DIGITS = ("seven", "eight", "nine")
# These get whole runs.
TABLES = {
    "closed": list(_cases(MAIN_PAIRS, "closed")),
    "natural": list(_cases(TILES, "closed")),
    "skewed": list(_cases(MAIN_PAIRS, "skewed")),
    "long-tailed": list(_cases(MAIN_PAIRS, "long-tailed")),
    "partial": list(_cases(MAIN_PAIRS, "partial")),
    "open": [
        *(each for each in _UNIVERSAL if each.target != "dslr" and each[1:3] != ("dslr", "amazon")),
        Case("aerial", "ucm", "aid", "open", ("beach", "forest", "parking_lot", "storage_tanks")),
        Case("pacs", "photo", "cartoon", "open", ("giraffe", "house")),
    ],
    "near": [
        Case("digits", "fonts", "mnist", "open", _NEAR_DIGITS),
        Case("digits", "mnist", "street", "open", _NEAR_DIGITS),
        Case("digits", "street", "mnist", "open", ("three", "five", "nine")),
        Case("aerial", "ucm", "aid", "open", _NEAR_AERIAL),
        Case("aerial", "aid", "ucm", "open", _NEAR_AERIAL),
        Case("pacs", "photo", "art", "open", ("giraffe", "horse")),
    ],
    "open-poor": [
        c for c in _cases(MAIN_PAIRS, "open") if c.collection in ("plants", "blood_cells")
    ],
    "ruined": list(_cases(_RUINED_PAIRS, *DAMAGE)),
    "office-closed": list(_cases(_OFFICE_PAIRS, "closed")),
    "office-partial": list(_cases(_OFFICE_PAIRS, "partial")),
}
# What the calibration is fitted to, by the kind of target. Each kind counts alike.
FITTING = {
    "even": [*_cases(MAIN_PAIRS | _OFFICE_PAIRS, "closed"), *_cases(FURTHER_PAIRS, "closed")],
    "skewed": [*TABLES["skewed"], *_cases(FURTHER_PAIRS | TILES, "skewed")],
    "long-tailed": [
        *TABLES["long-tailed"],
        *_cases(FURTHER_PAIRS, "long-tailed"),
        *TABLES["natural"],
    ],
    "partial": [*TABLES["partial"], *_cases(FURTHER_PAIRS | _OFFICE_PAIRS, "partial")],
    "open": [
        *_cases(MAIN_PAIRS, "open", "few foreign"),
        *_cases(FURTHER_PAIRS, "open"),
        *_UNIVERSAL,
        *TABLES["near"],
    ],
    "ruined": TABLES["ruined"],
}
