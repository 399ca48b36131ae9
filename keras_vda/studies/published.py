"""Accuracies as the MCC paper (Jin et al., 2020) and the FixBi paper (Na et al., 2021) print them.

Each row has the tasks in the order of `Benchmark.tasks`, and then the paper's mean. Their code
chooses the checkpoint with target labels.
"""

from typing import NamedTuple

from keras_vda.data.benchmarks.catalogue import Benchmark

MCC_PAPER, FIXBI_PAPER = "MCC paper", "FixBi paper"
BACKBONES = {
    "office31": "ResNet-50",
    "officehome": "ResNet-50",
    "visda2017": "ResNet-101",
    "domainnet": "ResNet-101",
}

_FIXBI_FROM_DANN = "94.2 99.3 100 91.3 76.5 74.3 89.3"
_FIXBI_FROM_MSTN = "96.1 99.3 100 95.0 78.7 79.4 91.4"
_FIXBI_MATCHING = "90.1 98.5 100 88.4 72.5 72.5 87.0"
_MCC = "95.5 98.6 100 94.4 72.9 74.9 89.4"

ROWS: dict[tuple[str, str, str], dict[str, str]] = {
    ("office31", "closed", MCC_PAPER): {
        "source-only": "68.4 96.7 99.3 68.9 62.5 60.7 76.1",
        "dan": "80.5 97.1 99.6 78.6 63.6 62.8 80.4",
        "dann": "82.0 96.9 99.1 79.7 68.2 67.4 82.2",
        "jan": "85.4 97.4 99.8 84.7 68.6 70.0 84.3",
        "cdan": "94.1 98.6 100 92.9 71.0 69.3 87.7",
        "afn": "88.8 98.4 99.8 87.7 69.8 69.7 85.7",
        "mdd": "94.5 98.4 100 93.5 74.6 72.2 88.9",
        "mcc": _MCC,
        "dann+minent": "91.7 98.3 100 87.9 68.8 68.1 85.8",
        "dann+bsp": "93.0 98.0 100 90.0 71.9 73.0 87.7",
        "dann+mcc": "95.6 98.6 99.3 93.8 74.0 75.0 89.4",
        "cdan+minent": "91.7 98.5 100 90.4 72.3 69.5 87.1",
        "cdan+bsp": "93.3 98.2 100 93.0 73.6 72.6 88.5",
        "cdan+mcc": "94.7 98.6 100 95.0 73.0 73.6 89.2",
        "afn+minent": "90.3 98.7 100 92.1 73.4 71.2 87.6",
        "afn+bsp": "89.7 98.0 99.8 91.0 71.4 71.4 86.9",
        "afn+mcc": "95.4 98.6 100 96.0 74.6 75.2 90.0",
        "mcc: class correlation": "92.2 96.9 100 88.6 73.2 64.5 85.9",
        "mcc: + probability rescaling": "93.1 98.5 100 91.6 70.9 69.0 87.2",
        "mcc: + uncertainty reweighting": "93.7 98.6 100 93.2 72.1 73.7 88.4",
        "mcc: all": _MCC,
    },
    ("office31", "closed", FIXBI_PAPER): {
        "mstn": "91.3 98.9 100 90.4 72.7 65.6 86.5",
        "cdan+e": "94.1 98.6 100 92.9 71.0 69.3 87.7",
        "fixbi": _FIXBI_FROM_MSTN,
        "fixbi: from mstn": _FIXBI_FROM_MSTN,
        "fixbi: from dann": _FIXBI_FROM_DANN,
        "fixbi: mixup": "86.5 98.4 100 85.5 71.4 71.5 85.5",
        "fixbi: + matching": _FIXBI_MATCHING,
        "fixbi: + self-penalisation": "92.3 98.6 100 90.4 76.3 74.1 88.6",
        "fixbi: + consistency": _FIXBI_FROM_DANN,
        "fixbi: ratios 0.3 and 0.3": "88.6 96.5 100 85.6 69.4 65.1 84.2",
        "fixbi: ratios 0.7 and 0.7": "89.2 96.5 100 85.5 69.1 67.8 84.7",
        "fixbi: ratios 0.7 and 0.3": _FIXBI_MATCHING,
    },
    ("officehome", "closed", FIXBI_PAPER): {
        "source-only": "34.9 50.0 58.0 37.4 41.9 46.2 38.5 31.2 60.4 53.9 41.2 59.9 46.1",
        "dann": "45.6 59.3 70.1 47.0 58.5 60.9 46.1 43.7 68.5 63.2 51.8 76.8 57.6",
        "cdan": "49.0 69.3 74.5 54.4 66.0 68.4 55.6 48.3 75.9 68.4 55.4 80.5 63.8",
        "mstn": "49.8 70.3 76.3 60.4 68.5 69.6 61.4 48.9 75.7 70.9 55.0 81.1 65.7",
        "fixbi": "58.1 77.3 80.4 67.7 79.5 78.1 65.8 57.9 81.7 76.4 62.9 86.7 72.7",
    },
    ("officehome", "partial", MCC_PAPER): {
        "source-only": "38.6 60.8 75.2 39.9 48.1 52.9 49.7 30.9 70.8 65.4 41.8 70.4 53.7",
        "dan": "44.4 61.8 74.5 41.8 45.2 54.1 46.9 38.1 68.4 64.4 51.5 74.3 56.3",
        "jan": "45.9 61.2 68.9 50.4 59.7 61.0 45.8 43.4 70.3 63.9 52.4 76.8 58.3",
        "pada": "51.2 67.0 78.7 52.2 53.8 59.0 52.6 43.2 78.8 73.7 56.6 77.1 62.0",
        "afn": "58.9 76.3 81.4 70.4 73.0 77.8 72.4 55.3 80.4 75.8 60.4 79.9 71.8",
        "mcc": "63.1 80.8 86.0 70.8 72.1 80.1 75.0 60.8 85.9 78.6 65.2 82.8 75.1",
    },
    ("officehome", "multi-source-partial", MCC_PAPER): {
        "dann": "58.3 43.6 60.7 71.2 58.5",
        "pada": "62.8 51.8 71.7 79.2 66.4",
        "afn": "77.1 61.2 79.3 82.5 75.0",
        "mcc": "79.6 67.5 80.6 85.1 78.2",
    },
    ("officehome", "multi-target-partial", MCC_PAPER): {
        "dann": "44.6 44.8 39.1 44.1 43.1",
        "pada": "59.9 53.7 51.1 61.4 56.5",
        "afn": "68.7 65.6 63.4 67.5 66.3",
        "mcc": "73.1 72.1 69.4 68.3 70.7",
    },
    ("visda2017", "closed", MCC_PAPER): {
        "source-only": "52.4",
        "minent": "57.0",
        "dann": "57.4",
        "dan": "61.1",
        "mcd": "71.9",
        "cdan": "73.9",
        "afn": "76.1",
        "mcc": "78.8",
        "dann+minent": "70.7",
        "dann+bsp": "72.1",
        "dann+mcc": "79.4",
        "cdan+minent": "71.4",
        "cdan+bsp": "75.9",
        "cdan+mcc": "80.4",
    },
    ("visda2017", "closed", FIXBI_PAPER): {"mstn": "65.0", "jan": "65.7", "fixbi": "87.2"},
    ("domainnet", "multi-target", MCC_PAPER): {
        "source-only": "25.6 16.8 25.8 9.2 20.6 22.3 20.1",
        "mcd": "25.1 19.1 27.0 10.4 20.2 22.5 20.7",
        "mcc": "33.6 30.0 32.4 13.5 28.0 35.3 28.8",
    },
    ("domainnet", "multi-source", MCC_PAPER): {
        "source-only": "47.6 13.0 38.1 13.3 51.9 33.7 32.9",
        "mcd": "54.3 22.1 45.7 7.6 58.4 43.5 38.5",
        "mcc": "65.5 26.0 56.6 16.5 68.0 52.7 47.6",
    },
}


class Published(NamedTuple):
    origin: str  # the paper and its backbone
    by_task: dict[str, float]
    mean: float


def published(benchmark: Benchmark, scenario: str, label: str) -> Published | None:
    for paper in (MCC_PAPER, FIXBI_PAPER):
        if row := ROWS.get((benchmark.name, scenario, paper), {}).get(label):
            figures = [float(figure) for figure in row.split()]
            by_task = dict(zip(benchmark.tasks(scenario), figures, strict=False))
            return Published(f"{paper}, {BACKBONES[benchmark.name]}", by_task, figures[-1])
    return None
