"""The baseline that does not adapt."""

from keras_vda.methods.base import Method
from keras_vda.methods.terms import Batch, Terms
from keras_vda.saving import serializable


@serializable
class SourceOnly(Method):
    """Plain supervised training. The target reaches nothing, not even batch norm."""

    def loss_terms(self, batch: Batch) -> Terms:
        outputs = [self.run_both(batch)] if self.regularizers else []
        logits = (outputs[0][0] if outputs else self.run(batch.source)).logits
        return Terms({"source_loss": self.source_loss(batch, logits)}, logits, outputs=outputs)
