"""The searches for the best places: of instances on a GPU, and of computes in an instance."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

from gpud.host.nvml.model import Compute, ComputeProfile, Instance, Profile

Split = tuple[int, ...]
"""The slices of each compute in an instance, largest first."""

Packing = tuple[tuple[ComputeProfile, int], ...]


class Want(NamedTuple):
    profile: Profile
    split: Split
    start: int | None = None
    label: str = ""
    """The slice's name."""


class Arrangement(NamedTuple):
    worth: int
    room: int
    wants: tuple[Want, ...]
    """Each with its start, in slot order."""


Worth = Callable[[Want, int], int]


def span(start: int, size: int) -> int:
    """The covered slots, as bits."""
    return ((1 << size) - 1) << start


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


def _largest_first(want: Want) -> tuple[int, str, Split, int, str]:
    start = -1 if want.start is None else want.start
    return -want.profile.size, want.profile.name, want.split, start, want.label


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


def split_of(instance: Instance) -> Split:
    return tuple(sorted((compute.profile.slices for compute in instance.computes), reverse=True))


def pack(instance: Instance, kept: Sequence[Compute], split: Split) -> Packing | None:
    """The computes to create beside `kept` so that the instance has `split`, if that can be."""
    missing = list(split)
    taken = 0
    for compute in kept:
        if compute.profile.slices not in missing:
            return None
        missing.remove(compute.profile.slices)
        taken |= span(compute.start, compute.profile.size)
    profiles = []
    for slices in missing:
        profile = _compute_profile(instance, slices)
        if profile is None or split.count(slices) > profile.most:
            return None
        profiles.append(profile)
    return _place(profiles, taken)


def best_to_keep(
    instance: Instance, split: Split, worth: Callable[[Compute], int]
) -> tuple[Compute, ...] | None:
    """The most valuable of the instance's computes that can stay on the way to `split`."""
    if split_of(instance) == split:
        return instance.computes
    worths = {compute.id: worth(compute) for compute in instance.computes}

    def rank(kept: tuple[Compute, ...]) -> tuple[int, list[int]]:
        return -sum([worths[compute.id] for compute in kept]), [compute.start for compute in kept]

    candidates = sorted(_subsets(instance.computes, split), key=rank)
    return next((kept for kept in candidates if pack(instance, kept, split) is not None), None)


def _subsets(computes: Sequence[Compute], split: Split) -> Iterator[tuple[Compute, ...]]:
    per_size = []
    for slices in sorted(set(split)):
        same = [compute for compute in computes if compute.profile.slices == slices]
        counts = range(split.count(slices) + 1)
        per_size.append([chosen for count in counts for chosen in combinations(same, count)])
    return (sum(parts, ()) for parts in product(*per_size))


def _compute_profile(instance: Instance, slices: int) -> ComputeProfile | None:
    offered = [profile for profile in instance.compute_profiles if profile.slices == slices]
    if slices == instance.profile.slices:
        # A double-memory 1g offers two full-size computes, and the first leaves SMs unused.
        return max(offered, key=lambda profile: profile.sms, default=None)
    return max(offered, key=lambda profile: profile.most, default=None)


def _place(profiles: Sequence[ComputeProfile], taken: int, after: int = -1) -> Packing | None:
    if not profiles:
        return ()
    first, *rest = profiles
    if not first.starts:
        return tuple((profile, 0) for profile in profiles)
    for start in first.starts:
        covered = span(start, first.size)
        if start > after and not covered & taken:
            others = _place(rest, taken | covered, start if rest[:1] == [first] else -1)
            if others is not None:
                return ((first, start), *others)
    return None
