"""MIG by exhaustive search over the simulator's own tables. Shares nothing with the planner."""

from collections import Counter
from functools import cache
from itertools import combinations

from gpud.sim.boards import gpu_models

ALIGNED_SIZE = {1: 1, 2: 2, 3: 4, 4: 4, 7: 8}


@cache
def rows(model):
    return {row["name"]: row for row in gpu_models()[model]["profiles"]}


def compute_size(model, slices):
    return ALIGNED_SIZE[slices] if gpu_models()[model].get("aligns_computes") else slices


def compute_starts(model, instance_slices, slices):
    if (slices, instance_slices) == (3, 4):
        return []
    stride = ALIGNED_SIZE[slices] if gpu_models()[model].get("aligns_computes") else 1
    return list(range(0, instance_slices - slices + 1, stride))


def has_room(model, instance_slices, missing, placed=()):
    """Whether computes of the `missing` slices fit beside those `placed`, as (slices, start)."""
    if not missing:
        return True
    for start in compute_starts(model, instance_slices, missing[0]):
        grown = [*placed, (missing[0], start)]
        apart = disjoint((at, compute_size(model, slices)) for slices, at in grown)
        if apart and has_room(model, instance_slices, missing[1:], grown):
            return True
    return False


def disjoint(spans):
    covered = [slot for start, size in spans for slot in range(start, start + size)]
    return len(covered) == len(set(covered))


def legal(model, placed):
    """`placed` holds (name, start)."""
    names = [name for name, _ in placed]
    greedy = any(name.endswith("+me.all") for name in names)
    return (
        disjoint((start, rows(model)[name]["size"]) for name, start in placed)
        and all(start in rows(model)[name]["starts"] for name, start in placed)
        and all(count <= rows(model)[name]["most"] for name, count in Counter(names).items())
        and not (greedy and sum(not name.endswith("-me") for name in names) > 1)
    )


@cache
def layouts(model, wanted):
    """Every legal way to place `wanted`, a tuple of (name, split, pinned start or None)."""
    found = {frozenset()}
    for name, split, pin in wanted:
        found = {
            layout | {(name, start, split)}
            for layout in found
            for start in rows(model)[name]["starts"]
            if pin in (None, start)
            and legal(model, [(n, s) for n, s, _ in layout] + [(name, start)])
        }
    return found


def maximal_layouts(model, names):
    spots = [(name, start) for name in names for start in rows(model)[name]["starts"]]
    found, frontier = set(), {frozenset()}
    while frontier:
        grown = {
            layout: {layout | {spot} for spot in spots if legal(model, [*layout, spot])}
            for layout in frontier
        }
        found |= {layout for layout, larger in grown.items() if not larger}
        frontier = set().union(*grown.values())
    return sorted(sorted(layout) for layout in found)


def least_harm(gpu, wanted, busy):
    """The fewest (instances, computes) destroyed, or None if a `busy` (instance id, compute id)
    would have to go."""
    costs = []
    for layout in layouts(gpu.model, wanted):
        splits = {(name, start): split for name, start, split in layout}
        lost = [
            _computes_lost(gpu, each, splits.get((each.profile, each.start), ()), busy)
            for each in gpu.instances
        ]
        if None not in lost:
            gone = sum((each.profile, each.start) not in splits for each in gpu.instances)
            costs.append((gone, sum(lost)))
    return min(costs, default=None)


def _computes_lost(gpu, instance, split, busy):
    slices = rows(gpu.model)[instance.profile]["slices"]
    for lost in range(len(instance.computes) + 1):
        for kept in combinations(instance.computes, len(instance.computes) - lost):
            harmed = any((instance.id, c.id) in busy for c in instance.computes if c not in kept)
            sizes = Counter(compute.slices for compute in kept)
            if harmed or not sizes <= Counter(split):
                continue
            missing = list((Counter(split) - sizes).elements())
            if has_room(gpu.model, slices, missing, [(c.slices, c.start) for c in kept]):
                return lost
    return None


def satisfies(gpu, wanted):
    """`wanted` is None for MIG off."""
    if (gpu.mig, gpu.pending_mig) != (wanted is not None,) * 2:
        return False
    live = frozenset(
        (each.profile, each.start, tuple(sorted((c.slices for c in each.computes), reverse=True)))
        for each in gpu.instances
    )
    return live in layouts(gpu.model, wanted or ())


@cache
def plain_layouts(model):
    """The full ones, of the profiles without a suffix."""
    return maximal_layouts(model, [name for name in rows(model) if name.endswith("gb")])
