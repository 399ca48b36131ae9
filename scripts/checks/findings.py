"""What one check is given, and what it finds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


class Skipped(Exception):
    """Says why the check does not apply here."""


@dataclass
class Findings:
    """
    Attributes:
        folder: For the check's own files.
        flags: For the command that the check runs, if it runs one.
    """

    folder: Path
    flags: list[str]
    figures: dict[str, Any] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    def expect(self, name: str, value: object, is_right: bool) -> None:
        self.figures[name] = value
        if not is_right:
            self.faults.append(f"{name}: {value}")

    def expect_close(self, name: str, found: Any, expected: Any, tolerance: float) -> None:
        """The figure is the error as a share of the expected array's norm."""
        error = float((((found - expected) ** 2).sum() / (expected**2).sum()) ** 0.5)
        self.expect(f"{name}, relative error", f"{error:.1e}", error < tolerance)
