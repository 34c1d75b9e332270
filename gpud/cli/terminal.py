"""Writing to a person's terminal, or to a program."""

from __future__ import annotations

import json
import os
import re
import select
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TextIO

from gpud.core.figures import Line, Span, Tone

JSON_FORMAT = 1

Text = Line | Span | str
"""One line: in several tones, in one, or plain."""

_COLOURS = {"faint": "2", "strong": "1", "added": "32", "removed": "31", "attention": "33"}
# Process names and the file's text must not move the cursor or forge a line.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def spans(line: Text) -> Line:
    if isinstance(line, str):
        return (Span(line),)
    return (line,) if isinstance(line, Span) else line


def indented(lines: Iterable[Text], width: int = 2) -> list[Line]:
    return [(Span(" " * width), *spans(line)) for line in lines]


def warning_lines(warnings: Iterable[str], label: str = "warning: ") -> list[Line]:
    return [(Span(label, "attention"), Span(text)) for text in warnings]


def print_lines(lines: Iterable[Text], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for line in lines:
        text = "".join(
            f"\x1b[{_COLOURS[tone]}m{printable(words)}\x1b[0m"
            if colour and tone in _COLOURS
            else printable(words)
            for words, tone in spans(line)
        )
        encoding = stream.encoding or "utf-8"
        print(text.rstrip().encode(encoding, "backslashreplace").decode(encoding), file=stream)
    stream.flush()


def print_json(result: Mapping[str, object]) -> None:
    print(json.dumps({"format": JSON_FORMAT, **result}, indent=2))


def note(line: Text) -> None:
    # A terminal that has gone away must not stop a change halfway.
    with suppress(OSError):
        print_lines([line], sys.stderr)


def can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def agrees(question: str) -> bool:
    print(f"\n{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def reader_has_gone() -> bool:
    """Without a terminal no SIGHUP comes when ssh ends, but the pipe to it breaks."""
    with suppress(OSError, ValueError):
        output = select.poll()
        output.register(sys.stdout, 0)
        return bool(output.poll(0))
    return False


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count} {noun if count == 1 else nouns or noun + 's'}"


def size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 5)
    return f"{count / 1024**power:.1f} {'KMGTP'[power - 1]}iB" if power else f"{count} B"


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], indent: str = "", tone: Tone = "faint"
) -> list[Line]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    texts = [indent + "  ".join(map(str.ljust, row, widths)) for row in (header, *rows)]
    return [(Span(texts[0].rstrip(), tone),), *((Span(text),) for text in texts[1:])]


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
