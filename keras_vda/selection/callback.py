"""Puts label-free scores into the logs of any method's `fit`."""

import itertools
import os
from collections.abc import Iterable
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_vda.common import MAX_ROWS, Array, Config
from keras_vda.data.feeding.arrays import is_text
from keras_vda.data.feeding.opening import as_domains, open_rows, sample_of
from keras_vda.data.feeding.pairing import Pairs, pair
from keras_vda.data.feeding.rows import ArrayTable, FileTable, Stream, Table, rows_at, stack
from keras_vda.data.images.reading import ScaledPath
from keras_vda.data.labels.domains import read_domain, scaled
from keras_vda.data.tasks import require_labels
from keras_vda.errors import InputError, abridged
from keras_vda.networks.readout import Readout
from keras_vda.selection.evidence import (
    AUTO_AGREEMENT,
    DEFAULT_SCORE,
    SCORES,
    Evidence,
    Observation,
    score_name,
)
from keras_vda.selection.neighbors import nearest_neighbors

MAX_HELD_BYTES = 2**29  # of a domain that has to be copied into memory


class LabelFreeScores(keras.callbacks.Callback):
    """Logs scores at the end of each epoch, for later callbacks to monitor with `mode="max"`.

    A collapsed or non-finite model scores −∞. `neighbor_agreement` finds its neighbours with the
    first model that this callback meets, before `fit` trains it.

    Args:
        pairs: The `vda.pair` that is trained on.
        scores: A name from `SCORES`, or several.
        source_val: Labelled source rows that are not trained on, in any form that `vda.pair` takes.
            `source_accuracy`, `dev` and `devn` need them.
    """

    def __init__(
        self, pairs: Pairs, scores: str | Iterable[str] = DEFAULT_SCORE, source_val: Any = None
    ) -> None:
        super().__init__()
        if not isinstance(pairs, Pairs):
            raise InputError(f"The scores are computed on a `vda.pair`; got {pairs!r:.80}.")
        self.names = [
            score_name(name) for name in ([scores] if isinstance(scores, str) else scores)
        ]
        if AUTO_AGREEMENT in self.names:
            raise InputError(f"{AUTO_AGREEMENT} is for `vda.train` and `vda.tune`, which fit auto.")
        needy = [name for name in self.names if SCORES[name].needs_held_out]
        if needy and source_val is None:
            raise InputError(f"{needy[0]} needs `source_val`: source rows that are not trained on.")
        self.target = _as_table(pairs.target.parts)
        self.source = _as_table(pairs.source.parts) if needy else None
        domains = as_domains(source_val) if needy else []
        self.held_out = _as_table(_held_out_rows(d, pairs) for d in domains) if needy else None
        self._neighbors: Array | None = None

    def measure(self, model: keras.Model) -> dict[str, float]:
        """The scores of a method, or of a network."""
        return self._evidence(model).scores(self.names)

    def neighbors(self, model: keras.Model) -> Array:
        """The target's neighbours: by this model's features, unless they have been fixed."""
        if self._neighbors is None:
            probabilities, features = self._evidence(model).on_target
            self._neighbors = nearest_neighbors(features, probabilities.shape[1])
        return self._neighbors

    def on_train_begin(self, logs: Config | None = None) -> None:
        if "neighbor_agreement" in self.names:
            self.neighbors(self.model)

    def on_epoch_end(self, epoch: int, logs: Config) -> None:
        logs.update(self.measure(self.model))

    def _evidence(self, model: keras.Model) -> Evidence:
        shape = keras.tree.map_structure(np.shape, self.target.take(np.array([0]), (0,))[0])
        networks = model.ensemble() if hasattr(model, "ensemble") else [model]
        taps = {net: Readout(net, shape, with_features=True) for net in dict.fromkeys(networks)}

        def observe(batch: Any) -> Observation:
            batch = keras.tree.map_structure(_as_tensor, batch)
            found = {net: tap.features_and_logits(batch, False) for net, tap in taps.items()}
            features, logits = zip(*map(found.__getitem__, networks), strict=True)
            votes = [ops.softmax(each) for each in logits]
            flat = ops.reshape(features[0], (len(votes[0]), -1))
            return Observation(*map(ops.convert_to_numpy, (sum(votes) / len(votes), flat)))

        neighbors = partial(self.neighbors, model)
        return Evidence(observe, self.target, neighbors, self.source, self.held_out, batch_size=32)


def _held_out_rows(source_val: Any, pairs: Pairs) -> Table | Stream:
    if isinstance(source_val, str | os.PathLike):
        return _held_out_files(source_val, pairs)
    rank = keras.tree.flatten(sample_of(pairs.source.parts[0])[0])[0].ndim
    rows = open_rows(source_val, labelled=True, rank=rank, names=pairs.names)
    checked = rows if isinstance(rows, ArrayTable) else source_val
    pair(checked, (pairs.at_step(0)[0]["target"],), 1, seed=0)  # for its labels and shapes
    return rows


def _held_out_files(location: str | os.PathLike[str], pairs: Pairs) -> FileTable:
    """Read as the source's files are."""
    like = next((part for part in pairs.source.parts if isinstance(part, FileTable)), None)
    if like is None or not pairs.class_names:
        raise InputError("`source_val` can be a path only if the source is read from files too.")
    known = [file.scales for file in like.paths[:1] if isinstance(file, ScaledPath)]
    domain = scaled(read_domain(location), known)
    if unknown := domain.unknown_classes(pairs.class_names):
        raise InputError(f"`source_val` has classes that the source lacks: {abridged(unknown)}.")
    require_labels(domain, pairs.class_names)
    return FileTable(domain.scaled_paths, domain.indices(pairs.class_names), like.size, like.view)


def _as_table(parts: Iterable[Table | Stream]) -> ArrayTable | FileTable:
    """One side's domains, readable in any order and without augmentation."""
    parts = [part.unaugmented() if isinstance(part, FileTable) else part for part in parts]
    files = [part for part in parts if isinstance(part, FileTable)]
    if len(files) == len(parts):
        return FileTable.joined(files)
    if len(parts) == 1 and isinstance(parts[0], ArrayTable):
        return parts[0]
    rows = []
    for part in parts:
        rng = np.random.default_rng(0)
        own = iter(part) if isinstance(part, Stream) else rows_at(part, rng.permutation(len(part)))
        first = next(own)
        size = sum(array.nbytes for array in keras.tree.flatten(first[0]))
        limit = min(MAX_ROWS, MAX_HELD_BYTES // size) // len(parts)
        rows += [first, *itertools.islice(own, max(0, limit - 1))]
    return ArrayTable(*stack(rows))


def _as_tensor(array: Any) -> Any:
    if is_text(array):
        return ops.convert_to_tensor(array.astype(object), "string")
    is_continuous = array.dtype == "uint8" or array.dtype.kind == "f"
    return ops.convert_to_tensor(array.astype("float32") if is_continuous else array)
