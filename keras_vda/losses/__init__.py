"""Domain-adaptation losses as Keras layers, for use in any model."""

from keras_vda.losses.adversarial import DomainAdversarial, GradientReversal
from keras_vda.losses.centroids import CentroidAlignment
from keras_vda.losses.class_confusion import MinimumClassConfusion
from keras_vda.losses.class_weights import ClassWeights
from keras_vda.losses.classifier_discrepancy import ClassBalance, ClassifierDiscrepancy
from keras_vda.losses.consistency import Consistency
from keras_vda.losses.disparity import MarginDisparity
from keras_vda.losses.entropy import MinimumEntropy
from keras_vda.losses.feature_norm import AdaptiveFeatureNorm
from keras_vda.losses.matching import BidirectionalMatching
from keras_vda.losses.mean_discrepancy import MaximumMeanDiscrepancy
from keras_vda.losses.mixup import FixedRatioMixup
from keras_vda.losses.multilinear import MultilinearMap
from keras_vda.losses.self_penalization import SelfPenalization
from keras_vda.losses.spectral import SpectralPenalty
from keras_vda.losses.threshold import AdaptiveThreshold

__all__ = [
    "AdaptiveFeatureNorm",
    "AdaptiveThreshold",
    "BidirectionalMatching",
    "CentroidAlignment",
    "ClassBalance",
    "ClassWeights",
    "ClassifierDiscrepancy",
    "Consistency",
    "DomainAdversarial",
    "FixedRatioMixup",
    "GradientReversal",
    "MarginDisparity",
    "MaximumMeanDiscrepancy",
    "MinimumClassConfusion",
    "MinimumEntropy",
    "MultilinearMap",
    "SelfPenalization",
    "SpectralPenalty",
]
