"""The four benchmarks as data, and their tasks by name."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from keras_vda.errors import InputError, check_choice
from keras_vda_launcher.settings import SCENARIOS

REST = "rest"  # in a task, all the domains that the other side leaves


class Archive(NamedTuple):
    name: str
    url: str
    checksum: str | None  # without one, the download is verified by counts
    domains: tuple[str, ...]


@dataclass(frozen=True)
class Benchmark:
    """What is known of a data set without its files.

    Attributes:
        name: Also its folder's.
        domains: Their folders' names, by initial.
        aliases: Other names for a domain in a task.
        sizes: The images of each domain; of its train split if there are `test_sizes`.
        test_sizes: Given if the target is scored on a split of its own.
        partial_classes: The classes that a partial task's target keeps.
        unknown_classes: Those that an open split's target has besides, and its source lacks.
        by_class: Accuracy is the mean of the classes' accuracies.
        closed_tasks: The papers' tasks in their order, if not every pair of domains.
    """

    name: str
    title: str
    domains: dict[str, str]
    sizes: dict[str, int]
    classes: int
    home_page: str
    terms: str
    layout: str
    archives: tuple[Archive, ...]
    aliases: dict[str, str] = field(default_factory=dict)
    test_sizes: dict[str, int] = field(default_factory=dict)
    list_url: str | None = None
    partial_classes: tuple[int, ...] = ()
    unknown_classes: tuple[int, ...] = ()
    by_class: bool = False
    closed_tasks: tuple[str, ...] = ()

    def parse_task(self, task: str) -> tuple[list[str], list[str]]:
        """`"A,D-W"` or `"rest-W"` as `(["amazon", "dslr"], ["webcam"])`."""
        known = {name: name for name in self.domains.values()} | self.domains | self.aliases
        names = {plain_name(key): name for key, name in known.items()}
        sides = [[plain_name(key) for key in side.split(",")] for side in task.split("-")]
        if len(sides) == 2 and [REST] in sides:
            taken = [names.get(key) for side in sides for key in side]
            rest = [plain_name(name) for name in self.domains.values() if name not in taken]
            sides[sides.index([REST])] = rest or [""]
        keys = [key for side in sides for key in side]
        if len(sides) != 2 or not set(keys) <= set(names):
            listed = ", ".join(f"{initial} ({name})" for initial, name in self.domains.items())
            first, second, *_ = self.domains
            raise InputError(
                f"Cannot read the task {task!r}. Write source-target, as in {first}-{second} or "
                f"{REST}-{second}, with commas between several; {self.title} has {listed}."
            )
        if len({names[key] for key in keys}) < len(keys):
            raise InputError(f"The task {task!r} names a domain twice.")
        return [names[key] for key in sides[0]], [names[key] for key in sides[1]]

    def task_name(self, task: str) -> str:
        """One spelling for each task."""
        sides = self.parse_task(task)
        return "-".join(",".join(k for k, n in self.domains.items() if n in side) for side in sides)

    def tasks(self, scenario: str) -> list[str]:
        check_choice("scenario", scenario, SCENARIOS)
        if not scenario.startswith("multi"):
            pairs = itertools.permutations(self.domains, 2)
            return list(self.closed_tasks or map("-".join, pairs))
        if len(self.domains) < 3:
            raise InputError(f"{self.title} has too few domains for the {scenario} scenario.")
        pattern = f"{REST}-{{}}" if "source" in scenario else f"{{}}-{REST}"
        return [self.task_name(pattern.format(initial)) for initial in self.domains]


def plain_name(name: str) -> str:
    """Equal for `Real World`, `real_world` and `RealWorld`."""
    return "".join(character for character in name.lower() if character.isalnum())


def _on_drive(file_id: str, resource_key: str) -> str:
    query = f"id={file_id}&resourcekey={resource_key}&export=download&confirm=t"
    return f"https://drive.usercontent.google.com/download?{query}"


OFFICE31 = Benchmark(
    name="office31",
    title="Office-31",
    domains={"A": "amazon", "D": "dslr", "W": "webcam"},
    sizes={"amazon": 2817, "dslr": 498, "webcam": 795},
    classes=31,
    partial_classes=(0, 1, 5, 10, 11, 12, 15, 16, 17, 22),
    unknown_classes=(19, 20, 21, *range(23, 31)),
    closed_tasks=("A-W", "D-W", "W-D", "A-D", "D-A", "W-A"),
    home_page="https://faculty.cc.gatech.edu/~judy/domainadapt/",
    terms="see its home page; cite Saenko et al., ECCV 2010",
    layout="{amazon,dslr,webcam}/images/<class>/*.jpg",
    archives=(
        Archive(
            "domain_adaptation_images.tar.gz",
            _on_drive("0B4IapRTv9pJ1WGZVd1VDMmhwdlE", "0-gNMHVtZfRAyO_t2_WrOunA"),
            "md5:1b536d114869a5a8aa4580b89e9758fb",
            ("amazon", "dslr", "webcam"),
        ),
    ),
)
OFFICE_HOME = Benchmark(
    name="officehome",
    title="Office-Home",
    domains={"A": "Art", "C": "Clipart", "P": "Product", "R": "Real World"},
    aliases={"Ar": "Art", "Cl": "Clipart", "Pr": "Product", "Rw": "Real World"},
    sizes={"Art": 2427, "Clipart": 4365, "Product": 4439, "Real World": 4357},
    classes=65,
    partial_classes=tuple(range(25)),
    home_page="https://www.hemanthdv.org/officeHomeDataset.html",
    terms="non-commercial research and education; cite Venkateswara et al., CVPR 2017",
    layout="{Art,Clipart,Product,Real World}/<class>/*.jpg",
    archives=(
        Archive(
            "OfficeHomeDataset_10072016.zip",
            _on_drive("0B81rNlvomiwed0V1YUxQdC1uOTg", "0-2SNWq0CDAuWOBRRBL7ZZsw"),
            "md5:b1c14819770c4448fd5b6d931031c91c",
            ("Art", "Clipart", "Product", "Real World"),
        ),
    ),
)
_VISDA_FILES = "http://csr.bu.edu/ftp/visda17/clf"
VISDA = Benchmark(
    name="visda2017",
    title="VisDA-2017",
    domains={"S": "train", "R": "validation"},
    aliases={"Synthetic": "train", "T": "train", "Real": "validation", "V": "validation"},
    sizes={"train": 152_397, "validation": 55_388},
    classes=12,
    by_class=True,
    closed_tasks=("S-R",),
    home_page=_VISDA_FILES,
    terms="non-commercial, no redistribution; cite Peng et al., 2017",
    layout="{train,validation}/<class>/*",
    archives=tuple(
        Archive(f"{name}.tar", f"{_VISDA_FILES}/{name}.tar", None, (name,))
        for name in ("train", "validation")
    ),
)
_DOMAINNET_FILES = "https://csr.bu.edu/ftp/visda/2019/multi-source"
_DOMAINNET_SIZES = {
    "clipart": (33_525, 14_604),
    "infograph": (36_023, 15_582),
    "painting": (50_416, 21_850),
    "quickdraw": (120_750, 51_750),
    "real": (120_906, 52_041),
    "sketch": (48_212, 20_916),
}
DOMAINNET = Benchmark(
    name="domainnet",
    title="DomainNet",
    domains={name[0].upper(): name for name in _DOMAINNET_SIZES},
    sizes={name: train for name, (train, _) in _DOMAINNET_SIZES.items()},
    test_sizes={name: test for name, (_, test) in _DOMAINNET_SIZES.items()},
    classes=345,
    home_page=_DOMAINNET_FILES,
    terms="see its authors' page; cite Peng et al., ICCV 2019",
    layout="<domain>/<class>/*, beside <domain>_train.txt and <domain>_test.txt",
    archives=tuple(
        Archive(
            f"{name}.zip",
            # The cleaned release replaces these two.
            f"{_DOMAINNET_FILES}/{'groundtruth/' * (name in ('clipart', 'painting'))}{name}.zip",
            None,
            (name,),
        )
        for name in _DOMAINNET_SIZES
    ),
    list_url=f"{_DOMAINNET_FILES}/domainnet/txt",
)
BENCHMARKS = {each.name: each for each in (OFFICE31, OFFICE_HOME, VISDA, DOMAINNET)}


def find_benchmark(name: str) -> Benchmark:
    key = plain_name(str(name))
    key = {"visda": VISDA.name, "visda17": VISDA.name}.get(key, key)
    check_choice("dataset", key, BENCHMARKS)
    return BENCHMARKS[key]
