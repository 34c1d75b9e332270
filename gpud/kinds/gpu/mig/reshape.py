"""The least harmful way from a GPU's instances to the wanted ones."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from gpud.core.targets import Workload, of_type
from gpud.host.nvml.model import AMPERE, Compute, Instance, Profile
from gpud.kinds.gpu.mig.computes import Split, best_to_keep, pack
from gpud.kinds.gpu.mig.names import split_name
from gpud.kinds.gpu.mig.placement import Want, arrange
from gpud.kinds.gpu.mig.wants import Resolved, UnfitError, require_room_when_aligned
from gpud.system.gpu.probe import Card
from gpud.system.targets import GpuPart

# What is worth sparing, least first. Any number of one never outweighs one of the next.
_LAST_APPLIED, _COMPUTE, _INSTANCE, _RESTART, _PROCESS, _PROTECTED = (
    1 << 24 * rank for rank in range(6)
)

_BY_CONSENT: dict[str | None, int] = {"containers": _RESTART, "kill": _PROCESS}

Placed = tuple[str, int, Split]
"""An instance as the ledger remembers it: profile name, start and split."""


@dataclass(frozen=True)
class Goal:
    """One instance of the final layout."""

    profile: Profile
    start: int
    split: Split
    existing: Instance | None = None
    kept: tuple[Compute, ...] = ()

    @property
    def dropped(self) -> tuple[Compute, ...]:
        computes = self.existing.computes if self.existing else ()
        return tuple(compute for compute in computes if compute not in self.kept)

    @property
    def reached(self) -> bool:
        return not self.dropped and len(self.kept) == len(self.split)


@dataclass(frozen=True)
class Reshape:
    goals: tuple[Goal, ...]
    destroyed: tuple[Instance, ...]

    def losses(self) -> list[tuple[Instance, Compute | None]]:
        resplit = [
            (goal.existing, each) for goal in self.goals if goal.existing for each in goal.dropped
        ]
        return [*((instance, None) for instance in self.destroyed), *resplit]

    @property
    def adds(self) -> bool:
        return any(len(goal.kept) < len(goal.split) for goal in self.goals)


def reshape(
    card: Card,
    resolved: Resolved,
    last_applied: Collection[Placed],
    work: Collection[Workload] = (),
    known: Collection[tuple[int, Split]] = (),
) -> Reshape:
    """`known` has the splits that GPUs of this model have taken, with their instances' slices."""
    live = {(instance.profile.name, instance.start): instance for instance in card.gpu.instances}
    keepable: dict[Placed, tuple[Compute, ...] | None] = {}

    held = [
        (part, _BY_CONSENT.get(workload.consent, _PROTECTED))
        for workload in work
        for part in of_type(GpuPart, workload.holds)
        if part.gpu == card.number
    ]

    def work_on(instance: Instance, *compute_ids: int | None) -> int:
        return sum(
            weight
            for part, weight in held
            if part.instance_id in (None, instance.id) and part.compute_id in compute_ids
        )

    def compute_worth(instance: Instance, compute: Compute) -> int:
        return _COMPUTE + work_on(instance, None, compute.id)

    def worth(want: Want, start: int) -> int:
        placed = want.profile.name, start, want.split
        total = _LAST_APPLIED if placed in last_applied else 0
        instance = live.get(placed[:2])
        if instance is None:
            return total
        if placed not in keepable:
            keepable[placed] = best_to_keep(instance, want.split, partial(compute_worth, instance))
        total += _INSTANCE + work_on(instance, None)
        return total + sum(compute_worth(instance, compute) for compute in keepable[placed] or ())

    arrangements = [arrange(option, resolved.table, worth) for option in resolved.options]
    best = max(filter(None, arrangements), key=lambda found: (found.worth, found.room))
    goals = []
    for profile, split, start in best.wants:
        assert start is not None
        kept = keepable.get((profile.name, start, split)) or ()
        goals.append(Goal(profile, start, split, live.pop((profile.name, start), None), kept))
    change = Reshape(tuple(goals), tuple(live.values()))
    for goal in goals:
        is_known = (goal.profile.slices, goal.split) in known
        # What has worked is tried again, unless the driver says no and trying would destroy.
        if not goal.reached and (change.losses() or not is_known):
            _require_split(card, goal, is_known)
    return change


def _require_split(card: Card, goal: Goal, is_known: bool) -> None:
    """The driver would refuse only once the old layout is gone, so this has to be known before."""
    alike = [each for each in card.gpu.instances if each.profile == goal.profile]
    if alike and pack(alike[0], (), goal.split) is None:
        raise UnfitError(
            f"the driver cannot split {goal.profile.name} as {split_name(goal.split)}",
            "see `nvidia-smi mig -lcip`, and change `compute`",
        )
    driver_tells = alike and all(profile.starts for profile in alike[0].compute_profiles)
    assert card.gpu.identity
    if not (is_known or driver_tells) and card.gpu.identity.architecture != AMPERE:
        require_room_when_aligned(goal.profile, goal.split)
