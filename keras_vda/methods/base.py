"""The model that every method extends."""

import inspect
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import keras
from keras import ops

from keras_vda.backends import backend
from keras_vda.backends.base import Logs
from keras_vda.common import Config, Tensor
from keras_vda.data.feeding.plain import is_pair, source_of
from keras_vda.errors import InputError, check_switch
from keras_vda.losses.base import cross_entropy, label_distribution, log_odds, safe_log
from keras_vda.methods.conditional import Conditional
from keras_vda.methods.optimizer import InversePowerDecay, PaperSGD, loss_scaled
from keras_vda.methods.paired_model import PairedModel, unpaired
from keras_vda.methods.regularizers import Regularizer, as_regularizers
from keras_vda.methods.terms import Batch, Outputs, Terms, Update
from keras_vda.networks.readout import Readout
from keras_vda.networks.signature import symbolic_rows
from keras_vda.networks.surgery import policies_within
from keras_vda.saving import serializable


class _TermMeans:
    """Keeps the terms' metrics from Keras, which would save them and report them in `evaluate`."""

    def __init__(self) -> None:
        self.by_name: dict[str, keras.Metric] = {}


@serializable
def probability_cross_entropy(labels: Tensor, probabilities: Tensor) -> Tensor:
    """The default loss of `evaluate`; labels are indices or one-hot."""
    if probabilities.shape[-1] == 1:
        probabilities = ops.concatenate([1 - probabilities, probabilities], axis=-1)
    return -ops.sum(label_distribution(labels, probabilities) * safe_log(probabilities), axis=-1)


class Method(PairedModel):
    """Trains `network` on paired batches, and predicts class probabilities.

    A subclass implements `loss_terms`; this class differentiates, applies and logs them. If it
    keeps its constructor's arguments under their own names, it needs no `get_config`.

    Args:
        network: A Keras model that returns logits, or ends in a softmax or a sigmoid. It is
            trained in place.
        joint_pass: Run both domains as one batch, so that batch norm sees them together, rather
            than one after the other.
        regularizers: `"mcc"`, `"minent"`, `"bsp"` or one of `vda.regularizers`, or a list of them.
    """

    uses_features = False
    # What a search tries for the method's arguments, in the format of `keras_vda_launcher.spaces`.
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
        self._readouts: list[Readout] = []
        self._term_means = _TermMeans()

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

    def ensemble(self) -> list[keras.Model]:
        """The networks whose probabilities are averaged in a prediction. One may be repeated.

        Not a property, or Keras would file the networks' weights under it, in its order.
        """
        return self.networks

    def default_optimizer(self) -> keras.Optimizer:
        return PaperSGD(InversePowerDecay(0.005))

    # What a method can call.

    def run(self, inputs: Tensor, training: bool | None = True, member: int = 0) -> Outputs:
        """The outputs of `networks[member]`."""
        network, readout = self.networks[member], self._readouts[member]

        def forward(rows: Tensor) -> list[Tensor]:
            with backend.fast_kernels(network, rows, training):
                if not self._needs_features:
                    return [readout.logits(rows, training)]
                features, logits = readout.features_and_logits(rows, training)
            return [logits, features]

        return Outputs(*backend.divided_pass(forward, network, inputs))

    def readout(self, network: keras.Model) -> Readout:
        """What gives the logits and features of one of `networks`, once the method is built."""
        return next(each for each in self._readouts if each.network is network)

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
            labels, outputs = batch.labels, self._as_network(outputs)
            if self.units == 1:
                labels = ops.cast(ops.reshape(labels, (-1, 1)), "float32")
            if isinstance(loss, keras.Loss):
                # Keras divides a mean among the replicas, and so does the train step.
                undivided = 1 if loss.reduction == "sum" else backend.replica_count()
                return undivided * loss(labels, outputs, batch.weights)
            rows = loss(labels, outputs)
        return ops.mean(rows if batch.weights is None else rows * batch.weights)

    # Keras's side.

    def call(
        self,
        inputs: Tensor,
        labels: Tensor | None = None,
        weights: Tensor | None = None,
        training: bool | None = None,
        update: int = 0,
        defer: bool = False,
    ) -> Any:
        """Probabilities (of the source, for a pair); with `labels`, the terms of that `update`."""
        if labels is None:
            inputs = source_of(inputs)
            votes = [
                count * ops.softmax(self.readout(network).logits(inputs, bool(training)))
                for network, count in Counter(self.ensemble()).items()
            ]
            return self._as_network(sum(votes) / len(self.ensemble()))
        # Within one call, Keras keeps what every pass contributes through `add_loss`.
        batch = Batch(inputs["source"], labels, inputs["target"], weights)
        return self._terms_of(update, batch, defer)

    def _as_network(self, by_class: Tensor) -> Tensor:
        """A network with one unit speaks of the second class alone."""
        return by_class[:, 1:] if self.units == 1 else by_class

    @property
    def _needs_features(self) -> bool:
        return self.uses_features or any(each.uses_features for each in self.regularizers)

    def _terms_of(self, update: int, batch: Batch, defer: bool = False) -> tuple[Any, ...]:
        loss_terms = self.later_updates()[update - 1].loss_terms if update else self.loss_terms
        losses, logits, monitors, outputs = loss_terms(batch)
        if not defer:
            losses = {k: v.value() if isinstance(v, Conditional) else v for k, v in losses.items()}
        if self.regularizers and not update:
            outputs = outputs or [self.run_both(batch)]
            added = {r.term: sum(r.penalty(*each) for each in outputs) for r in self.regularizers}
            losses = losses | added
        return losses, logits, monitors

    def build(self, input_shape: Any) -> None:
        """Trace `loss_terms` once, to create the method's weights and learn its terms' names."""
        shape = source_of(input_shape)
        self._readouts = [
            Readout(network, shape, self._needs_features) for network in self.networks
        ]
        self.units = self._readouts[0].units
        self.num_classes = max(self.units, 2)
        self.build_parts(self.num_classes)
        self._rows = partial(symbolic_rows, self.network, shape)  # a function, which Keras ignores
        rows = self._rows()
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
        if "mixed_float16" in policies and kwargs.get("auto_scale_loss", True):
            optimizer = loss_scaled(optimizer)
        super().compile(
            optimizer=optimizer,
            loss=probability_cross_entropy if loss is None else loss,
            metrics=["accuracy"] if metrics is None else metrics,
            **kwargs,
        )

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """As in Keras. The export takes one domain's inputs, as `predict` does."""
        if input_signature is None and self.built:
            input_signature = [keras.tree.map_structure(_any_batch_of, self._rows())]
        super().export(filepath, format, verbose, input_signature, **kwargs)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        if getattr(self.loss, "from_logits", False):
            y_pred = log_odds(y_pred) if self.units == 1 else safe_log(y_pred)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def train_step(self, *state_and_data: Any) -> Any:
        if not self.built:  # on TensorFlow, Keras leaves that to the first call
            inputs, _, _ = keras.utils.unpack_x_y_sample_weight(state_and_data[-1])
            self.build(keras.tree.map_structure(lambda x: tuple(x.shape), inputs))
        weights = [self.trainable_weights, *(update.weights for update in self.later_updates())]
        updates = [(partial(self._objective, i, len(weights)), w) for i, w in enumerate(weights)]
        return backend.train_step(self, updates, self._record, *state_and_data)

    def _objective(
        self, update: int, updates: int, data: Any, defer: bool = False
    ) -> tuple[Tensor, Any]:
        inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
        if not is_pair(inputs) or labels is None:
            raise unpaired()
        inputs = keras.tree.map_structure(_bytes_as_floats, inputs)
        if weights is not None:
            weights = ops.cast(ops.reshape(weights, (-1,)), "float32")
        losses, logits, monitors = self(
            inputs, labels=labels, weights=weights, training=True, update=update, defer=defer
        )
        if update == updates - 1:
            self.step.assign_add(1)
        penalties = [ops.sum(ops.cast(penalty, "float32")) for penalty in self.losses]
        known = [term for term in losses.values() if not isinstance(term, Conditional)]
        return sum([*known, *penalties]), (losses, logits, monitors, penalties)

    def _record(self, data: Any, details: list[Any]) -> Logs:
        """A term that several updates have is logged as the last of them found it."""
        inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
        losses = {name: value for own, *_ in details for name, value in own.items()}
        terms = losses | {name: value for _, _, own, _ in details for name, value in own.items()}
        _, logits, _, penalties = details[0]
        loss = sum([*losses.values(), *penalties])
        count = ops.shape(labels)[0]
        next(m for m in self.metrics if m.name == "loss").update_state(loss, count)
        logs = self.compute_metrics(inputs, labels, self._as_network(ops.softmax(logits)), weights)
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


def _any_batch_of(rows: keras.KerasTensor) -> keras.InputSpec:
    return keras.InputSpec(rows.dtype, (None, *rows.shape[1:]))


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


def check_network(network: Any) -> None:
    if isinstance(network, Method):
        raise InputError(
            f"Expected a network; got a {type(network).__name__}. Pass its `.network`."
        )
    if not isinstance(network, keras.Model):
        raise InputError(f"The network must be a keras.Model; got {network!r}.")


def _bytes_as_floats(inputs: Tensor) -> Tensor:
    """Pixels travel to the device as bytes, a quarter of their size."""
    is_bytes = keras.backend.standardize_dtype(inputs.dtype) == "uint8"
    return ops.cast(inputs, "float32") if is_bytes else inputs
