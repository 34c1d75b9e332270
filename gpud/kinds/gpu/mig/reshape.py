"""The least harmful way from a GPU's instances to the wanted ones."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial

from gpud.host.nvml.model import AMPERE, Compute, Instance, Profile
from gpud.kinds.gpu.mig.computes import Split, best_to_keep, pack
from gpud.kinds.gpu.mig.names import split_name
from gpud.kinds.gpu.mig.placement import Want, arrange
from gpud.kinds.gpu.mig.wants import Resolved, UnfitError, require_room_when_aligned
from gpud.system.gpu.impact import DeviceId
from gpud.system.gpu.probe import Card, User

# What is worth sparing, least first. Any number of one never outweighs one of the next.
_LAST_APPLIED, _COMPUTE, _INSTANCE, _RESTART, _PROCESS, _PROTECTED = (
    1 << 24 * rank for rank in range(6)
)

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

    def lost_devices(self) -> frozenset[DeviceId]:
        return frozenset(
            (instance.id, each.id)
            for instance, compute in self.losses()
            for each in ([compute] if compute else instance.computes)
        )

    @property
    def adds(self) -> bool:
        return any(len(goal.kept) < len(goal.split) for goal in self.goals)


def reshape(
    card: Card,
    resolved: Resolved,
    last_applied: Collection[Placed],
    bound: Collection[tuple[DeviceId, bool]] = (),
    known: Collection[tuple[int, Split]] = (),
) -> Reshape:
    """`bound` has a device for each container on it, and whether a restart could replace it.

    `known` has the splits that GPUs of this model have taken, each with its instance's slices.
    """
    live = {(instance.profile.name, instance.start): instance for instance in card.gpu.instances}
    keepable: dict[Placed, tuple[Compute, ...] | None] = {}

    def compute_worth(instance: Instance, compute: Compute) -> int:
        mendable = [can for device, can in bound if device == (instance.id, compute.id)]
        containers = sum(_RESTART if can else _PROTECTED for can in mendable)
        return _COMPUTE + containers + _worth_of(card.users_of(instance, compute))

    def worth(want: Want, start: int) -> int:
        placed = want.profile.name, start, want.split
        total = _LAST_APPLIED if placed in last_applied else 0
        instance = live.get(placed[:2])
        if instance is None:
            return total
        if placed not in keepable:
            keepable[placed] = best_to_keep(instance, want.split, partial(compute_worth, instance))
        total += _INSTANCE + _worth_of(u for u in card.users_of(instance) if u.compute_id is None)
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


def _worth_of(users: Iterable[User]) -> int:
    return sum(_PROCESS if user.killable else _PROTECTED for user in users)
