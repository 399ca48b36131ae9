"""FixBi: Bridging Domain Spaces for Unsupervised Domain Adaptation (Na et al., CVPR 2021)."""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_vda import losses
from keras_vda.backends import backend
from keras_vda.backends.layers import layers_of_kind
from keras_vda.common import Tensor
from keras_vda.data.feeding.plain import source_of
from keras_vda.errors import InputError, check_choice, check_count, check_number
from keras_vda.losses.base import confidence
from keras_vda.losses.threshold import equalize
from keras_vda.methods.base import Method, check_network
from keras_vda.methods.conditional import Conditional
from keras_vda.methods.optimizer import InversePowerDecay, PaperSGD
from keras_vda.methods.terms import Batch, Outputs, Terms
from keras_vda.networks.readout import Readout
from keras_vda.networks.signature import declared_inputs
from keras_vda.networks.surgery import clone
from keras_vda.saving import serializable

# Where the paper and its released ("official") code disagree.
PRESETS = {
    "paper": {
        "pseudo_labels": "baseline",
        "penalize": "always",
        "average": "batch",
        "selection": "independent",
        "compare": "probabilities",
    },
    "official": {
        "pseudo_labels": "live",
        "penalize": "warmup",
        "average": "selected",
        "selection": "equalized",
        "compare": "logits",
    },
}
SIDES = ("sd", "td")  # the source-dominant and the target-dominant network, in the history's names
LOOKUPS = (layers.Embedding, layers.IntegerLookup, layers.CategoryEncoding, layers.Hashing)
NOT_CONTINUOUS = (
    "FixBi blends its inputs, so they must be continuous, not tokens or category ids. Give it "
    "their embeddings, or use a method that does not blend, such as MCC."
)


@serializable
class FixBi(Method):
    """Two copies of an adapted network learn from opposite blends of the domains, then each other.

    During warm-up each copy trains on its blend and penalises its own unconfident predictions.
    Afterwards they also teach each other their confident labels, and must agree on an even blend.
    `network` is the source-dominant copy; `networks` has both.

    Args:
        network: An already adapted Keras model. It is copied, not changed.
        source_ratio: The source's share in the source-dominant network's blend.
        warmup_steps: The number of steps before matching and consistency begin.
        target_ratio: The source's share in the other blend; by default 1 − `source_ratio`.
        initial_temperature: Where both learnable self-penalisation temperatures start.
        preset: `"official"` (the released code) or `"paper"`; fills in the five switches below.
        pseudo_labels: Blends take each network's `"live"` labels, or the frozen `"baseline"`'s.
        penalize: Self-penalise during `"warmup"` only, or `"always"`.
        average: Divide matching and penalty by the rows `"selected"`, or by the whole `"batch"`.
        selection: Cut both networks' selections to an `"equalized"` length, or leave them
            `"independent"`.
        compare: Measure consistency on `"logits"` or on `"probabilities"`.
        ratios: `"fixed"`; or, drawn for each step, `"random"` (uniform, each network its own) or
            `"range"` (uniform in 0.5–1, and the rest for the other network).
        mixup_weight: Multiplies that term; 0 turns it off. So do the next three.
        matching_weight: For bidirectional matching.
        penalty_weight: For self-penalisation.
        consistency_weight: For consistency.
        predict_with: The `"ensemble"` of both copies, as published; `"all"`, which is the mean of
            that and the starting model; or the `"sd"` or the `"td"` network alone. The default is
            `"ensemble"` for vectors, and otherwise `"all"`: blends of pixels can undo a good start.
    """

    # The ratios stay tied unless a space adds `target_ratio`.
    search_space = {
        "source_ratio": {"min": 0.5, "max": 0.9},
        "warmup_share": {"min": 0.1, "max": 0.9},
        "initial_temperature": {"min": 1.0, "max": 10.0, "log": True},
    }

    def __init__(
        self,
        network: keras.Model,
        source_ratio: float = 0.7,
        warmup_steps: int = 200,
        target_ratio: float | None = None,
        initial_temperature: float = 5.0,
        preset: str = "official",
        pseudo_labels: str | None = None,
        penalize: str | None = None,
        average: str | None = None,
        selection: str | None = None,
        compare: str | None = None,
        ratios: str = "fixed",
        mixup_weight: float = 1.0,
        matching_weight: float = 1.0,
        penalty_weight: float = 1.0,
        consistency_weight: float = 1.0,
        predict_with: str | None = None,
        **kwargs: Any,
    ) -> None:
        check_network(network)
        if any("float" not in x.dtype and x.dtype != "uint8" for x in declared_inputs(network)):
            raise InputError(NOT_CONTINUOUS)
        check_number("source_ratio", source_ratio, high=1.0)
        target_ratio = 1.0 - source_ratio if target_ratio is None else target_ratio
        check_number("target_ratio", target_ratio, high=1.0)
        check_count("warmup_steps", warmup_steps, low=0)
        check_choice("ratios", ratios, ("fixed", "random", "range"))
        predict_with = _usual_prediction(network) if predict_with is None else predict_with
        check_choice("predict_with", predict_with, ("all", "ensemble", *SIDES))
        super().__init__(clone(network), **kwargs)
        self.source_ratio = source_ratio
        self.target_ratio = target_ratio
        self.warmup_steps = warmup_steps
        self.initial_temperature = initial_temperature
        self.preset = preset
        self.pseudo_labels = _switch(preset, "pseudo_labels", pseudo_labels)
        self.penalize = _switch(preset, "penalize", penalize)
        self.average = _switch(preset, "average", average)
        self.selection = _switch(preset, "selection", selection)
        self.compare = _switch(preset, "compare", compare)
        self.ratios = ratios
        self.mixup_weight = mixup_weight
        self.matching_weight = matching_weight
        self.penalty_weight = penalty_weight
        self.consistency_weight = consistency_weight
        self.predict_with = predict_with
        for term in ("mixup", "matching", "penalty", "consistency"):
            check_number(f"{term}_weight", getattr(self, f"{term}_weight"))

        self.peer = clone(network)
        start = None
        if self.pseudo_labels == "baseline" or predict_with == "all":
            start = clone(network)
            start.trainable = False
        self.baseline = start if self.pseudo_labels == "baseline" else None
        # Hidden from Keras, which would refuse every weights file that lacks this network.
        self._hidden = SimpleNamespace(start=start, may_vote=predict_with == "all")
        self._start_weights: list[keras.Variable] = []
        self.mixups = [losses.FixedRatioMixup(ratio) for ratio in (source_ratio, target_ratio)]
        self.penalties = [losses.SelfPenalization(initial_temperature, self.average) for _ in SIDES]
        self.threshold = losses.AdaptiveThreshold()
        self.matching = losses.BidirectionalMatching(self.average)
        self.even_mixup = losses.FixedRatioMixup(0.5)
        self.consistency = losses.Consistency(self.compare)
        self.draws = None if ratios == "fixed" else keras.random.SeedGenerator()

    @property
    def networks(self) -> list[keras.Model]:
        """The source-dominant and the target-dominant network."""
        return [self.network, self.peer]

    def ensemble(self) -> list[keras.Model]:
        if self.predict_with in SIDES:
            return [self.networks[SIDES.index(self.predict_with)]]
        if self.predict_with == "all":  # twice, to weigh as much as the two copies together
            return [*self.networks, self._hidden.start, self._hidden.start]
        return self.networks

    def readout(self, network: keras.Model) -> Readout:
        return self._start_readout if network is self._hidden.start else super().readout(network)

    def check_inputs(self, inputs: Any) -> None:
        """A network may declare floats, and still look them up."""
        super().check_inputs(inputs)
        tables = [x.reshape(len(x), -1) for x in keras.tree.flatten(inputs) if x.ndim <= 2]
        has_ids = any((x % 1 == 0).all(axis=0).any() for x in tables)
        if has_ids and list(layers_of_kind(self.network, LOOKUPS)):
            raise InputError(NOT_CONTINUOUS)

    def doubts(self, targets: list[Any]) -> Iterator[str]:
        if (steps := int(self.step.numpy())) <= self.warmup_steps:
            yield (
                f"FixBi has taken {steps} steps, and its matching and consistency begin only after "
                f"{self.warmup_steps}. Train longer, or set warmup_steps to half of the steps."
            )
        yield from super().doubts(targets)

    def build(self, input_shape: Any) -> None:
        if self._hidden.start is not None:
            self._start_readout = Readout(self._hidden.start, source_of(input_shape))
            if self.baseline is None:
                self._start_weights = self._hidden.start.weights
            for i, weight in enumerate(self._start_weights):  # `tf.train.Checkpoint` skips lists
                setattr(self, f"_start_{i}", weight)
        super().build(input_shape)

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        if self.predict_with == "all":
            store["start_votes"] = np.array(True)  # Keras itself saves a `baseline`'s weights
            for i, weight in enumerate(self._start_weights):
                store[f"start_{i}"] = weight.numpy()

    def load_own_variables(self, store: Any) -> None:
        """Weights that were saved without the starting model's vote predict without it."""
        super().load_own_variables(store)
        if not self._hidden.may_vote:
            return
        voted = any(key.startswith("start_") for key in list(store.keys()))
        for i, weight in enumerate(self._start_weights if voted else []):
            weight.assign(np.asarray(store[f"start_{i}"]))
        if voted != (self.predict_with == "all"):
            self.predict_with = "all" if voted else "ensemble"
            self.predict_function = self.test_function = None

    def run(self, inputs: Tensor, training: bool | None = True, member: int = 0) -> Outputs:
        """A step has six passes, whose activations may not all fit in memory."""
        forward = partial(super().run, inputs, training, member)
        return backend.recomputed_if_large(forward, self.networks[member], inputs)

    def loss_terms(self, batch: Batch) -> Terms:
        warmed_up = ops.greater_equal(self.step, self.warmup_steps)
        is_late = ops.cast(warmed_up, "float32")
        penalizing = 1.0 if self.penalize == "always" else 1.0 - is_late

        on_target = [self.run(batch.target, member=i) for i in range(len(SIDES))]
        target = [each.logits for each in on_target]
        thresholds = [self.threshold(logits) for logits in target]
        confident, unconfident = self._select(target, thresholds)
        teachers = target
        if self.baseline is not None:
            teach = partial(self._start_readout.logits, training=False)
            teachers = [backend.divided_pass(teach, self.baseline, batch.target)] * 2

        terms, monitors, blended = {}, {}, []
        for i, (side, ratio) in enumerate(zip(SIDES, self._ratios(), strict=True)):
            mixup, penalty = self.mixups[i], self.penalties[i]
            blended.append(self.run(mixup.mix(batch.source, batch.target, ratio), member=i))
            guesses = ops.argmax(teachers[i], axis=-1)
            matching = self.matching.one_way(target[i], target[1 - i], confident[1 - i])
            mixed = mixup(blended[i].logits, batch.labels, guesses, batch.weights, ratio=ratio)
            doubt = penalty(target[i], unconfident[i])
            terms[f"mixup_loss_{side}"] = self.mixup_weight * mixed
            terms[f"penalty_loss_{side}"] = self.penalty_weight * penalizing * doubt
            terms[f"matching_loss_{side}"] = self.matching_weight * is_late * matching
            monitors[f"threshold_{side}"] = thresholds[i]
            monitors[f"temperature_{side}"] = ops.copy(penalty.temperature)
            penalized = ops.mean(ops.cast(unconfident[i], "float32"))
            monitors[f"penalized_share_{side}"] = penalizing * penalized
        terms["consistency_loss"] = self._consistency_loss(batch, warmed_up)
        # No pass sees the pure source; the source-dominant blend comes nearest.
        return Terms(terms, blended[0].logits, monitors, list(zip(blended, on_target, strict=True)))

    def _ratios(self) -> list[Tensor]:
        if self.ratios == "fixed":
            return [self.source_ratio, self.target_ratio]
        drawn = keras.random.uniform((2,), dtype="float32", seed=self.draws)
        if self.ratios == "random":
            return [drawn[0], drawn[1]]
        larger = ops.maximum(drawn[0], 1 - drawn[0])
        return [larger, 1 - larger]

    def _select(self, target: list[Tensor], thresholds: list[Tensor]) -> tuple[Any, Any]:
        """Each network's confident rows, and each network's unconfident rows."""
        margins = [confidence(z) - limit for z, limit in zip(target, thresholds, strict=True)]
        if self.selection == "equalized":
            return equalize(*(m >= 0 for m in margins)), equalize(*(m < 0 for m in margins))
        return [m > 0 for m in margins], [m < 0 for m in margins]

    def _consistency_loss(self, batch: Batch, warmed_up: Tensor) -> Tensor | Conditional:
        """Two more passes, which are skipped during warm-up."""
        if not self.consistency_weight:
            return ops.zeros((), "float32")

        def loss() -> Tensor:
            blend = self.even_mixup.mix(batch.source, batch.target)
            logits = [self.run(blend, member=i).logits for i in range(len(SIDES))]
            return self.consistency_weight * self.consistency(*logits)

        return Conditional(warmed_up, loss, self.networks)

    def default_optimizer(self) -> keras.Optimizer:
        if self.preset == "paper":
            rate = InversePowerDecay(0.001, decay=10 / max(2 * self.warmup_steps, 1000))
            return PaperSGD(rate, nesterov=False, coupled_decay=5e-3, backbone_rate=1.0)
        return PaperSGD(0.001, nesterov=False, coupled_decay=5e-4, backbone_rate=1.0)


def _usual_prediction(network: keras.Model) -> str:
    inputs = declared_inputs(network)
    takes_vectors = bool(inputs) and all(len(x.shape) <= 2 for x in inputs)
    return "ensemble" if takes_vectors or not network.weights else "all"


def _switch(preset: str, name: str, value: str | None) -> str:
    check_choice("FixBi preset", preset, PRESETS)
    value = PRESETS[preset][name] if value is None else value
    check_choice(name, value, [switches[name] for switches in PRESETS.values()])
    return value
