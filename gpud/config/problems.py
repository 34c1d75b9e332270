"""What is wrong with a file, and where."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

Path = tuple[str | int, ...]
"""A place in the document, such as ("mig", 2, "gpus")."""

_MOST_ERRORS = 200


class Problem(NamedTuple):
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}" if self.line else self.file
        return f"{where}: {self.message}"


class ConfigError(Exception):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: problem.line or 0)
        super().__init__("\n".join(map(str, self.problems)))


class Report:
    """Collects a file's errors, so that one run shows them all."""

    def __init__(self, file: str, lines: Mapping[Path, int]) -> None:
        self.file = file
        self._lines = lines
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []

    def line(self, path: Path) -> int:
        """Of the place itself, or else of the nearest one around it."""
        path = tuple(part.lower() if isinstance(part, str) else part for part in path)
        while path and path not in self._lines:
            path = path[:-1]
        return self._lines.get(path, 1)

    def error(self, path: Path, message: str) -> None:
        self.errors.append(Problem(self.file, self.line(path), message))
        if len(self.errors) >= _MOST_ERRORS:
            stop = f"stopped after {_MOST_ERRORS} errors; correct these and run again"
            raise ConfigError([*self.errors, Problem(self.file, None, stop)])

    def warn(self, path: Path, message: str) -> None:
        self.warnings.append(Problem(self.file, self.line(path), message))
