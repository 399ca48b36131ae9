"""A loss term whose passes run only in some steps, even when the step is compiled."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
from keras import ops

from keras_vda.backends import backend
from keras_vda.common import Tensor


@dataclass(frozen=True)
class Conditional:
    """`loss()` if `condition` holds. Otherwise zero, and the statistics of `networks` stay."""

    condition: Tensor
    loss: Callable[[], Tensor]
    networks: list[keras.Model]

    def value(self) -> Tensor:
        return self.choose(self.loss, ops.zeros((), "float32"))

    def choose(self, compute: Callable[[], Any], otherwise: Any) -> Any:
        """`compute()`, which calls `loss`, if the condition holds."""
        state = [v for network in self.networks for v in network.non_trainable_variables]
        unchanged = [ops.convert_to_tensor(variable) for variable in state]
        values = list(zip(state, unchanged, strict=True))
        if backend.hides_weights:
            weights = [v for network in self.networks for v in network.trainable_variables]
            values += [(weight, ops.convert_to_tensor(weight)) for weight in weights]

        def run() -> tuple[Any, list[Tensor]]:
            # A compiled branch cannot assign, so it returns batch norm's new statistics.
            with keras.StatelessScope(values) as scope:
                result = compute()
            found = zip(map(scope.get_current_value, state), unchanged, strict=True)
            return result, [new if new is old else ops.stop_gradient(new) for new, old in found]

        result, updated = _branch(self.condition, run, lambda: (otherwise, unchanged))
        for variable, new, old in zip(state, updated, unchanged, strict=True):
            if new is not old:  # torch cannot differentiate through a frozen weight once written
                variable.assign(new)
        return result


def _branch(condition: Tensor, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    if backend.runs_both_branches():
        return keras.tree.map_structure(partial(ops.where, condition), if_true(), if_false())
    return ops.cond(condition, if_true, if_false)
