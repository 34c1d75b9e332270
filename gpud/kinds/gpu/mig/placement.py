"""The search for the best placement of a set of instances on one GPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from gpud.host.nvml.model import Profile
from gpud.kinds.gpu.mig.computes import Split, span


class Want(NamedTuple):
    profile: Profile
    split: Split
    start: int | None = None


class Arrangement(NamedTuple):
    worth: int
    room: int
    wants: tuple[Want, ...]
    """Each with its start, in slot order."""


Worth = Callable[[Want, int], int]


def arrange(
    wants: Sequence[Want], table: Sequence[Profile], worth: Worth = lambda want, start: 0
) -> Arrangement | None:
    """Exact: the most worth, then the most room for later instances, then the lowest slots."""
    groups = sorted(Counter(wants).items(), key=lambda group: _largest_first(group[0]))
    # For each set of covered slots: the best way found to cover it, as (-worth, starts).
    best: dict[int, tuple[int, tuple[int, ...]]] = {0: (0, ())}
    for want, count in groups:
        choices = list(_choices(want, count, worth))
        reached: dict[int, tuple[int, tuple[int, ...]]] = {}
        for taken, (cost, starts) in best.items():
            for covered, gain, chosen in choices:
                if not covered & taken:
                    way = cost - gain, starts + chosen
                    if way < reached.setdefault(taken | covered, way):
                        reached[taken | covered] = way
        best = reached
    if not best:
        return None
    spots = [(span(start, each.size), each.slices) for each in table for start in each.starts]
    least = min(cost for cost, _ in best.values())
    crowding, starts = min(
        (-sum([slices for covered, slices in spots if not covered & taken]), starts)
        for taken, (cost, starts) in best.items()
        if cost == least
    )
    ordered = [want for want, count in groups for _ in range(count)]
    placed = sorted(zip(starts, ordered, strict=True), key=lambda pair: pair[0])
    return Arrangement(-least, -crowding, tuple(want._replace(start=at) for at, want in placed))


def _largest_first(want: Want) -> tuple[int, str, Split, int]:
    return (
        -want.profile.size,
        want.profile.name,
        want.split,
        -1 if want.start is None else want.start,
    )


def _choices(want: Want, count: int, worth: Worth) -> Iterator[tuple[int, int, tuple[int, ...]]]:
    size = want.profile.size
    gains = {at: worth(want, at) for at in want.profile.starts if want.start in (None, at)}
    for starts in combinations(gains, count):
        covered = gain = 0
        for start in starts:
            covered |= span(start, size)
            gain += gains[start]
        if covered.bit_count() == size * count:
            yield covered, gain, starts
