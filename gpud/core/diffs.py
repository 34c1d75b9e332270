"""Unified diffs, as `patch` reads them, in a time that grows no faster than the texts.

difflib takes half a minute for 20,000 lines of which every other one has changed.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

_NO_NEWLINE = "\n\\ No newline at end of file\n"
_CONTEXT = 3
# Finding the shortest diff takes the product of two lengths, so it is found for this many lines
# at a time. Longer texts get a diff that is right, but may be longer than it need be.
_WINDOW = 4096

_Change = tuple[int, int, int, int]
"""Where the old lines begin and end, and where those that replace them do."""


def unified(name: str, before: str | None, after: str | None) -> str:
    """None stands for a file that is not there."""
    if before == after:
        return ""
    old_name, new_name = (
        "/dev/null" if text is None else _quoted(name) for text in (before, after)
    )
    # An empty file has no line for a hunk, so the header alone says that it comes or goes.
    parts = [f"--- {old_name}\n+++ {new_name}\n"]
    old, new = _lines(before), _lines(after)
    for changes in _hunks(_changes(old, new)):
        parts += _hunk_text(changes, old, new)
    return "".join(parts)


def _quoted(name: str) -> str:
    """A newline in a name would end the header. `patch` reads C's escapes between quotes."""
    if name.isprintable():
        return name
    octets = name.encode(errors="surrogateescape").decode("latin-1")
    escaped = re.sub(r'[^ -~]|["\\]', lambda match: f"\\{ord(match[0]):03o}", octets)
    return f'"{escaped}"'


def _lines(text: str | None) -> list[str]:
    """Only a newline ends a line: `splitlines` would also break at a form feed."""
    lines: list[str] = re.findall(r"[^\n]*\n|[^\n]+", text or "")
    if lines and not lines[-1].endswith("\n"):
        lines[-1] += _NO_NEWLINE
    return lines


def _changes(old: Sequence[str], new: Sequence[str]) -> Iterator[_Change]:
    old_at = new_at = 0
    for old_next, new_next in _kept_lines(old, new):
        if old_next > old_at or new_next > new_at:
            yield old_at, old_next, new_at, new_next
        old_at, new_at = old_next + 1, new_next + 1
    if old_at < len(old) or new_at < len(new):
        yield old_at, len(old), new_at, len(new)


def _kept_lines(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Each unchanged line's place in both texts."""
    # A line that only one text has cannot be kept, so the search need not see it.
    in_new = set(new)
    numbers = {line: number for number, line in enumerate(dict.fromkeys(old)) if line in in_new}
    old_places = [place for place, line in enumerate(old) if line in numbers]
    new_places = [place for place, line in enumerate(new) if line in numbers]
    old_numbers = [numbers[old[place]] for place in old_places]
    new_numbers = [numbers[new[place]] for place in new_places]
    for old_at, new_at, size in _common_runs(old_numbers, new_numbers):
        yield from zip(
            old_places[old_at : old_at + size], new_places[new_at : new_at + size], strict=True
        )


def _common_runs(old: list[int], new: list[int]) -> Iterator[tuple[int, int, int]]:
    """Where each begins in both lists, and its length."""
    if old == new:
        yield 0, 0, len(old)
        return
    from rapidfuzz.distance import LCSseq

    old_at = new_at = 0
    half = _WINDOW // 2
    while old_at < len(old) and new_at < len(new):
        old_base, new_base = old_at, new_at
        is_last = max(len(old) - old_at, len(new) - new_at) <= _WINDOW
        edits = LCSseq.editops(old[old_at : old_at + _WINDOW], new[new_at : new_at + _WINDOW])
        # The last block only marks the end.
        for run in edits.as_matching_blocks()[:-1]:
            yield old_base + run.a, new_base + run.b, run.size
            old_at, new_at = old_base + run.a + run.size, new_base + run.b + run.size
            # What lies near a window's edge is judged better by the next window.
            if not is_last and max(old_at - old_base, new_at - new_base) >= half:
                break
        else:
            if is_last:
                return
            # Little matches here, most likely because the longer text has lines of its own.
            if len(old) - old_at > len(new) - new_at:
                old_at += half
            else:
                new_at += half


def _hunks(changes: Iterator[_Change]) -> Iterator[list[_Change]]:
    """Changes whose contexts touch share a hunk."""
    hunk: list[_Change] = []
    for change in changes:
        if hunk and change[0] - hunk[-1][1] > 2 * _CONTEXT:
            yield hunk
            hunk = []
        hunk.append(change)
    if hunk:
        yield hunk


def _hunk_text(changes: list[_Change], old: list[str], new: list[str]) -> Iterator[str]:
    (old_begin, _, new_begin, _), (_, old_end, _, new_end) = changes[0], changes[-1]
    above, below = min(_CONTEXT, old_begin), min(_CONTEXT, len(old) - old_end)
    at, end = old_begin - above, old_end + below
    yield f"@@ -{_range(at, end)} +{_range(new_begin - above, new_end + below)} @@\n"
    for old_begin, old_end, new_begin, new_end in changes:
        yield _marked(" ", old[at:old_begin])
        yield _marked("-", old[old_begin:old_end])
        yield _marked("+", new[new_begin:new_end])
        at = old_end
    yield _marked(" ", old[at:end])


def _marked(mark: str, lines: list[str]) -> str:
    return mark + mark.join(lines) if lines else ""


def _range(begin: int, end: int) -> str:
    """An empty range is named by the line before it."""
    if end - begin == 1:
        return str(end)
    return f"{begin + 1 if end > begin else begin},{end - begin}"
