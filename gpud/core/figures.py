"""Pictures that a kind attaches to its plan. The command line decides on colour."""

from __future__ import annotations

from typing import Literal, NamedTuple

Tone = Literal["plain", "faint", "strong", "added", "removed", "attention"]


class Span(NamedTuple):
    text: str
    tone: Tone = "plain"


Line = tuple[Span, ...]
Figure = tuple[Line, ...]
