"""The steps that carry out a reshape."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from gpud.core.records import Pending
from gpud.core.steps import Step
from gpud.host.nvml.model import Identity, Instance
from gpud.kinds.gpu.mig import actions
from gpud.kinds.gpu.mig.computes import span, split_of
from gpud.kinds.gpu.mig.names import placed_name, slots, split_name
from gpud.kinds.gpu.mig.reshape import Goal, Reshape
from gpud.system.conditions import DeviceNodesMade
from gpud.system.gpu.probe import Card
from gpud.system.targets import MigInstance


class PendingDeviceNodes(Pending):
    action = "make-device-nodes"


DEVICE_NODES = PendingDeviceNodes.id_for("mig")


def removals(resource: str, card: Card, change: Reshape, enabled: bool) -> Iterator[Step]:
    gpu = card.gpu.identity
    assert gpu
    for instance in change.destroyed:
        name = placed_name(instance.profile, instance.start)
        yield Step(
            resource,
            "destroy-instance",
            f"destroy {name}",
            _why_destroyed(instance, change) if enabled else "MIG is to be off",
            actions.Destroy(gpu, instance),
            undo=actions.PutBack(gpu, instance),
            disrupts=(MigInstance(card, name, instance),),
            subject=name,
        )
    for goal in change.goals:
        for compute in goal.dropped:
            assert goal.existing
            whole = placed_name(goal.profile, goal.start)
            name = f"compute instance {compute.id} ({compute.profile.slices}c) of {whole}"
            yield Step(
                resource,
                "destroy-compute",
                f"destroy {name}",
                _why_resplit(goal),
                actions.Destroy(gpu, goal.existing, compute),
                undo=actions.PutBack(gpu, goal.existing),
                disrupts=(MigInstance(card, whole, goal.existing, compute.id),),
                subject=name,
            )


def additions(resource: str, gpu: Identity, change: Reshape, makes_nodes: bool) -> Iterator[Step]:
    for goal in change.goals:
        name = placed_name(goal.profile, goal.start)
        missing = list(
            (Counter(goal.split) - Counter(c.profile.slices for c in goal.kept)).elements()
        )
        if goal.existing is None:
            split = "" if goal.split == (goal.profile.slices,) else f" as {split_name(goal.split)}"
            told = "create-instance", f"create {name}{split}", _counts(goal.profile.name, change)
        elif missing:
            told = "create-compute", f"create {split_name(missing)} in {name}", _why_resplit(goal)
        else:
            continue
        effect = actions.Create(gpu, goal.profile, goal.start, goal.split)
        nodes = (PendingDeviceNodes(resource="mig"),) if makes_nodes else ()
        yield Step(resource, *told, effect, disrupts=(), subject=name, schedules=nodes)


def make_device_nodes() -> Step:
    return Step(
        "mig",
        DEVICE_NODES.action,
        "make the device nodes",
        "new instances have none yet",
        actions.MakeDeviceNodes(),
        disrupts=(),
        provides=(DeviceNodesMade(),),
        completes=(DEVICE_NODES,),
        always=True,
    )


def _why_destroyed(instance: Instance, change: Reshape) -> str:
    new = [goal for goal in change.goals if goal.existing is None]
    again = [goal for goal in new if goal.profile == instance.profile]
    if not again:
        return _counts(instance.profile.name, change)
    covered = span(instance.start, instance.profile.size)
    for goal in new:
        if covered & span(goal.start, goal.profile.size):
            return f"it is in the way of {placed_name(goal.profile, goal.start)}"
    return f"the file needs it at {slots(again[0].profile, again[0].start)}"


def _counts(name: str, change: Reshape) -> str:
    goals = [goal for goal in change.goals if goal.profile.name == name]
    destroyed = sum(instance.profile.name == name for instance in change.destroyed)
    present = destroyed + sum(goal.existing is not None for goal in goals)
    if present == len(goals):
        return "it moves here"
    return f"{len(goals) or 'none'} wanted, {present or 'none'} there"


def _why_resplit(goal: Goal) -> str:
    assert goal.existing
    there = split_name(split_of(goal.existing)) or "no compute instance"
    return f"{split_name(goal.split)} wanted, {there} there"
