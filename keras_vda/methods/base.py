"""The model that every method extends."""

import inspect
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_vda.common import Config, Tensor, serializable
from keras_vda.data.pairing import Pairs
from keras_vda.distribution.feeding import distributed_input, refuse_distributed_torch
from keras_vda.distribution.replicas import divided_pass, replica_count
from keras_vda.distribution.strategy import check_steps_per_execution, usable_by_keras
from keras_vda.errors import InputError, check_switch
from keras_vda.losses.base import cross_entropy, label_distribution
from keras_vda.methods.optimizer import InversePowerDecay, PaperSGD
from keras_vda.methods.regularizers import Regularizer, as_regularizers
from keras_vda.methods.terms import Batch, Outputs, Terms, Update
from keras_vda.methods.train_step import TRAIN_STEPS, Logs
from keras_vda.networks.batch_norm import fused_batch_norm
from keras_vda.networks.surgery import FeatureTap, ends_in_softmax, feature_tap, policies_within


class _TermMeans:
    """Keeps the terms' metrics from Keras, which would save them and report them in `evaluate`."""

    def __init__(self) -> None:
        self.by_name: dict[str, keras.Metric] = {}


@serializable
def probability_cross_entropy(labels: Tensor, probabilities: Tensor) -> Tensor:
    """The default loss of `evaluate`; labels are indices or one-hot."""
    return -ops.sum(label_distribution(labels, probabilities) * _log(probabilities), axis=-1)


class Method(keras.Model):
    """Trains `network` on paired batches, and predicts class probabilities.

    A subclass implements `loss_terms`; this class differentiates, applies and logs them. If it
    keeps its constructor's arguments under their own names, it needs no `get_config`.

    Args:
        network: A Keras model that returns logits. It is trained in place.
        joint_pass: Run both domains as one batch, so that batch norm sees them together, rather
            than one after the other.
        regularizers: `"mcc"`, `"minent"`, `"bsp"` or one of `vda.regularizers`, or a list of them.
    """

    uses_features = False
    # What a search tries for the method's own arguments; `keras_vda.search.spaces` has the format.
    search_space: Config = {}

    def __init__(
        self,
        network: keras.Model,
        joint_pass: bool = True,
        regularizers: str | Regularizer | Iterable[str | Regularizer] = (),
        **kwargs: Any,
    ) -> None:
        # The network has its own precision; the losses around it stay float32.
        super().__init__(autocast=False, dtype="float32", **kwargs)
        check_network(network)
        check_switch("joint_pass", joint_pass)
        self.network = network
        self.joint_pass = joint_pass
        self.regularizers = as_regularizers(regularizers)
        self._taps: list[FeatureTap] = []
        self._term_means = _TermMeans()
        # A variable, because a compiled step would not see a Python number change.
        self.step = self.add_weight(
            shape=(),
            dtype="int",
            initializer="zeros",
            trainable=False,
            aggregation="only_first_replica",
            name="step",
        )

    # What a method defines.

    def loss_terms(self, batch: Batch) -> Terms:
        """Run the networks in training mode and return the losses by name."""
        raise NotImplementedError

    def later_updates(self) -> list[Update]:
        """What follows the update of all weights on `loss_terms`, each with a new forward pass."""
        return []

    def build_parts(self, num_classes: int) -> None:
        """Create the layers that depend on the number of classes."""

    @property
    def networks(self) -> list[keras.Model]:
        """The networks that are trained."""
        return [self.network]

    @property
    def voters(self) -> list[keras.Model]:
        """The networks whose probabilities are averaged in a prediction."""
        return self.networks

    def default_optimizer(self) -> keras.Optimizer:
        return PaperSGD(InversePowerDecay(0.005))

    # What a method can call.

    def run(self, inputs: Tensor, training: bool | None = True, member: int = 0) -> Outputs:
        """The outputs of `networks[member]`."""
        network = self.networks[member]

        def forward(rows: Tensor) -> list[Tensor]:
            with fused_batch_norm(network, rows):
                if not self._taps:
                    return [ops.cast(network(rows, training=training), "float32")]
                features, logits = self._taps[member](rows, training)
            return [ops.cast(logits, "float32"), ops.cast(features, "float32")]

        return Outputs(*divided_pass(forward, network, inputs))

    def run_both(self, batch: Batch) -> tuple[Outputs, Outputs]:
        """The outputs for the source and for the target."""
        if not self.joint_pass:
            return self.run(batch.source), self.run(batch.target)
        joined = keras.tree.map_structure(lambda *x: ops.concatenate(x), batch.source, batch.target)
        outputs, count = self.run(joined), ops.shape(batch.labels)[0]
        return (
            Outputs(*(x[:count] for x in outputs if x is not None)),
            Outputs(*(x[count:] for x in outputs if x is not None)),
        )

    def source_loss(self, batch: Batch, logits: Tensor) -> Tensor:
        """Cross-entropy on the source, or the loss that was given to `compile`."""
        loss = getattr(self, "loss", None)
        # `build` traces with made-up labels, which the user's loss might not take.
        if loss is None or loss is probability_cross_entropy or not self.built:
            rows = cross_entropy(batch.labels, logits)
        else:
            loss = keras.losses.get(loss)
            outputs = logits if getattr(loss, "from_logits", False) else ops.softmax(logits)
            if isinstance(loss, keras.Loss):
                # Keras divides a mean among the replicas, and so does the train step.
                undivided = 1 if loss.reduction == "sum" else replica_count()
                return undivided * loss(batch.labels, outputs, batch.weights)
            rows = loss(batch.labels, outputs)
        return ops.mean(rows if batch.weights is None else rows * batch.weights)

    # Keras's side.

    def call(
        self,
        inputs: Tensor,
        labels: Tensor | None = None,
        weights: Tensor | None = None,
        training: bool | None = None,
        update: int = 0,
    ) -> Any:
        """Probabilities (of the source, for a pair); with `labels`, the terms of that `update`."""
        if labels is None:
            inputs = inputs["source"] if is_pair(inputs) else inputs
            logits = [ops.cast(net(inputs, training=training), "float32") for net in self.voters]
            return sum(ops.softmax(each) for each in logits) / len(logits)
        # Within one call, Keras keeps what every pass contributes through `add_loss`.
        return self._terms_of(update, Batch(inputs["source"], labels, inputs["target"], weights))

    def _terms_of(self, update: int, batch: Batch) -> tuple[Any, ...]:
        if update:
            return tuple(self.later_updates()[update - 1].loss_terms(batch)[:3])
        losses, logits, monitors, outputs = self.loss_terms(batch)
        if self.regularizers:
            outputs = outputs or [self.run_both(batch)]
            added = {r.term: sum(r.penalty(*each) for each in outputs) for r in self.regularizers}
            losses = losses | added
        return losses, logits, monitors

    def build(self, input_shape: Any) -> None:
        """Trace `loss_terms` once, to create the method's weights and learn its terms' names."""
        shape = input_shape["source"] if is_pair(input_shape) else input_shape
        rows = keras.tree.map_shape_structure(lambda s: keras.KerasTensor((2, *s[1:])), shape)
        if declared := getattr(self.network, "inputs", None):
            typed = zip(keras.tree.flatten(rows), declared, strict=False)
            flat = [keras.KerasTensor(row.shape, like.dtype) for row, like in typed]
            rows = keras.tree.pack_sequence_as(rows, flat)
        logits = self.network(rows)
        if not isinstance(logits, keras.KerasTensor) or logits.ndim != 2 or logits.shape[1] < 2:
            raise InputError(
                f"The network must return one logit for each of two or more classes; got {logits}."
            )
        self.num_classes = logits.shape[1]
        self.build_parts(self.num_classes)
        if self.uses_features or any(each.uses_features for each in self.regularizers):
            self._taps = [feature_tap(network) for network in self.networks]
        labels = keras.KerasTensor((2,), "int32")
        traced = [_Trace(self, 0)(rows, labels)]
        for update in range(len(self.later_updates())):
            traced.append(_Trace(self, update + 1)(rows, labels))
        names = [name for losses, _, monitors in traced for name in losses | monitors]
        self._term_means.by_name = {name: keras.metrics.Mean(name=name) for name in names}

    def compile(
        self, optimizer: Any = None, loss: Any = None, metrics: Any = None, **kwargs: Any
    ) -> None:
        """As in Keras. The defaults are the paper's optimiser, cross-entropy and accuracy."""
        optimizer = keras.optimizers.get(optimizer or self.default_optimizer())
        policies = {*policies_within(self.network), keras.config.dtype_policy().name}
        needs_scaling = "mixed_float16" in policies and kwargs.get("auto_scale_loss", True)
        if needs_scaling and not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        super().compile(
            optimizer=optimizer,
            loss=probability_cross_entropy if loss is None else loss,
            metrics=["accuracy"] if metrics is None else metrics,
            **kwargs,
        )

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        if getattr(self.loss, "from_logits", False):
            y_pred = _log(y_pred)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """As in Keras. A `vda.pair` goes on from the batch of this model's `step`."""
        refuse_distributed_torch()
        strategy = self.distribute_strategy
        check_steps_per_execution(strategy, self.steps_per_execution)
        if isinstance(x, np.ndarray):
            raise _unpaired()
        if not isinstance(x, Pairs):
            return super().fit(x, *args, **kwargs)
        if not self.built:
            with strategy.scope() if strategy else nullcontext():
                self.build(keras.tree.map_structure(np.shape, x.at_step(0)[0]))
        x.check_labels(self.num_classes)
        kwargs["steps_per_epoch"] = kwargs.get("steps_per_epoch") or len(x)
        kwargs["shuffle"] = False  # the pair does its own
        batches = partial(x.endless, int(self.step.numpy()))
        weighted = kwargs.get("class_weight") is not None
        with distributed_input(batches, x.batch_size, strategy, weighted) as data:
            return super().fit(data, *args, **kwargs)

    @property
    def distribute_strategy(self) -> Any:
        """The `tf.distribute` strategy that the model was made under; None on other backends."""
        if keras.backend.backend() != "tensorflow":
            return None
        return usable_by_keras(super().distribute_strategy)

    def train_step(self, *state_and_data: Any) -> Any:
        step = TRAIN_STEPS[keras.backend.backend()]
        if not self.built:  # on TensorFlow, Keras leaves that to the first call
            inputs, _, _ = keras.utils.unpack_x_y_sample_weight(state_and_data[-1])
            self.build(keras.tree.map_structure(lambda x: tuple(x.shape), inputs))
        weights = [self.trainable_weights, *(update.weights for update in self.later_updates())]
        updates = [(partial(self._objective, i, len(weights)), w) for i, w in enumerate(weights)]
        return step(self, updates, self._record, *state_and_data)

    def _objective(self, update: int, updates: int, data: Any) -> tuple[Tensor, Any]:
        inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
        if not is_pair(inputs) or labels is None:
            raise _unpaired()
        inputs = keras.tree.map_structure(_bytes_as_floats, inputs)
        if weights is not None:
            weights = ops.cast(ops.reshape(weights, (-1,)), "float32")
        losses, logits, monitors = self(
            inputs, labels=labels, weights=weights, training=True, update=update
        )
        if update == updates - 1:
            self.step.assign_add(1)
        penalties = [ops.sum(ops.cast(penalty, "float32")) for penalty in self.losses]
        return sum([*losses.values(), *penalties]), (losses, logits, monitors, penalties)

    def _record(self, data: Any, details: list[Any]) -> Logs:
        """A term that several updates have is logged as the last of them found it."""
        inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
        losses = {name: value for own, *_ in details for name, value in own.items()}
        terms = losses | {name: value for _, _, own, _ in details for name, value in own.items()}
        _, logits, _, penalties = details[0]
        loss = sum([*losses.values(), *penalties])
        count = ops.shape(labels)[0]
        next(m for m in self.metrics if m.name == "loss").update_state(loss, count)
        logs = self.compute_metrics(inputs, labels, ops.softmax(logits), weights)
        for name, mean in self._term_means.by_name.items():
            mean.update_state(terms[name], count)
            logs[name] = mean.result()
        return logs

    @property
    def metrics_variables(self) -> list[keras.Variable]:
        own = [
            variable for mean in self._term_means.by_name.values() for variable in mean.variables
        ]
        return [*super().metrics_variables, *own]

    def reset_metrics(self) -> None:
        super().reset_metrics()
        for mean in self._term_means.by_name.values():
            mean.reset_state()

    def get_config(self) -> Config:
        parts = {"network": self.network, "regularizers": list(self.regularizers)}
        arguments = [name for name in default_arguments(type(self), Method) if hasattr(self, name)]
        config = {name: getattr(self, name) for name in ("name", *arguments)}
        return config | keras.saving.serialize_keras_object(parts)

    @classmethod
    def from_config(cls, config: Config) -> Self:
        parts = {key: config[key] for key in ("network", "regularizers") if key in config}
        return cls(**config | keras.saving.deserialize_keras_object(parts))

    def build_from_config(self, config: Config) -> None:
        self.build(config["input_shape"])  # Keras's own would hide the cause of a failure

    def compile_from_config(self, config: Config) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_variables)

    def save_own_variables(self, store: Any) -> None:
        store["step"] = self.step.numpy()
        # Keras leaves these out, and dropout would start its sequence again after a load.
        store["random_states"] = np.array([v.numpy() for v in self._random_states()], "int64")

    def load_own_variables(self, store: Any) -> None:
        self.step.assign(np.asarray(store["step"]))
        saved = np.asarray(store["random_states"])
        for variable, value in zip(self._random_states(), saved, strict=True):
            variable.assign(value.astype(variable.dtype))

    def _random_states(self) -> list[keras.Variable]:
        weights = {id(weight) for weight in self.weights}
        return [variable for variable in self.variables if id(variable) not in weights]


class _Trace(keras.Operation):
    """Lets Keras run `loss_terms` on shapes alone."""

    def __init__(self, method: Method, update: int) -> None:
        super().__init__()
        self.method, self.update = method, update

    def call(self, rows: Tensor, labels: Tensor) -> tuple[Any, ...]:
        return self.method._terms_of(self.update, Batch(rows, labels, rows))


def default_arguments(cls: type, base: type) -> Config:
    """The constructor's arguments that have defaults, with those inherited from `base` down."""
    classes = [each for each in reversed(cls.__mro__) if issubclass(each, base)]
    parameters = [
        p for each in classes for p in inspect.signature(each.__init__).parameters.values()
    ]
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    return {name: value for name, value in defaults.items() if name != "regularizers"}


def is_pair(inputs: Any) -> bool:
    return isinstance(inputs, dict) and set(inputs) == {"source", "target"}


def check_network(network: Any) -> None:
    if isinstance(network, Method):
        raise InputError(
            f"Expected a network; got a {type(network).__name__}. Pass its `.network`."
        )
    if not isinstance(network, keras.Model):
        raise InputError(f"The network must be a keras.Model that returns logits; got {network!r}.")
    if ends_in_softmax(network):
        raise InputError("The network must return logits. Remove the softmax from its last layer.")


def _unpaired() -> InputError:
    return InputError(
        "`fit` needs both domains: pass `vda.pair((x_source, y_source), x_target)`, or data that "
        'yields ({"source": xs, "target": xt}, ys).'
    )


def _bytes_as_floats(inputs: Tensor) -> Tensor:
    """Pixels travel to the device as bytes, a quarter of their size."""
    is_bytes = keras.backend.standardize_dtype(inputs.dtype) == "uint8"
    return ops.cast(inputs, "float32") if is_bytes else inputs


def _log(probabilities: Tensor) -> Tensor:
    return ops.log(ops.maximum(probabilities, 1e-30))
