"""What a trained stage makes of images: probabilities, embeddings and label-free evidence."""

from collections.abc import Callable
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from keras_vda.common import MAX_ROWS, Array, evenly_spaced
from keras_vda.data.feeding.rows import ArrayTable, FileTable
from keras_vda.data.labels.shares import class_shares
from keras_vda.data.tasks import Images, TrainingData
from keras_vda.hardware import images_at_once
from keras_vda.networks.heads import is_linear
from keras_vda.networks.surgery import feature_tap
from keras_vda.selection.evidence import MAX_DISCRIMINATED_ROWS, Evidence, Observation
from keras_vda.selection.neighbors import nearest_neighbors
from keras_vda.training.ensemble import Member, Trained
from keras_vda.training.extraction import Extractor

HEAD_BATCH_SIZE = 4096
HEAD_BATCH_STEP = 1024


class Tables(NamedTuple):
    target: ArrayTable | FileTable
    source: ArrayTable | FileTable | None = None
    held_out: ArrayTable | FileTable | None = None


class Predictor:
    """`fit_auto` gives `auto`'s model when it is first needed, to judge other models by."""

    def __init__(
        self,
        extractor: Extractor,
        data: TrainingData,
        fit_auto: Callable[["Predictor"], Trained | None] = lambda _: None,
    ) -> None:
        self.extractor, self.data, self._fit_auto = extractor, data, fit_auto
        self._tables: dict[keras.Model | None, Tables] = {}

    def on(self, data: TrainingData | None) -> "Predictor":
        return self if data is None else Predictor(self.extractor, data, lambda _: self.auto)

    @cached_property
    def auto(self) -> Trained | None:
        return self._fit_auto(self)

    @property
    def shares(self) -> Array | None:
        """Of the target's classes, by `auto`."""
        return class_shares(self._by_auto) if self.auto else None

    def probabilities(self, trained: Trained, images: Images) -> Array:
        classes = trained.members[0].head.outputs[0].shape[-1]
        total = np.zeros((len(images), classes), "float32")
        for backbone, members in groupby(trained.members, lambda member: member.backbone):
            heads, done = [member.head for member in members], 0
            for rows in self.extractor.blocks(backbone, images, trained.frozen, HEAD_BATCH_SIZE):
                for head in heads:
                    total[done : done + len(rows)] += _through(head, rows).probabilities
                done += len(rows)
        total /= len(trained.members)
        return total

    def embedding(self, trained: Trained, images: Images) -> Array:
        """What enters the first member's last layer, or leaves it if that is its only one."""
        backbone, head = trained.members[0]
        blocks = self.extractor.blocks(backbone, images, trained.frozen, HEAD_BATCH_SIZE)
        return np.concatenate([_through(head, rows).features for rows in blocks])

    def evidence(self, trained: Trained, by_auto: Array | None = None) -> Evidence:
        """Its inputs are those that the stage trained on: cached features, or else pixels.

        Args:
            by_auto: The probabilities for the target of another `auto` than this one's.
        """

        def observe(batch: Array) -> Observation:
            by_head = {
                head: _through(
                    head, batch if trained.frozen else self.extractor.of_pixels(body, batch)
                )
                for body, head in dict.fromkeys(trained.members)
            }
            each = [by_head[head] for _, head in trained.members]
            return Observation(np.mean([one.probabilities for one in each], 0), each[0].features)

        backbone = trained.members[0].backbone if trained.frozen else None
        if backbone not in self._tables:  # each checkpoint and each trial reads the same rows
            self._tables[backbone] = self._read_tables(backbone)
        target, source, held_out = self._tables[backbone]
        size = HEAD_BATCH_SIZE if trained.frozen else images_at_once()
        if by_auto is None:
            is_other = self.auto and self.auto is not trained
            shares, labels = self.shares, self._by_auto.argmax(axis=1) if is_other else None
        else:
            shares, labels = class_shares(by_auto), by_auto[self._scored_rows].argmax(axis=1)
        known = source, held_out, shares, size, labels
        return Evidence(observe, target, lambda: self._neighbors, *known)

    def _read_tables(self, backbone: keras.Model | None) -> Tables:
        """The rows that the scores take: that frozen backbone's features, or else pixels."""
        data, plan = self.data, self.extractor.plan

        def table(
            images: Images, labels: Array | None = None, limit: int = MAX_ROWS
        ) -> ArrayTable | FileTable:
            rows = evenly_spaced(len(images), limit)
            images, labels = images.take(rows), None if labels is None else labels[rows]
            if backbone is None:
                return FileTable(images.paths, labels, plan.image_size, plan.view)
            return ArrayTable(self.extractor.filled(backbone, images).read(images.digests), labels)

        if not data.held_out:
            return Tables(table(data.target))
        source = table(data.source, limit=MAX_DISCRIMINATED_ROWS)
        return Tables(table(data.target), source, table(data.held_out, data.held_out_labels))

    @property
    def _scored_rows(self) -> Array:
        return evenly_spaced(len(self.data.target), MAX_ROWS)

    @cached_property
    def _by_auto(self) -> Array:
        assert self.auto
        return self.probabilities(self.auto, self.data.target.take(self._scored_rows))

    @cached_property
    def _neighbors(self) -> Array:
        features = self.extractor.pretrained_features(self.data.target.take(self._scored_rows))
        return nearest_neighbors(features, self.data.num_classes)


def through_heads(members: list[Member], features: Array) -> Array:
    """The mean probabilities of members whose backbone has given these features."""
    return np.mean([_through(head, features).probabilities for _, head in members], axis=0)


def _through(head: keras.Model, features: Array) -> Observation:
    parts = []
    for first in range(0, len(features), HEAD_BATCH_SIZE):
        rows = features[first : first + HEAD_BATCH_SIZE]
        # JAX compiles every operation again for every new shape.
        batch = np.pad(rows, [(0, -len(rows) % HEAD_BATCH_STEP), (0, 0)])
        outputs = feature_tap(head)(ops.convert_to_tensor(batch), False)
        hidden, logits = (ops.cast(x, "float32") for x in outputs)
        hidden = logits if is_linear(head) else hidden  # its input is the same for every model
        parts.append([ops.convert_to_numpy(x)[: len(rows)] for x in (ops.softmax(logits), hidden)])
    return Observation(*map(np.concatenate, zip(*parts, strict=True)))
