"""Brings pixels of more than 8 bits to 8, with one scale for all the images of a domain.

A scale for each image would make a faint cell as bright as a strong one.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from keras_vda.common import Array

SAMPLED_PIXELS = 2**18
OUTLYING_PIXELS = 0.001  # the share at each end that may be hot or dead
OUTLYING_IMAGES = 0.01
NO_DATA = (-9999, -32768)  # as maps and scanners mark it; so do values near float32's limits
INTEGER_WHITES = (1, 255, 1023, 4095, 16383, 65535)  # of the bit depths that sensors have
FLOAT_WHITES = (1, 255)
WELL_FILLED = 2 / 3
FAINT = 0.1  # of the scale
FAR_OUTSIDE = 0.25  # this share of the pixels, by this share of the scale


class Scale(NamedTuple):
    """The values that become 0 and 255."""

    black: float
    white: float

    def __str__(self) -> str:
        return f"{self.black:g} to {self.white:g}"

    @property
    def span(self) -> float:
        return self.white - self.black

    def to_bytes(self, values: Array) -> Array:
        levels = values.astype("float32")
        levels -= self.black
        with np.errstate(over="ignore"):
            levels *= 255 / self.span
        np.nan_to_num(levels, copy=False)
        return np.rint(levels.clip(0, 255, out=levels), out=levels).astype("uint8")

    def hides(self, values: Array) -> bool:
        """Whether the picture all but vanishes on this scale."""
        own = value_range(values)
        return own is not None and 0 < own.span < FAINT * self.span

    def clips(self, values: Array) -> bool:
        """Whether the picture plainly has another scale."""
        sample, margin = _measured(values), FAR_OUTSIDE * self.span
        outside = (sample < self.black - margin) | (sample > self.white + margin)
        return bool(outside.sum() > FAR_OUTSIDE * sample.size)


Scales: TypeAlias = dict[str, Scale]  # by `sample_type`


def sample_type(dtype: np.dtype[np.generic]) -> str:
    return "float" if dtype.kind == "f" else dtype.name


def value_range(values: Array) -> Scale | None:
    """One image's lowest and highest values, but for a few that lie far from the rest."""
    sample = _measured(values)
    if not sample.size:
        return None
    low, high = np.quantile(sample, [OUTLYING_PIXELS, 1 - OUTLYING_PIXELS])
    if span := high - low:
        sample = sample[(sample >= low - span) & (sample <= high + span)]
    return Scale(float(sample.min()), float(sample.max()))


def fit_scale(ranges: Sequence[Scale], kind: str, related: Sequence[Scale] = ()) -> Scale:
    """The scale of images with these `value_range`s, whose `sample_type` is `kind`.

    If they fill a usual range such as 0–4095, it is that; so one device's images share a scale.
    Failing that, it is a `related` one that holds them, since a target may lack the bright classes.
    """
    lows, highs = np.transpose(ranges or [Scale(0, 0)])
    low = float(np.quantile(lows, OUTLYING_IMAGES, method="lower"))
    high = float(np.quantile(highs, 1 - OUTLYING_IMAGES, method="higher"))
    for white in FLOAT_WHITES if kind == "float" else INTEGER_WHITES:
        if low >= 0 and high <= white and (high - low >= WELL_FILLED * white or high == low):
            return Scale(0, white)
    for scale in sorted(related, key=lambda scale: scale.span):
        if scale.black <= low and high <= scale.white and high - low >= 2 * FAINT * scale.span:
            return scale
    return Scale(low, high if high > low else low + abs(low))


def closest(known: Sequence[Scale], measured: Scale) -> Scale:
    """The narrowest of the `known` scales that reaches as far as `measured`, or nearly."""

    def shortfall(scale: Scale) -> float:
        beyond = max(scale.black - measured.black, measured.white - scale.white)
        return max(beyond / scale.span, FAR_OUTSIDE)

    return min(known, key=lambda scale: (shortfall(scale), scale.span))


def _measured(values: Array) -> Array:
    """An even sample of the pixels that hold a measurement."""
    step = 1 + int((values.shape[0] * values.shape[1] / SAMPLED_PIXELS) ** 0.5)
    sample = values[::step, ::step].astype("float64").ravel()
    return sample[(np.abs(sample) < 1e30) & ~np.isin(sample, NO_DATA)]
