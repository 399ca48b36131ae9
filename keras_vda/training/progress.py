"""How a run tells its user what it is doing."""

import sys
import time
import warnings
from typing import TextIO

from tqdm import tqdm

LOG_INTERVAL_S = 15
METER = "{desc} {percentage:3.0f}% {n}/{total}, {elapsed} gone, {remaining} left{postfix}"


class Progress:
    """Says nothing. Extend it to show a run's progress elsewhere."""

    def note(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        pass

    def advance(self, activity: str, done: int, total: int, detail: str = "") -> None:
        pass


class WarningProgress(Progress):
    """Says nothing but warnings, in Python's way."""

    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=2)


class ConsoleProgress(Progress):
    """One line that updates in a terminal; a line now and then in a log."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self.stream = stream or sys.stdout
        self.warned: set[str] = set()
        self._activity: str | None = None
        self._first_done = 0
        self._started = self._shown = 0.0
        self._width = 0

    def note(self, message: str) -> None:
        self.end_line()
        print(printable(message), file=self.stream, flush=True)

    def warn(self, message: str) -> None:
        self.end_line()
        self.warned.add(message)
        print(f"Warning: {printable(message)}", file=sys.stderr, flush=True)

    def advance(self, activity: str, done: int, total: int, detail: str = "") -> None:
        now, live = time.monotonic(), self.stream.isatty()
        if activity != self._activity:
            self._activity, self._first_done, self._started, self._shown = activity, done, now, 0.0
        interval = 0.2 if live else LOG_INTERVAL_S
        if done < total and self._shown and now - self._shown < interval:
            return
        self._shown = now
        line = tqdm.format_meter(
            done,
            total,
            now - self._started,
            prefix=f"  {activity}:",
            bar_format=METER,
            postfix=detail,
            initial=self._first_done,
        )
        if live:
            print(f"\r{line:<{self._width}}", end="", file=self.stream, flush=True)
            self._width = len(line)
        else:
            print(line, file=self.stream, flush=True)
        if done == total:
            self._activity = None
            self.end_line()

    def end_line(self) -> None:
        if self._width:
            print(file=self.stream)
            self._width = 0


class StudyProgress(ConsoleProgress):
    """For many runs in a row: each message once, and in a log no meter of a short activity."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()
        self._since: tuple[str, float] = ("", 0.0)

    def note(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            super().note(message)

    def warn(self, message: str) -> None:
        if message not in self.warned:
            super().warn(message)

    def advance(self, activity: str, done: int, total: int, detail: str = "") -> None:
        if self._since[0] != activity:
            self._since = activity, time.monotonic()
        if time.monotonic() - self._since[1] > (1 if self.stream.isatty() else LOG_INTERVAL_S):
            super().advance(activity, done, total, detail)
        if done == total:
            self._since = "", 0.0


def printable(text: str) -> str:
    """A file's name must not be able to steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
