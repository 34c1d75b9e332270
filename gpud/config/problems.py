"""What is wrong with a file, and where."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

Path = tuple[str | int, ...]
"""A place in a document, such as ("mig", 2, "gpus"). For a `Report`, its file's number is first."""

_MOST_ERRORS = 200
_IN_BASIC_STRING = re.compile(r"\\[ \t]*\n\s*|\\u000[aA]|\\U0000000[aA]|\\.|\n")


class Problem(NamedTuple):
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}" if self.line else self.file
        return f"{where}: {self.message}"


class ConfigError(Exception):
    def __init__(self, problems: Iterable[Problem]) -> None:
        distinct = dict.fromkeys(problems)
        files = [*dict.fromkeys(problem.file for problem in distinct)]
        self.problems = sorted(distinct, key=lambda each: (files.index(each.file), each.line or 0))
        super().__init__("\n".join(map(str, self.problems)))

    def __reduce__(self) -> tuple[type[ConfigError], tuple[list[Problem]]]:
        """So that it can come from a child process."""
        return ConfigError, (self.problems,)


class Lines(NamedTuple):
    """Where things stand in one file."""

    of_keys: Mapping[Path, int]
    long_strings: Mapping[Path, str]
    """Those in triple quotes, as written."""

    def line(self, path: Path, within: int | None = None) -> int:
        """Of the place, or else of the nearest one around it; or of a line `within` its text."""
        path = tuple(part.lower() if isinstance(part, str) else part for part in path)
        while path and path not in self.of_keys:
            path = path[:-1]
        line = self.of_keys.get(path, 1)
        if within is None or path not in self.long_strings:
            return line
        return line + _lines_before(self.long_strings[path], within)


def _lines_before(written: str, wanted: int) -> int:
    """Escapes add lines to a text that the file does not have, and join some that it has."""
    in_file, in_text = int(written[3:4] == "\n"), 1
    body = written[3 + in_file :]
    for mark in _IN_BASIC_STRING.findall(body) if written[0] == '"' else re.findall("\n", body):
        if in_text >= wanted:
            break
        in_file += mark.count("\n")
        in_text += mark.lower() in ("\n", "\\n", "\\u000a", "\\u0000000a")
    return in_file


class Report:
    """Collects the errors of a revision's files, so that one run shows them all."""

    def __init__(self, file: str) -> None:
        self.file = file
        self._files: list[tuple[str, Lines]] = []
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []

    def add_file(self, file: str, lines: Lines) -> int:
        """Returns its number."""
        self._files.append((file, lines))
        return len(self._files) - 1

    def problem(self, path: Path, message: str, within: int | None = None) -> Problem:
        file, lines = self._files[int(path[0])]
        return Problem(file, lines.line(path[1:], within), message)

    def where(self, path: Path) -> str:
        file, line, _ = self.problem(path, "")
        return f"{file}:{line}"

    def position(self, path: Path) -> tuple[int, int]:
        """Sorts places in the order in which they were read."""
        return int(path[0]), self.problem(path, "").line or 0

    def add(self, problem: Problem) -> None:
        self.errors.append(problem)
        if len(self.errors) >= _MOST_ERRORS:
            stop = f"stopped after {_MOST_ERRORS} errors; correct these and run again"
            self.errors.append(Problem(self.file, None, stop))
            self.raise_errors()

    def error(self, path: Path, message: str) -> None:
        self.add(self.problem(path, message))

    def warn(self, path: Path, message: str) -> None:
        self.warnings.append(self.problem(path, message))

    def raise_errors(self) -> None:
        if self.errors:
            raise ConfigError(sorted(self.errors, key=lambda e: (e.file != self.file, e.file)))
