"""Scores that compare models without a target label. Higher is better for all of them."""

from keras_vda.selection.callback import LabelFreeScores
from keras_vda.selection.certainty import bnm, entropy, information_maximization, snd
from keras_vda.selection.clustering import class_ami, v_measure
from keras_vda.selection.collapse import is_usable
from keras_vda.selection.ensemble import ensv
from keras_vda.selection.evidence import DEFAULT_SCORE, SCORES
from keras_vda.selection.mixing import mixval
from keras_vda.selection.neighbors import neighbor_agreement
from keras_vda.selection.source_risk import dev, devn, importance_weights, source_accuracy

__all__ = [
    "DEFAULT_SCORE",
    "SCORES",
    "LabelFreeScores",
    "bnm",
    "class_ami",
    "dev",
    "devn",
    "ensv",
    "entropy",
    "importance_weights",
    "information_maximization",
    "is_usable",
    "mixval",
    "neighbor_agreement",
    "snd",
    "source_accuracy",
    "v_measure",
]
