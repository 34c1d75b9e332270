"""Fitting compute instances inside one GPU instance."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product

from gpud.host.nvml.model import Compute, ComputeProfile, Instance
from gpud.kinds.gpu.mig.names import split_name

Split = tuple[int, ...]
"""The slices of each compute in an instance, largest first."""

Packing = tuple[tuple[ComputeProfile, int], ...]


def span(start: int, size: int) -> int:
    """The covered slots, as bits."""
    return ((1 << size) - 1) << start


def split_problem(slices: int, split: Sequence[int]) -> str | None:
    """What can be told without a live instance, which alone can list its compute profiles."""
    sizes = [size for size in (1, 2, 3, 4) if size < slices and (size, slices) != (3, 4)] + [slices]
    if not split:
        return "an instance without a compute instance can run nothing; leave `compute` out"
    if wrong := [size for size in split if size not in sizes]:
        offered = ", ".join(f"{size}c" for size in sizes)
        return f"a {slices}g instance has no {wrong[0]}c compute instance; it offers {offered}"
    if sum(split) > slices:
        return f"{split_name(split)} needs {sum(split)} slices, and a {slices}g has {slices}"
    return None


def aligned_size(slices: int) -> int:
    """After Ampere, an instance or compute covers the next power of two of the 8 compute slots."""
    return 1 << (slices - 1).bit_length()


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
