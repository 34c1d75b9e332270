"""From the bytes of a file to plain data."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

import tomlkit
from tomlkit.exceptions import ParseError, TOMLKitError
from tomlkit.items import Float, Item

from gpud.config.outline import LimitError, Outline
from gpud.config.problems import ConfigError, Problem, Report
from gpud.system.text import decode

MOST_BYTES = 1 << 20

_HINTS = (
    (r"[\x00-\x08\x0e-\x1f]", "remove the control characters, such as pasted colour codes"),
    (r"^(<{7}|={7}|>{7})", "finish the merge that left this marker"),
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


def parse(data: bytes, file: str) -> tuple[dict[str, Any], Report]:
    text = _text(data, file)
    try:
        outline = Outline(text)
    except LimitError as error:
        raise ConfigError([Problem(file, error.line, error.message)]) from None
    try:
        return _plain(tomlkit.parse(text)), Report(file, outline.lines)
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


def _syntax_problem(error: Exception, text: str, file: str, outline: Outline) -> Problem:
    line = error.line if isinstance(error, ParseError) else None
    message = re.sub(r"\.? at line \d+ col \d+$", "", str(error)).rstrip(".")
    if "already exists" in message or "Redefinition" in message:
        cure = (
            "set it once; write [[section]] each time to repeat a section, and quote dotted names"
        )
        return Problem(file, outline.redefined or line or 1, f"{message}; {cure}")
    source = "".join(text.split("\n")[line - 1 : line])[:1000] if line else ""
    hints = (hint for sign, hint in _HINTS if re.search(sign, source))
    cure = next(hints, "check its quotes and brackets")
    return Problem(file, line or 1, f"not valid TOML: {message}; {cure}")
