"""The classifiers whose logits `auto` adds up. A new one is a file and a line here."""

from collections.abc import Callable
from typing import TypeAlias

from keras_vda.auto.candidates.names import names
from keras_vda.auto.candidates.old_model import old_model
from keras_vda.auto.candidates.probe import probe
from keras_vda.auto.problem import Problem
from keras_vda.common import Array

# Gives the matrix from features to logits, or None if it has nothing to say. The larger its logits,
# the more it counts.
Candidate: TypeAlias = Callable[[Problem], Array | None]

CANDIDATES: dict[str, Candidate] = {"probe": probe, "names": names, "old model": old_model}
