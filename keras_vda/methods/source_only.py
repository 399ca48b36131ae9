"""The baseline that does not adapt."""

from keras_vda.common import serializable
from keras_vda.methods.base import Batch, Method, Terms


@serializable
class SourceOnly(Method):
    """Plain supervised training. The target reaches nothing, not even batch norm."""

    def loss_terms(self, batch: Batch) -> Terms:
        logits = self.run(batch.source).logits
        return Terms({"source_loss": self.source_loss(batch, logits)}, logits)
