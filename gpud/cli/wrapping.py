"""Breaking a line of prose at a terminal's edge, but never inside something to be copied."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator

from gpud.core.figures import Line, Span, plain

_WORD = re.compile(
    r"""(?:
        `[^`]*`                                # a command
      | "/[^"]*" | (?<!\w)'/[^']*'             # a path in quotes
      | (?<=\w)\[/[^\]]*\]                     # a path in an address
      | (?<![\w-])--(?:gpus|allow|only|skip)\ (?=[^ ])
      | (?<![\w-])--[a-z-]+\ (?=[A-Z\d/])      # another option and its value
      | \{\ [^{}]*\ \}                         # a table in TOML
      | \ =\ (?=[^ ])                          # a key and its value
      | (?<![^ (])\d+\ (?:in\ )?(?=[a-z])      # a count and what it counts
      | [^ ]
    )+""",
    re.VERBOSE,
)
# A step's mark, "warning: ", "[3/11] " or a first column: further lines begin under what follows.
_LABEL = re.compile(r" *(?:[-+~#] |[A-Za-z]+: |\[\d+/\d+\] |\S+(?: \S+){0,2}? {2,})")
_GAP = re.compile(r" {2,}")
_DEEPEST_LABEL = 24


def columns(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(each) in "WF" else 1
        for each in text
        if not unicodedata.combining(each)
    )


def words(text: str) -> list[str]:
    """The pieces that are never split."""
    return _WORD.findall(text)


def wrapped(line: Line, width: int) -> list[Line]:
    text = plain(line).rstrip(" ")
    if columns(text) <= width:
        return [line]
    start = len(text) - len(text.lstrip(" "))
    hang = start + 2
    if (label := _LABEL.match(text)) and label.end() <= min(_DEEPEST_LABEL, width // 3):
        start = label.end()
        hang = columns(label[0])
    # Padding that lines a column up is given up before the line is broken.
    gap, excess = _GAP.search(text, start), columns(text) - width
    if gap and len(gap[0]) - excess >= 2:
        return [(*part(line, 0, gap.end() - excess), *part(line, gap.end(), len(text)))]
    rows = []
    for begin, end in _breaks(text, start, width, hang):
        # A long word moves left, if that keeps it on one row.
        room = width - columns(text[begin:end])
        margin = " " * (min(hang, room) if room >= 0 else hang)
        if text.startswith("# "):
            # It is a comment, and must still be one when it is pasted.
            margin = "# "
        rows.append((Span(margin if begin else ""), *part(line, begin, end)))
    return rows


def filled(text: str, width: int) -> list[str]:
    """Plain text in a column of its own."""
    return [text[begin:end] for begin, end in _breaks(text, 0, width, 0)]


def _breaks(text: str, start: int, width: int, hang: int) -> Iterator[tuple[int, int]]:
    """Where each row begins and ends. The label before `start` counts as one word."""
    begin, end, room = 0, len(text[:start].rstrip(" ")), width
    for word in _WORD.finditer(text, start):
        reach = word.end()
        if end > start and word.start() - end > 1:
            # A new column, such as a step's reason, is better moved down whole than broken.
            gap = _GAP.search(text, reach)
            reach = gap.start() if gap else len(text)
        needed = columns(text[begin:reach])
        stays_by_label = end <= start and columns(word[0]) > width
        if end > begin and needed > room and not stays_by_label:
            yield begin, end
            begin, room = word.start(), width - hang
        end = word.end()
    yield begin, end


def part(line: Line, begin: int, end: int) -> Line:
    parts = []
    for text, tone in line:
        if piece := text[max(begin, 0) : max(end, 0)]:
            parts.append(Span(piece, tone))
        begin, end = begin - len(text), end - len(text)
    return tuple(parts)
