"""One gradient step on each backend. No method knows which backend is in use."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeAlias

import keras

from keras_vda.common import Tensor
from keras_vda.distribution.feeding import torch_processes
from keras_vda.distribution.replicas import evenly_shared, global_batch, replica_count
from keras_vda.methods.conditional import Conditional

Logs: TypeAlias = dict[str, Tensor]
# Runs the forward passes; returns the loss, and a nest for `Record` that starts with its terms.
# With `defer=True`, each `Conditional` stays among those terms, and out of the loss.
Objective: TypeAlias = Callable[..., tuple[Tensor, Any]]
# A step's updates in their order, each with the weights that it moves.
Updates: TypeAlias = list[tuple[Objective, list[keras.Variable]]]
# Updates the metrics from the batch and each objective's nest.
Record: TypeAlias = Callable[[Any, list[Any]], Logs]


def tensorflow_step(model: keras.Model, updates: Updates, record: Record, data: Any) -> Logs:
    import tensorflow as tf

    if not model.optimizer.built:  # XLA cannot create its variables under the dependencies below
        model.optimizer.build(model.trainable_weights)
    data, details = global_batch(data), []
    for objective, weights in updates:
        with tf.GradientTape() as tape:
            loss, (terms, *others) = objective(data, defer=replica_count() == 1)
            # Replicas' gradients are summed.
            scaled_loss = model.optimizer.scale_loss(loss / replica_count())
        gradients = tape.gradient(scaled_loss, weights)
        for name, term in list(terms.items()):
            if isinstance(term, Conditional):
                terms[name], gradients = _with_term(term, gradients, weights, model.optimizer)
        found = terms, *others
        if isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer):
            gradients = evenly_shared(gradients)  # all replicas must skip the same steps
        # TensorFlow's graph optimiser can let an update overtake a read that no gradient needs,
        # such as the one behind a pseudo-label.
        with tf.control_dependencies([x for x in keras.tree.flatten(found) if tf.is_tensor(x)]):
            model.optimizer.apply(gradients, weights)
        details.append(found)
    return record(data, details)


def _with_term(
    term: Conditional, gradients: list[Tensor], weights: list[keras.Variable], optimizer: Any
) -> tuple[Tensor, list[Tensor]]:
    """The term's value, and `gradients` with its own added.

    Its passes start once the others' activations are freed. A gradient taken from outside a
    conditional would also make TensorFlow export every tensor within it.
    """
    import tensorflow as tf

    dense = {i: tf.convert_to_tensor(each) for i, each in enumerate(gradients) if each is not None}

    def differentiate() -> tuple[Tensor, dict[int, Tensor]]:
        with tf.GradientTape() as tape:
            loss = term.loss()
            scaled_loss = optimizer.scale_loss(loss)
        own = tape.gradient(scaled_loss, weights)
        return loss, {i: each if own[i] is None else each + own[i] for i, each in dense.items()}

    with tf.control_dependencies(list(dense.values())):
        loss, sums = term.choose(differentiate, (tf.zeros(()), dense))
    return loss, [sums.get(i) for i in range(len(gradients))]


def torch_step(model: keras.Model, updates: Updates, record: Record, data: Any) -> Logs:
    import torch

    from keras_vda.distribution import torch_group
    from keras_vda.networks.torch_layout import match_layouts

    details, in_group = [], torch_processes() > 1
    if in_group:
        data = keras.tree.map_structure(torch_group.gathered, data, none_is_leaf=False)
    with torch_group.stepping(model) if in_group else nullcontext():
        for objective, weights in updates:
            loss, found = objective(data)
            model.zero_grad()  # any earlier, and glibc returns the heap to the system at each step
            model.optimizer.scale_loss(loss).backward()
            gradients = [weight.value.grad for weight in weights]
            with torch.no_grad():
                if in_group:
                    torch_group.average(gradients)
                if not torch.compiler.is_compiling():
                    match_layouts(model.optimizer, weights)
                model.optimizer.apply(gradients, weights)
            details.append(found)
    with torch.no_grad():
        return record(data, details)


def jax_step(
    model: keras.Model, updates: Updates, record: Record, state: Any, data: Any
) -> tuple[Logs, Any]:
    import jax

    trainable, non_trainable, optimizer, metrics = state

    def scaled_loss(trainable: list[Tensor], objective: Objective) -> tuple[Tensor, Any]:
        with _scope(
            (model.trainable_variables, trainable),
            (model.non_trainable_variables, non_trainable),
            (model.optimizer.variables, optimizer),
        ) as scope:
            loss, found = objective(data)
            updated = [scope.get_current_value(v) for v in model.non_trainable_variables]
            return model.optimizer.scale_loss(loss), (found, updated)

    details = []
    for objective, weights in updates:
        gradients, (found, non_trainable) = jax.grad(scaled_loss, has_aux=True)(
            trainable, objective
        )
        moved = {id(weight) for weight in weights}
        each = zip(gradients, model.trainable_variables, strict=True)
        gradients = [gradient if id(weight) in moved else None for gradient, weight in each]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Gradients do not exist")  # as intended
            trainable, optimizer = model.optimizer.stateless_apply(optimizer, gradients, trainable)
        details.append(found)
    with _scope((model.metrics_variables, metrics)) as scope:
        logs = record(data, details)
    metrics = [scope.get_current_value(v) for v in model.metrics_variables]
    return logs, (trainable, non_trainable, optimizer, metrics)


def _scope(*groups: tuple[list[keras.Variable], list[Tensor]]) -> keras.StatelessScope:
    mapping = [pair for group in groups for pair in zip(*group, strict=True)]
    return keras.StatelessScope(mapping, collect_losses=True)


TRAIN_STEPS: dict[str, Callable[..., Any]] = {
    "tensorflow": tensorflow_step,
    "jax": jax_step,
    "torch": torch_step,
}
