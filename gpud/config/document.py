"""From the bytes of a file to plain data, and the line of every key."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn

import tomlkit
from tomlkit.exceptions import ParseError, TOMLKitError
from tomlkit.items import Float, Item

from gpud.config.problems import ConfigError, Lines, Path, Problem
from gpud.system.text import decode

MOST_BYTES = 1 << 20
MOST_NESTING = 32
# tomlkit's time grows faster than the square of the dotted keys in one table.
MOST_DOTTED_KEYS = 64

_TOKEN = re.compile(
    r'"{3}(?:[^\\]|\\.)*?(?:"{3,5}|\Z)'
    r"|'{3}.*?(?:'{3,5}|\Z)"
    r'|"(?:[^"\\\n]|\\.)*"?'
    r"|'[^'\n]*'?"
    r"|#[^\n]*"
    r"""|[^\s"'#=.,\[\]{}]+"""
    r"|[^ \t]",
    re.DOTALL,
)
_VALUE_ENDS = "", "\n", ",", "]", "}"
_HINTS = (
    (r"[\x00-\x08\x0e-\x1f]", "remove the control characters, such as pasted colour codes"),
    (r"^(<{7}|={7}|>{7})", "finish the merge that left this marker"),
    (r"^\s*```", "remove the ``` lines that were pasted with it"),
    (r"[\u2018\u2019\u201c\u201d]", "use straight quotes"),
    (
        r"[\u00a0\u2000-\u200b\u202f\ufeff]",
        "retype the spaces: one is an invisible special character",
    ),
    (
        r"(?i)[{,\s]\d[\w.]*\+me|^\d[\w.]*\+|gb\+gfx\s*=",
        'quote a name with a plus: "1g.18gb+me" = 1',
    ),
    (r"(?i)=\s*(true|false|yes|no|on|off)\s*(#|$)", "write true or false, in lower case"),
    (r"=\s*0\d+\s*(#|$)", "quote a number that starts with 0"),
    (r"^\s*[\w-]+\s*:", "TOML writes `key = value`"),
    (r"=\s*\[?\s*[^\s\"'\[{][^\"'=]*$", "put text in double quotes"),
)


class Document(NamedTuple):
    top: dict[str, Any]
    """It may be shared, so copy what you change."""
    lines: Lines


_Outcomes = dict[tuple[bytes, str], Document | list[Problem]]
_remembered: _Outcomes = {}
_being_remembered: list[_Outcomes] = []


@contextmanager
def remembering() -> Iterator[None]:
    """What is parsed within is not parsed again, until a later such block has done without it.

    The daemon reads its files at every pass. A cache of fixed length would fill with old edits.
    """
    _being_remembered.append({})
    try:
        yield
    finally:
        _remembered.clear()
        _remembered.update(_being_remembered.pop())


def parse(data: bytes, file: str) -> Document:
    try:
        outcome = _remembered.get((data, file)) or _parse(data, file)
    except ConfigError as error:
        outcome = error.problems
    for outcomes in _being_remembered:
        outcomes[data, file] = outcome
    if isinstance(outcome, list):
        raise ConfigError(outcome)
    return outcome


def _parse(data: bytes, file: str) -> Document:
    text = _text(data, file)
    outline = _Outline(text, file)
    try:
        return Document(_plain(tomlkit.parse(text)), Lines(outline.lines, outline.long_strings))
    except (TOMLKitError, ValueError, RecursionError) as error:
        raise ConfigError([_syntax_problem(error, text, file, outline)]) from None


def _text(data: bytes, file: str) -> str:
    if len(data) > MOST_BYTES:
        message = "the file is larger than 1 MiB; shorten it with groups and hostlists"
        raise ConfigError([Problem(file, None, message)])
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError([Problem(file, line, "this is not UTF-8; save it as UTF-8")]) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, Float):
        # A Decimal keeps the digits as written, so that 3.10 is never 3.1.
        return Decimal(value.as_string())
    return value.unwrap() if isinstance(value, Item) else value


def _syntax_problem(error: Exception, text: str, file: str, outline: _Outline) -> Problem:
    line = error.line if isinstance(error, ParseError) else None
    message = re.sub(r"\.? at line \d+ col \d+$", "", str(error)).rstrip(".")
    if "already exists" in message or "Redefinition" in message:
        cure = (
            "set it once; write [[section]] each time to repeat a section, and quote dotted names"
        )
        return Problem(file, outline.redefined or line or 1, f"{message}; {cure}")
    # The line may be a secret that has lost its quotes, or a key file that a pattern matched.
    message = re.sub(r'(?s)^(Invalid key) ".*', r"\1", message)
    source = "".join(text.split("\n")[line - 1 : line])[:1000] if line else ""
    hints = (hint for sign, hint in _HINTS if re.search(sign, source))
    cure = next(hints, "check its quotes and brackets")
    return Problem(file, line or 1, f"not valid TOML: {message}; {cure}")


class _MalformedError(Exception):
    """The parser reports bad syntax; the outline only stops there."""


class _Outline:
    """The line of every key. tomlkit keeps no positions, and has no limits to refuse a file by."""

    def __init__(self, text: str, file: str) -> None:
        self.lines: dict[Path, int] = {}
        """Keys are in lower case."""
        self.long_strings: dict[Path, str] = {}
        self.redefined: int | None = None
        """The first line that sets what already has a value."""
        self._tokens = (match[0] for match in _TOKEN.finditer(text) if match[0][0] != "#")
        self._file = file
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
            cure = "put them under a [table.header] instead"
            self._refuse(f"more than {MOST_DOTTED_KEYS} dotted keys in one table; {cure}")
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
        elif self._token in _VALUE_ENDS:
            raise _MalformedError
        else:
            if self._token.startswith(("'''", '"""')):
                self.long_strings[path] = self._token
            while self._token not in _VALUE_ENDS:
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
            self._refuse(f"nested more than {MOST_NESTING} deep; no section needs that")
        if path in self._values:
            self.redefined = self.redefined or self._line
        self.lines.setdefault(path, self._line)
        return path

    def _refuse(self, message: str) -> NoReturn:
        raise ConfigError([Problem(self._file, self._line, message)])

    def _take(self, token: str) -> bool:
        if self._token != token:
            return False
        self._advance()
        return True

    def _advance(self) -> None:
        self._line += self._token.count("\n")
        self._token = next(self._tokens, "")
