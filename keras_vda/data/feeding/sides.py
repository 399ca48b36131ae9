"""One side of a pair, as an endless supply of batches."""

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from keras_vda.common import Array
from keras_vda.data.feeding.rows import FileTable, Row, Seed, Stream, Table, join, stack
from keras_vda.errors import InputError

SHUFFLE_BUFFER = 512  # rows; a stream cannot be shuffled whole


class Share(NamedTuple):
    """The `place`-th of `parts` equal parts of a batch."""

    place: int = 0
    parts: int = 1

    def rows(self, total: int) -> slice:
        return slice(self.place * total // self.parts, (self.place + 1) * total // self.parts)


WHOLE = Share()


class Side:
    """The pooled domains of one side, each sample drawn once in every pass."""

    def __init__(self, parts: Sequence[Table | Stream], shuffle: bool, seed: Seed) -> None:
        self.parts, self.shuffle, self.seed = parts, shuffle, seed
        self._sizes = [p.count() if isinstance(p, Stream) else len(p) for p in parts]
        if 0 in self._sizes:
            raise InputError("A domain is empty.")
        if None in self._sizes and len(parts) > 1:
            raise InputError("An endless data set cannot be pooled with others: drop its repeat().")
        self._ends = np.cumsum([size or 0 for size in self._sizes])
        self.size = int(self._ends[-1]) or None
        self._order = lru_cache(maxsize=2)(self._new_order)
        self._streams: dict[int, Iterator[Row]] = {}

    def batch(self, step: int, batch_size: int, share: Share = WHOLE) -> Row:
        """The batch of this step. A table always gives the same rows; a stream gives its next."""
        if step == 0 or not self._streams:
            self.seek(0)
        own = share.rows(batch_size)
        if self.size is None:
            return stack(list(itertools.islice(self._streams[0], batch_size))[own])
        passes, places = np.divmod(np.arange(step * batch_size, (step + 1) * batch_size), self.size)
        spanned = range(passes[0], passes[-1] + 1)
        indices = np.concatenate([self._order(each)[places[passes == each]] for each in spanned])
        owners = np.searchsorted(self._ends, indices, side="right")
        pieces, before = [], 0
        for owner in np.unique(owners).tolist():
            part, wanted = self.parts[owner], indices[owners == owner]
            kept = slice(max(own.start - before, 0), max(own.stop - before, 0))
            before += len(wanted)
            if isinstance(part, Stream):
                rows = list(itertools.islice(self._streams[owner], len(wanted)))[kept]
                pieces += [stack(rows)] if rows else []
            elif len(wanted[kept]):
                wanted, seed = (
                    wanted[kept] - self._ends[owner] + len(part),
                    (*self.seed, step, owner),
                )
                pieces.append(
                    part.take_bytes(wanted, seed, kept.start)
                    if isinstance(part, FileTable)
                    else part.take(wanted, seed)
                )
        return pieces[0] if len(pieces) == 1 else join(pieces, np.concatenate)

    def seek(self, rows: int) -> None:
        """Put the streams where they are once this many of the side's rows have been drawn."""
        passes, rest = divmod(rows, self.size) if self.size else (0, rows)
        for i, part in enumerate(self.parts):
            if isinstance(part, Stream):
                size, drawn = self._sizes[i] or 0, rest
                if size and rest:
                    owners = np.searchsorted(self._ends, self._order(passes)[:rest], side="right")
                    drawn = int((owners == i).sum())
                cycle = self._cycle(part, passes, size)
                self._streams[i] = itertools.islice(cycle, passes * size + drawn, None)

    def _new_order(self, passes: int) -> Array:
        size = int(self._ends[-1])
        rng = np.random.default_rng([*self.seed, passes])
        return rng.permutation(size) if self.shuffle else np.arange(size)

    def _cycle(self, stream: Stream, unread: int, size: int) -> Iterator[Row]:
        """The first `unread` passes only move the random generator, and yield empty rows."""
        rng = np.random.default_rng(self.seed)
        for passes in itertools.count():
            if passes < unread:
                stream.skip_pass()
            buffer: list[Row] = []
            for row in itertools.repeat((None, None), size) if passes < unread else stream:
                buffer.append(row)
                if not self.shuffle or len(buffer) == SHUFFLE_BUFFER:
                    yield buffer.pop(int(rng.integers(len(buffer))))
            yield from (buffer[i] for i in rng.permutation(len(buffer)))


class Alternating(Side):
    """Each batch is from one of the tables, in turn, so that batch norm sees one domain at once."""

    def __init__(self, parts: Sequence[Table], seed: Seed) -> None:
        super().__init__(parts, True, seed)
        self._sides = [Side([part], True, (*seed, place)) for place, part in enumerate(parts)]

    def batch(self, step: int, batch_size: int, share: Share = WHOLE) -> Row:
        own_step, place = divmod(step, len(self._sides))
        return self._sides[place].batch(own_step, batch_size, share)
