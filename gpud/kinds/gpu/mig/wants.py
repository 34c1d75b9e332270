"""From the instances that an entry asks for to those of one GPU's table, or to why not."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from gpud.host.nvml.model import Profile
from gpud.kinds.gpu.mig.computes import Split, aligned_size
from gpud.kinds.gpu.mig.fit import explain_misfit, fits
from gpud.kinds.gpu.mig.names import Name, find_profile, split_name
from gpud.kinds.gpu.mig.placement import Want


class Request(NamedTuple):
    name: Name
    start: int | None = None
    compute: Split | None = None


class Resolved(NamedTuple):
    table: tuple[Profile, ...]
    options: tuple[tuple[Want, ...], ...]
    """Each satisfies the entry. They differ in how counted computes share their instances."""


class UnfitError(Exception):
    def __init__(self, reason: str, fix: str) -> None:
        self.reason = reason
        self.fix = fix


def resolve_any(requests: Sequence[Request], tables: Sequence[tuple[Profile, ...]]) -> Resolved:
    """Uses the first table that serves, and complains about the first if none does."""
    errors = []
    for table in tables:
        try:
            return _resolve(requests, table)
        except UnfitError as error:
            errors.append(error)
    raise errors[0]


def require_room_when_aligned(profile: Profile, split: Split) -> None:
    """For GPUs after Ampere, where no live instance can be asked how it splits."""
    needed, room = sum(map(aligned_size, split)), aligned_size(profile.slices)
    if needed > room:
        raise UnfitError(
            f"{profile.name} cannot be split as {split_name(split)}: this GPU aligns compute "
            f"instances, so these cover {needed} slots, and it has {room}",
            f"leave one out, as in {split_name(split[:-1])}, or use smaller ones",
        )


def _resolve(requests: Sequence[Request], table: tuple[Profile, ...]) -> Resolved:
    whole = []
    counted: dict[Profile, list[int]] = defaultdict(list)
    for name, start, compute in requests:
        profile = find_profile(name, table)
        if profile is None:
            raise _no_such_profile(name, table)
        if name.compute and start is None:
            counted[profile].append(name.compute)
        else:
            split = compute or (name.compute or profile.slices,)
            whole.append(Want(profile, tuple(sorted(split, reverse=True)), start))
    groupings = [
        [[Want(profile, split) for split in splits] for splits in _groupings(sizes, profile)]
        for profile, sizes in sorted(counted.items())
    ]
    options = tuple(
        (*whole, *(want for grouping in choice for want in grouping))
        for choice in product(*groupings)
    )
    # The options hold the same instances, so one of them stands for all.
    if not fits(options[0], table):
        raise UnfitError(*explain_misfit(options[0], table))
    return Resolved(table, options)


def _groupings(sizes: list[int], profile: Profile) -> list[tuple[Split, ...]]:
    """Every way to put these computes into the fewest instances, fullest first."""
    sizes = sorted(sizes, reverse=True)
    if sum(sizes) > profile.most * profile.slices:
        raise UnfitError(
            f"those compute instances need {sum(sizes)} slices of {profile.name}, and "
            f"{profile.most} x {profile.name} is the most that fits",
            f"ask for at most {profile.most * profile.slices} slices",
        )
    found = set(_distribute(sizes, (), profile.slices))
    fewest = min(map(len, found))
    return sorted((splits for splits in found if len(splits) == fewest), reverse=True)


def _distribute(
    sizes: list[int], splits: tuple[Split, ...], capacity: int
) -> Iterator[tuple[Split, ...]]:
    if not sizes:
        yield tuple(sorted(splits, reverse=True))
        return
    for split in {*splits, ()}:
        if sum(split) + sizes[0] <= capacity:
            others = tuple((Counter(splits) - Counter([split])).elements())
            yield from _distribute(sizes[1:], (*others, (*split, sizes[0])), capacity)


def _no_such_profile(name: Name, table: Sequence[Profile]) -> UnfitError:
    reason = f"there is no profile {name.instance}"
    largest = max(table, key=lambda profile: profile.memory_mib)
    if name.slices > largest.slices or (name.gigabytes or 0) * 1024 > 1.1 * largest.memory_mib:
        reason += f" (an instance cannot span GPUs, so {largest.name} is the largest)"
    ordered = sorted(table, key=lambda profile: (profile.slices, profile.memory_mib, profile.name))
    offered = ", ".join(profile.name for profile in ordered)
    return UnfitError(reason, f'use one of {offered}, or a short name like "1g"')
