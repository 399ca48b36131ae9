"""Maximum Classifier Discrepancy for Unsupervised Domain Adaptation (Saito et al., CVPR 2018)."""

from typing import Any

import keras
from keras import ops

from keras_vda.common import Tensor
from keras_vda.errors import InputError, check_count, check_number
from keras_vda.losses import ClassBalance, ClassifierDiscrepancy
from keras_vda.methods.base import Method
from keras_vda.methods.terms import Batch, Outputs, Terms, Update
from keras_vda.networks.heads import build_rival
from keras_vda.saving import serializable


@serializable
class MCD(Method):
    """Two classifiers learn to differ on the target, and the features to make them agree.

    The network's last layer is one classifier, and the one that predicts; a rival is the other.
    Each step makes 2 + `feature_updates` updates, and the optimiser counts every one.

    Args:
        network: A Keras model, as in `Method`. Its features are what enters its last layer.
        weight: Multiplies the discrepancy.
        balance_weight: Multiplies a term that favours even class shares on the target.
        feature_updates: How often the features answer each move of the classifiers.
        rival_width: The width of the rival's hidden layer.
    """

    uses_features = True
    search_space = {"weight": {"min": 1.0, "max": 30.0, "log": True}}

    def __init__(
        self,
        network: keras.Model,
        weight: float = 10.0,
        balance_weight: float = 0.01,
        feature_updates: int = 4,
        rival_width: int = 1024,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        check_number("weight", weight)
        check_number("balance_weight", balance_weight)
        check_count("feature_updates", feature_updates)
        check_count("rival_width", rival_width)
        self.weight = weight
        self.balance_weight = balance_weight
        self.feature_updates = feature_updates
        self.rival_width = rival_width
        self.discrepancy = ClassifierDiscrepancy()
        self.balance = ClassBalance()

    def build_parts(self, num_classes: int) -> None:
        self.rival = build_rival(num_classes, self.rival_width)

    def loss_terms(self, batch: Batch) -> Terms:
        return self._terms(batch)[0]

    def later_updates(self) -> list[Update]:
        last_layer = self.readout(self.network).last_layer
        classifiers = [*last_layer.trainable_weights, *self.rival.trainable_weights]
        taken = {id(weight) for weight in classifiers}
        features = [weight for weight in self.trainable_weights if id(weight) not in taken]
        if not features:
            raise InputError("MCD needs trainable weights before the network's last layer.")
        agree = Update(self._agreement_terms, features)
        return [Update(self._disagreement_terms, classifiers), *[agree] * self.feature_updates]

    def _disagreement_terms(self, batch: Batch) -> Terms:
        terms, discrepancy = self._terms(batch)
        return terms._replace(losses=terms.losses | {"discrepancy_loss": -discrepancy})

    def _agreement_terms(self, batch: Batch) -> Terms:
        source, target = self.run_both(batch)
        discrepancy = self.weight * self.discrepancy(target.logits, self._rival_logits(target))
        return Terms({"discrepancy_loss": discrepancy}, source.logits)

    def _terms(self, batch: Batch) -> tuple[Terms, Tensor]:
        source, target = self.run_both(batch)
        on_source, on_target = (
            [each.logits, self._rival_logits(each)] for each in (source, target)
        )
        losses = {
            "source_loss": sum(self.source_loss(batch, logits) for logits in on_source),
            "balance_loss": self.balance_weight * sum(self.balance(z) for z in on_target),
        }
        terms = Terms(losses, source.logits, outputs=[(source, target)])
        return terms, self.weight * self.discrepancy(*on_target)

    def _rival_logits(self, outputs: Outputs) -> Tensor:
        return ops.cast(self.rival(outputs.features, training=True), "float32")
