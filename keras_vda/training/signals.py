"""Holds back Ctrl-C and SIGTERM until the work can stop safely."""

import signal
import threading
from typing import Any, Self

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class DeferredSignals:
    """Notes a stop signal in `number`, and passes it on at the end of the block."""

    def __init__(self) -> None:
        self.number: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self.number and kind in (None, KeyboardInterrupt):
            signal.raise_signal(self.number)
            raise KeyboardInterrupt  # even if that signal is ignored, the work is not finished

    def _note(self, number: int, frame: object) -> None:
        if self.number == number == signal.SIGINT:
            raise KeyboardInterrupt  # the user will not wait for the step to end
        self.number = number
