"""The side of a method that takes data: `fit`, `evaluate` and `predict`."""

import dataclasses
import inspect
import json
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import keras
import numpy as np

from keras_vda.backends import backend
from keras_vda.data.feeding.arrays import is_text, to_array
from keras_vda.data.feeding.ordering import Names, columns_of
from keras_vda.data.feeding.pairing import Pairs
from keras_vda.data.feeding.plain import in_order, is_pair
from keras_vda.distribution.feeding import distributed_input, is_distributed
from keras_vda.errors import InputError
from keras_vda.hardware import release_freed_memory
from keras_vda.methods.feed import Feed
from keras_vda.networks.signature import declared_inputs

CHECKED_ROWS, RECENT_BATCHES = 32, 8
FEWEST_ROWS = 20  # fewer may well be of one class


class PairedModel(keras.Model):
    """Remembers how far it has read a `vda.pair`, and in what order that had columns and classes.

    Attributes:
        step: How many training steps it has taken.
        units: The width of the network's output, once built.
        warns: Whether `fit` ends by saying what looks wrong.
    """

    warns = True
    network: keras.Model
    units: int

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._names = Names()
        # A variable, because a compiled step would not see a Python number change.
        self.step = self.add_weight(
            shape=(),
            dtype="int",
            initializer="zeros",
            trainable=False,
            aggregation="only_first_replica",
            name="step",
        )

    def check_inputs(self, inputs: Any) -> None:
        """Refuse a batch of NumPy arrays that the network or the method cannot take."""
        takes_text = any(x.dtype == "string" for x in declared_inputs(self.network))
        has_text = any(map(is_text, keras.tree.flatten(inputs)))
        if has_text and not (takes_text and backend.takes_text):
            raise InputError(
                "The inputs hold text. Encode it as numbers first, as with TextVectorization or "
                "pandas.get_dummies. Only on TensorFlow can the network do that, and it must then "
                'start with keras.Input(shape, dtype="string").'
            )

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """As in Keras. A `vda.pair` goes on from the batch of this model's `step`."""
        backend.check_steps_per_execution(self.distribute_strategy, self.steps_per_execution)
        options = inspect.signature(super().fit).bind(x, *args, **kwargs).arguments
        x = options.pop("x")
        if isinstance(x, Pairs):
            self._names = self._names.extended(x.names)
            x = self._in_order(x, labelled=False)
        elif is_pair(x):
            self._names = self._names.extended(
                Names(columns=columns_of([x["source"], x["target"]]))
            )
            x = self._in_order(x)
            self.check_inputs(keras.tree.map_structure(_some_rows, x["source"]))
        elif isinstance(x, list | tuple | dict) or hasattr(x, "shape"):
            raise unpaired()
        if isinstance(held_out := options.get("validation_data"), list | tuple):
            options["validation_data"] = (self._in_order(held_out[0]), *held_out[1:])
        elif held_out is not None:
            options["validation_data"] = self._in_order(held_out)
        batches: deque[Any] = deque([x["target"]] if is_pair(x) else [], RECENT_BATCHES)
        if isinstance(x, Pairs):
            history = self._fit_pairs(x, options, batches)
        else:
            history = super().fit(x, **options)
        for doubt in self.doubts(list(batches)) if self.warns else ():
            warnings.warn(doubt, stacklevel=2)
        return history

    def doubts(self, targets: list[Any]) -> Iterator[str]:
        """About the `fit` that has just ended, whose last target batches these were."""
        classes, rows = set[int](), 0
        for batch in [] if is_distributed(self.distribute_strategy) else targets:
            outputs = np.asarray(self.predict_on_batch(keras.tree.map_structure(_some_rows, batch)))
            found = outputs.argmax(axis=1) if self.units > 1 else outputs[:, 0].round().astype(int)
            classes, rows = classes | set(found.tolist()), rows + len(found)
            if len(classes) > 1:
                return
        if rows >= FEWEST_ROWS:
            yield (
                f"The model gives the class {classes.pop()} to all of the last {rows} target rows. "
                "Unless the target is that uneven it has collapsed: try a lower learning rate."
            )

    def _fit_pairs(
        self, pairs: Pairs, options: dict[str, Any], targets: deque[Any]
    ) -> keras.callbacks.History:
        if options.get("sample_weight") is not None:
            raise InputError("Give sample weights with the source: vda.pair((x, y, weights), ...).")
        if options.get("validation_split"):
            raise InputError(
                "validation_split cannot divide a vda.pair. Hold some source rows out, and pass "
                "them as validation_data."
            )
        strategy = self.distribute_strategy
        self.check_inputs(pairs.example)
        if not self.built:
            with strategy.scope() if strategy else nullcontext():
                self.build(keras.tree.map_structure(np.shape, pairs.at_step(0)[0]))
        pairs.check_labels(self.units)
        _check_loss(getattr(self, "loss", None), self.units)
        if strategy and strategy.num_replicas_in_sync == 1 and self.compiled:
            with strategy.scope():
                self._build_training_state(*pairs.at_step(0)[:2])
        options["steps_per_epoch"] = options.get("steps_per_epoch") or len(pairs)
        options["shuffle"] = False  # the pair does its own
        release_freed_memory()
        feed = Feed(self, pairs, options, targets)
        with distributed_input(feed.batches, pairs.batch_size, strategy) as data:
            return super().fit(data, **feed.options)

    def _build_training_state(self, inputs: Any, labels: Any) -> None:
        """TensorFlow traces a step that creates variables twice, and keeps both graphs."""
        if not self.optimizer.built:
            self.optimizer.build(self.trainable_weights)
        outputs = keras.ops.zeros((len(labels), self.units))
        self.compute_metrics(inputs, keras.ops.convert_to_tensor(labels), outputs)
        self.reset_metrics()

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().evaluate(self._in_order(x), *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        return super().predict(self._in_order(x, labelled=False), *args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        return super().predict_on_batch(self._in_order(x, labelled=False))

    def _in_order(self, x: Any, labelled: bool = True) -> Any:
        names = self._names if labelled else Names(columns=self._names.columns)
        return in_order(x, names, len(declared_inputs(self.network)))

    @property
    def distribute_strategy(self) -> Any:
        """The `tf.distribute` strategy that the model was made under; None on other backends."""
        return backend.strategy(lambda: super(PairedModel, self).distribute_strategy)

    def save_own_variables(self, store: Any) -> None:
        store["step"] = self.step.numpy()
        # Keras leaves these out, and dropout would start its sequence again after a load.
        store["random_states"] = np.array([v.numpy() for v in self._random_states()], "int64")
        if self._names != Names():
            names = json.dumps(dataclasses.asdict(self._names))
            store["names"] = np.frombuffer(names.encode(), "uint8")

    def load_own_variables(self, store: Any) -> None:
        self.step.assign(np.asarray(store["step"]))
        saved = np.asarray(store["random_states"])
        for variable, value in zip(self._random_states(), saved, strict=True):
            variable.assign(value.astype(variable.dtype))
        if "names" in list(store.keys()):
            self._names = Names(**json.loads(np.asarray(store["names"]).tobytes()))

    def _random_states(self) -> list[keras.Variable]:
        weights = {id(weight) for weight in self.weights}
        return [variable for variable in self.variables if id(variable) not in weights]


def unpaired() -> InputError:
    return InputError(
        "`fit` needs both domains: pass `vda.pair((x_source, y_source), x_target)`, or data that "
        'yields ({"source": xs, "target": xt}, ys).'
    )


def _some_rows(inputs: Any) -> Any:
    rows = inputs.tocsr() if hasattr(inputs, "tocsr") else inputs
    count = rows.shape[0] if hasattr(rows, "shape") else len(rows)
    return to_array(rows[:: max(1, count // CHECKED_ROWS)][:CHECKED_ROWS])


def _check_loss(loss: Any, units: int) -> None:
    """Over a single column, a categorical loss is zero whatever the label."""
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    if units == 1 and "categorical" in name.lower():
        raise InputError(
            f"The network has one output, and the loss {name} needs one for each class. Compile "
            'with loss="binary_crossentropy", or with none.'
        )
