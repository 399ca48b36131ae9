"""The models whose predictions `auto` combines. A new one is a file and a line here."""

from keras_vda.auto.candidates.aligned import Aligned
from keras_vda.auto.candidates.base import Candidate
from keras_vda.auto.candidates.mcc import MCCHead, StrongMCCHead
from keras_vda.auto.candidates.source_only import SourceOnly

# In the order of training. Two heads of each strength: their mean is steadier than either.
CANDIDATES: list[Candidate] = [
    SourceOnly(),
    Aligned(),
    MCCHead("mcc", replica=0),
    MCCHead("mcc-2", replica=1),
    StrongMCCHead("mcc-strong", replica=2),
    StrongMCCHead("mcc-strong-2", replica=3),
]
