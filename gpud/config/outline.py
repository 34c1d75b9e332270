"""The line of every key. tomlkit keeps no positions, and has no limits to refuse a file by."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress

from gpud.config.problems import Path

MOST_NESTING = 32
# tomlkit's time grows faster than the square of the dotted keys in one table.
MOST_DOTTED_KEYS = 64

_TOKEN = re.compile(
    "|".join(
        (
            r'"{3}(?:[^\\]|\\.)*?(?:"{3,5}|\Z)',
            r"'{3}.*?(?:'{3,5}|\Z)",
            r'"(?:[^"\\\n]|\\.)*"?',
            r"'[^'\n]*'?",
            r"#[^\n]*",
            r"""[^\s"'#=.,\[\]{}]+""",
            r"[^ \t]",
        )
    ),
    re.DOTALL,
)


class LimitError(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.line = line
        self.message = message


class _MalformedError(Exception):
    """The parser reports bad syntax; the outline only stops there."""


class Outline:
    def __init__(self, text: str) -> None:
        self.lines: dict[Path, int] = {}
        """Keys are in lower case."""
        self.redefined: int | None = None
        """The first line that sets what already has a value."""
        self._tokens = (match[0] for match in _TOKEN.finditer(text) if match[0][0] != "#")
        self._token = ""
        self._line = 1
        self._values: set[Path] = set()
        self._array_lengths: Counter[Path] = Counter()
        self._dotted_keys: Counter[Path] = Counter()
        with suppress(_MalformedError):
            self._document()

    def _document(self) -> None:
        table: Path = ()
        self._advance()
        while self._token:
            if self._take("["):
                table = self._header()
            elif not self._take("\n"):
                self._pair(table)

    def _header(self) -> Path:
        is_array = self._take("[")
        *parents, last = self._key()
        path: Path = ()
        for name in parents:
            path = self._note((*path, name))
            if self._array_lengths[path]:
                path = (*path, self._array_lengths[path] - 1)
        path = self._note((*path, last))
        if is_array:
            self._array_lengths[path] += 1
            path = self._note((*path, self._array_lengths[path] - 1))
        while self._take("]"):
            pass
        return path

    def _pair(self, table: Path) -> None:
        names = self._key()
        self._dotted_keys[table] += len(names) > 1
        if self._dotted_keys[table] > MOST_DOTTED_KEYS:
            raise LimitError(
                self._line,
                f"more than {MOST_DOTTED_KEYS} dotted keys in one table; put them under a "
                "[table.header] instead",
            )
        if (*table, *names) in self.lines:
            self.redefined = self.redefined or self._line
        path = table
        for name in names:
            path = self._note((*path, name))
        if not self._take("="):
            raise _MalformedError
        self._value(path)
        self._values.add(path)

    def _value(self, path: Path) -> None:
        if self._take("["):
            index = 0
            while self._more_before("]"):
                self._value(self._note((*path, index)))
                index += 1
        elif self._take("{"):
            while self._more_before("}"):
                self._pair(path)
        elif self._token in ("", "\n", ",", "]", "}"):
            raise _MalformedError
        else:
            while self._token not in ("", "\n", ",", "]", "}"):
                self._advance()

    def _more_before(self, closer: str) -> bool:
        while self._take(",") or self._take("\n"):
            pass
        return not self._take(closer)

    def _key(self) -> list[str]:
        names: list[str] = []
        while not names or self._take("."):
            if self._token in ("", "\n", *"=.,[]{}"):
                raise _MalformedError
            names.append(self._token.strip("\"'").lower())
            self._advance()
        return names

    def _note(self, path: Path) -> Path:
        if len(path) > MOST_NESTING:
            raise LimitError(
                self._line, f"nested more than {MOST_NESTING} deep; no section needs that"
            )
        if path in self._values:
            self.redefined = self.redefined or self._line
        self.lines.setdefault(path, self._line)
        return path

    def _take(self, token: str) -> bool:
        if self._token != token:
            return False
        self._advance()
        return True

    def _advance(self) -> None:
        self._line += self._token.count("\n")
        self._token = next(self._tokens, "")
