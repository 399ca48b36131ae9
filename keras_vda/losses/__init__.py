"""Domain-adaptation losses as Keras layers, for use in any model."""

from keras_vda.losses.adversarial import DomainAdversarial, GradientReversal
from keras_vda.losses.centroids import CentroidAlignment
from keras_vda.losses.class_confusion import MinimumClassConfusion
from keras_vda.losses.consistency import Consistency
from keras_vda.losses.matching import BidirectionalMatching
from keras_vda.losses.mixup import FixedRatioMixup
from keras_vda.losses.self_penalization import SelfPenalization
from keras_vda.losses.threshold import AdaptiveThreshold

__all__ = [
    "AdaptiveThreshold",
    "BidirectionalMatching",
    "CentroidAlignment",
    "Consistency",
    "DomainAdversarial",
    "FixedRatioMixup",
    "GradientReversal",
    "MinimumClassConfusion",
    "SelfPenalization",
]
