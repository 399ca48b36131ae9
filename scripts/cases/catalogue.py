"""Each case is a source, a target, and how the target's classes are thinned."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cases.domains import Rows, domain
from keras_vda.data.benchmarks import BENCHMARKS


class Case(NamedTuple):
    """
    Attributes:
        kept: How many classes the target keeps.
        tail: The commonest target class has about this many times the images of the rarest.
        images: The size of the target.
        classes: How many classes the source keeps.
    """

    source: str
    target: str
    partial: bool = False
    kept: int | None = None
    tail: int = 1
    images: int | None = None
    classes: int | None = None

    @property
    def name(self) -> str:
        changed = [k for k, usual in self._field_defaults.items() if getattr(self, k) != usual]
        extras = [key if key == "partial" else f"{key}{getattr(self, key)}" for key in changed]
        return "-".join([self.source, self.target, *extras])

    def rows(self, data_dir: Path, folder: Path) -> tuple[Rows, Rows]:
        rng = np.random.default_rng(list(self.name.encode()))
        source, target = (domain(name, data_dir, folder) for name in self[:2])
        names = rng.permutation(sorted({label for _, label in source})).tolist()[: self.classes]
        source = [row for row in source if row[1] in names]
        if self.partial:
            names = [sorted(names)[i] for i in BENCHMARKS["office31"].partial_classes]
        names = names[: self.kept]
        sizes = Counter(label for _, label in target)
        shares = np.geomspace(1, 1 / self.tail, len(names))
        room = {n: max(1, round(sizes[n] * share)) for n, share in zip(names, shares, strict=True)}
        thinned = []
        for file, label in (target[i] for i in rng.permutation(len(target))):
            if room.get(label):
                room[label] -= 1
                thinned.append((file, label))
        return source, thinned[: self.images]


DRAWN = "drawn at random"
_OFFICE = ("amazon", "dslr", "webcam")
_PAIRS = [(source, target) for source in _OFFICE for target in _OFFICE if source != target]
_ASSORTED_PAIRS = [
    *(("amazon", f"webcam{shift}") for shift in ("", "+edges", "+blur", "+cast")),
    *(("amazon1", f"amazon2{shift}") for shift in ("+edges", "+blur")),
    *(("webcam", target) for target in ("amazon", "amazon2+noise")),
    ("dslr", "amazon"),
    ("mnist", "usps"),
]

# `auto` was designed on these.
DEVELOPMENT = {
    "Office-31": [Case(*pair) for pair in _PAIRS],
    "partial": [Case(*pair, partial=True) for pair in _PAIRS],
    "long-tailed": [
        Case("amazon", "webcam", tail=20),
        Case("dslr", "amazon", tail=20),
        Case("webcam", "dslr", tail=20),
        Case("mnist", "usps", tail=20),
    ],
    "few classes": [
        Case("amazon", "webcam", kept=3),
        Case("dslr", "amazon", kept=1),
        Case("webcam", "amazon", kept=20),
        Case("amazon1", "amazon2+edges", kept=10),
        Case("mnist", "usps", kept=4),
        Case("dslr", "amazon", classes=2, tail=10),
        Case("amazon1", "amazon2+blur", classes=4, tail=5),
        Case("amazon", "webcam+edges", classes=5),
    ],
    "few and imbalanced": [
        Case(*pair, classes=classes, tail=tail)
        for pair in _ASSORTED_PAIRS
        for classes, tail in ((3, 6), (5, 12), (8, 8))
    ],
    "tiny target": [
        Case("amazon", "webcam", images=20),
        Case("webcam", "amazon", images=60),
        Case("amazon", "dslr", images=150),
        Case("mnist", "usps", images=50),
    ],
    "no shift": [
        Case("amazon1", "amazon2"),
        Case("amazon1", "amazon2", tail=20),
        Case("mnist1", "mnist2"),
    ],
    "other shifts": [
        Case("amazon", "webcam+blur"),
        Case("dslr", "webcam+edges"),
        Case("amazon", "webcam+cast"),
        Case("amazon1", "amazon2+blur"),
        Case("amazon1", "amazon2+edges"),
        Case("webcam", "amazon2+noise"),
        Case("mnist", "usps"),
    ],
    "heavy shifts": [
        Case("amazon", "webcam+sketch"),
        Case("amazon1", "amazon2+sketch"),
        Case("amazon1", "amazon2+negative"),
        Case("dslr", "webcam+mosaic"),
        Case("usps", "mnist"),
        Case("printed", "handwritten"),
        Case("amazon", "webcam+sketch", kept=12),
        Case("printed", "mnist", kept=5),
        Case("dslr", "amazon2+sketch", tail=10),
        Case("usps", "handwritten", tail=10),
        Case("amazon", "webcam+mosaic", classes=3, tail=8),
        Case("webcam", "amazon2+negative", classes=6),
        Case("amazon", "webcam+mosaic", images=40),
        Case("usps1", "usps2", tail=10),
        Case("webcam1", "webcam2"),
    ],
    "other pairs": [
        Case("dslr", "webcam+sketch"),
        Case("webcam", "amazon2+edges"),
        Case("dslr", "amazon2+negative"),
        Case("handwritten", "usps"),
        Case("mnist", "printed"),
        Case("dslr", "webcam+cast", kept=8),
        Case("usps", "printed", kept=6),
        Case("dslr", "amazon2+blur", tail=10),
        Case("dslr", "webcam+blur", classes=4, tail=6),
        Case("dslr", "amazon2+noise", classes=6, tail=10),
    ],
    "cartoon, night, ripple, fence": [
        Case("amazon", "dslr+cartoon"),
        Case("webcam", "dslr+night"),
        Case("amazon", "dslr+ripple"),
        Case("amazon1", "amazon2+fence"),
        Case("amazon", "dslr+night", kept=10),
        Case("webcam", "amazon2+fence", kept=6),
        Case("webcam", "dslr+cartoon", kept=16),
        Case("webcam", "amazon2+fence", tail=15),
        Case("amazon", "dslr+cartoon", classes=7),
        Case("amazon", "dslr+ripple", classes=7, tail=8),
        Case("dslr", "amazon2+fence", classes=4, tail=6),
        Case("webcam", "dslr+ripple", images=80),
    ],
    "jigsaw, dither, emboss, distant": [
        Case("amazon", "dslr+jigsaw"),
        Case("webcam", "dslr+dither"),
        Case("amazon", "dslr+emboss"),
        Case("webcam", "dslr+distant"),
        Case("amazon", "dslr+dither", kept=10),
        Case("webcam", "dslr+jigsaw", kept=6),
        Case("amazon", "dslr+distant", kept=16),
        Case("webcam", "dslr+emboss", tail=15),
        Case("amazon", "dslr+dither", classes=7),
        Case("amazon", "dslr+distant", classes=7, tail=8),
        Case("amazon", "dslr+emboss", classes=4, tail=6),
        Case("amazon", "dslr+jigsaw", images=80),
    ],
}

# Kinds of shift that no other case has. Only the rule on HOG's framing has seen their scores.
SET_ASIDE = [
    Case("amazon", "dslr+shake"),
    Case("webcam", "dslr+paint"),
    Case("amazon", "dslr+glare"),
    Case("amazon", "dslr+clouds"),
    Case("usps", "mnist+clouds"),
    Case("printed", "mnist+scatter"),
    Case("amazon", "dslr+paint", kept=10),
    Case("webcam", "dslr+shake", kept=6),
    Case("usps", "mnist+scatter", kept=5),
    Case("webcam", "dslr+clouds", tail=15),
    Case("handwritten", "mnist+clouds", tail=10),
    Case("amazon", "dslr+paint", classes=7),
    Case("amazon", "dslr+shake", classes=7, tail=8),
    Case("amazon", "dslr+clouds", classes=4, tail=6),
    Case("webcam", "dslr+glare", classes=5, tail=4),
    Case("amazon", "dslr+shake", images=80),
]


def drawn(count: int) -> list[Case]:
    """Random cases from all but the last two kinds' domains. No image is on both their sides."""
    later = ("cartoon, night, ripple, fence", "jigsaw, dither, emboss, distant")
    kinds = [cases for kind, cases in DEVELOPMENT.items() if kind not in later]
    targets = sorted({case.target for cases in kinds for case in cases})
    digits = ("mnist", "usps", "printed", "handwritten")
    pairs = [(source, target) for source in digits for target in digits if source != target]
    pairs += [
        (source, target)
        for source in ("amazon1", "dslr", "webcam")
        for target in targets
        if target.startswith(("amazon2", "dslr", "webcam")) and not target.startswith(source)
    ]
    rng, cases = np.random.default_rng(0), []
    for source, target in rng.permutation(pairs * count)[:count].tolist():
        classes = 10 if source in digits else 31
        if rng.random() < 0.4:
            classes = int(rng.integers(2, 11))
        kept = int(rng.integers(1, classes)) if rng.random() < 0.4 else None
        tail = int(rng.choice([1, 1, 1, 4, 10, 20]))
        images = int(rng.integers(30, 150)) if rng.random() < 0.1 else None
        cases.append(Case(source, target, False, kept, tail, images, classes))
    return list(dict.fromkeys(cases))
