"""A race shows only now and then, so this reads the graph that TensorFlow runs."""

from collections import defaultdict
from graphlib import TopologicalSorter

import keras
import pytest

from tests.samples import blob_pairs, each_method, small_method

pytestmark = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="needs its graphs")


def optimized_step(model):
    from tensorflow.python.eager import context

    context.enable_run_metadata()
    try:
        model.train_on_batch(*blob_pairs().at_step(0))
        functions = context.export_run_metadata().function_graphs
    finally:
        context.disable_run_metadata()
    return max((graph.node for each in functions for graph in each.partition_graphs), key=len)


@each_method(pytest.mark.slow)
def test_no_variable_can_be_read_while_it_is_written(name):
    model = small_method(name)
    model.compile(keras.optimizers.SGD(0.5), jit_compile=False)
    nodes = optimized_step(model)
    inputs = {node.name: {x.lstrip("^").split(":")[0] for x in node.input} for node in nodes}
    earlier = {}
    for each in TopologicalSorter(inputs).static_order():
        earlier[each] = inputs[each].union(*(earlier[x] for x in inputs[each]))
    reads, writes = defaultdict(list), defaultdict(list)
    for node in nodes:
        if node.op.endswith("VariableOp"):
            (reads if node.op == "ReadVariableOp" else writes)[node.input[0]].append(node.name)
    pairs = [(r, w) for variable in writes for w in writes[variable] for r in reads[variable]]
    assert len(pairs) > len(model.trainable_weights)
    assert [(r, w) for r, w in pairs if r not in earlier[w] and w not in earlier[r]] == []
