"""Work on all cores, within a bound on what it holds at once."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from keras_vda.hardware import cores

MAX_THREADS = 16

In = TypeVar("In")
Out = TypeVar("Out")


class Budget:
    """Makes threads wait until what they need is free. One that needs it all works alone."""

    def __init__(self, total: int) -> None:
        self.total, self.used = total, 0
        self._change = threading.Condition()

    @contextmanager
    def taking(self, amount: int) -> Iterator[None]:
        with self._change:
            self._change.wait_for(lambda: not self.used or self.used + amount <= self.total)
            self.used += amount
        try:
            yield
        finally:
            with self._change:
                self.used -= amount
                self._change.notify_all()


def in_threads(
    function: Callable[[In], Out], items: Iterable[In], most: int = MAX_THREADS
) -> list[Out]:
    """`map` on all cores: decoding, resizing and hashing release the interpreter lock."""
    items = list(items)
    threads = min(cores(), most)
    size = max(1, math.ceil(len(items) / threads))
    shares = [items[first : first + size] for first in range(0, len(items), size)]
    with ThreadPoolExecutor(threads) as pool:
        done = pool.map(lambda share: [function(item) for item in share], shares)
        return [result for share in done for result in share]


def one_ahead(function: Callable[[In], Out], items: Iterable[In]) -> Iterator[Out]:
    """`map` that works on the next item while its caller uses this one."""
    with ThreadPoolExecutor(1) as pool:
        futures = (pool.submit(function, item) for item in items)
        current = next(futures, None)
        while current:
            following = next(futures, None)
            yield current.result()
            current = following
