"""Named sets of rows: each paper's comparisons and ablations."""

from typing import Any

from keras_vda.methods import METHODS
from keras_vda_launcher.settings import Settings


def plain(*methods: str) -> list[tuple[str, Settings]]:
    return [(method, Settings(method=method)) for method in methods]


def _mcc(label: str, **settings: Any) -> tuple[str, Settings]:
    return f"mcc: {label}", Settings(method="mcc", **settings)


def _fixbi(label: str, **settings: Any) -> tuple[str, Settings]:
    """FixBi's paper starts its ablations from DANN."""
    return f"fixbi: {label}", Settings(method="fixbi", **{"baseline": "dann"} | settings)


_NO_EXTRAS = {"penalty_weight": 0.0, "consistency_weight": 0.0}

# Each row has its label and its settings.
SETS: dict[str, list[tuple[str, Settings]]] = {
    "methods": plain(*METHODS),
    "regularizers": plain(
        *(
            base + added
            for base in ("dann", "cdan", "afn")
            for added in ("", "+minent", "+bsp", "+mcc")
        )
    ),
    "mcc-parts": [
        _mcc("class correlation", temperature=1.0, reweight=False, normalize=False),
        _mcc("+ probability rescaling", reweight=False, normalize=False),
        _mcc("+ uncertainty reweighting", normalize=False),
        _mcc("all"),
    ],
    "fixbi-terms": [
        *plain("dann"),
        _fixbi("mixup", matching_weight=0.0, **_NO_EXTRAS),
        _fixbi("+ matching", **_NO_EXTRAS),
        _fixbi("+ self-penalisation", consistency_weight=0.0),
        _fixbi("+ consistency"),
    ],
    "fixbi-ratios": [
        _fixbi(
            f"{ratios} ratios, {'with' if matching else 'no'} matching, {network}",
            ratios=ratios,
            matching_weight=matching,
            predict_with=network,
            **_NO_EXTRAS,
        )
        for ratios in ("random", "range", "fixed")
        for matching in (0.0, 1.0)
        for network in ("sd", "td")
    ],
    "fixbi-perspectives": [
        _fixbi("ratios 0.3 and 0.3", source_ratio=0.3, target_ratio=0.3, **_NO_EXTRAS),
        _fixbi("ratios 0.7 and 0.7", source_ratio=0.7, target_ratio=0.7, **_NO_EXTRAS),
        _fixbi("ratios 0.7 and 0.3", **_NO_EXTRAS),
    ],
    "fixbi-networks": [
        _fixbi("source-dominant network", predict_with="sd"),
        _fixbi("target-dominant network", predict_with="td"),
        _fixbi("ensemble", predict_with="ensemble"),
    ],
    "fixbi-starts": [
        _fixbi(f"from {start}", baseline=start) for start in ("source-only", "dann", "mstn", "mcc")
    ],
}
