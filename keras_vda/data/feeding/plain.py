"""Brings the plain inputs of `evaluate` and `predict` into the order that a model was fitted on."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras

from keras_vda.data.feeding.arrays import check_content, map_inputs, to_array
from keras_vda.data.feeding.opening import open_rows
from keras_vda.data.feeding.ordering import Names, other_order, with_columns
from keras_vda.data.feeding.pairing import Pairs
from keras_vda.data.feeding.rows import Stream, Weighted, stack


def is_pair(inputs: Any) -> bool:
    return isinstance(inputs, dict) and set(inputs) == {"source", "target"}


def source_of(inputs: Any) -> Any:
    return inputs["source"] if is_pair(inputs) else inputs


def in_order(data: Any, names: Names, inputs: int) -> Any:
    """`data` as Keras takes it, for a network that declares this many `inputs`."""
    if isinstance(data, Pairs):
        ordered = data.names.ordered_like(names)
        return data if ordered == data.names else data.reordered(ordered)
    if is_pair(data):
        return {side: in_order(each, names, inputs) for side, each in data.items()}
    if isinstance(data, Mapping | list | tuple) or hasattr(data, "shape"):
        data = with_columns(data, names.columns)
        if isinstance(data, list) and len(data) > inputs == 1:  # of samples
            data = to_array(data)
        return map_inputs(_for_keras, data)
    if not other_order(data, names.classes):
        return data
    rows = open_rows(data, labelled=True, names=names)
    return _Relabelled(rows) if isinstance(rows, Stream) else data


def _for_keras(inputs: Any) -> Any:
    if keras.ops.is_tensor(inputs) or hasattr(inputs, "tocsr") or hasattr(inputs, "chunks"):
        return inputs  # Keras reads these batch by batch
    array = to_array(inputs)
    if array.size:
        check_content(array)
    return array.astype(object) if array.dtype.kind in "US" else array


class _Relabelled(keras.utils.PyDataset):
    """A stream's batches, which Keras asks for in their order."""

    def __init__(self, stream: Stream) -> None:
        super().__init__()
        self.stream = stream
        self._elements: Iterator[Any] = iter(())

    def __len__(self) -> int:
        return len(self.stream.data)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        if index == 0:
            self._elements = iter(self.stream.data)
        inputs, labels = stack(self.stream.rows_of(next(self._elements)))
        return (inputs, *labels) if isinstance(labels, Weighted) else (inputs, labels)
