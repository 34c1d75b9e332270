"""Pictures that a kind attaches to its plan. The command line decides on colour."""

from __future__ import annotations

from typing import Literal, NamedTuple

Tone = Literal["plain", "faint", "strong", "added", "removed", "attention", "marked", "verbatim"]


class Span(NamedTuple):
    text: str
    tone: Tone = "plain"


Line = tuple[Span, ...]
Figure = tuple[Line, ...]

VERBATIM = Span("", "verbatim")
"""A line that has this among its spans is printed as it is, however narrow the terminal."""


def plain(line: Line) -> str:
    return "".join(span.text for span in line)
