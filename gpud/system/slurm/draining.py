"""The steps of a drain, and the wait for its jobs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from gpud.core.guards import Answer
from gpud.core.records import Pending
from gpud.core.steps import Blocker, Effect, Expected, ResourcePlan, Step
from gpud.core.targets import of_type
from gpud.system.conditions import CanReturnToService, DrainUnneeded
from gpud.system.slurm import actions
from gpud.system.slurm.drain import Drain
from gpud.system.slurm.installation import SLURMD
from gpud.system.slurm.spec import RESOURCE
from gpud.system.targets import UnitStop
from gpud.system.wording import abridged


def drained_for(plan: ResourcePlan, drain: Drain, why: str, *, registers: bool) -> Answer:
    """`registers` says that slurmd must restart afterwards, to find the new devices."""
    if blocker := _obstacle(drain):
        return Answer(blockers=(blocker,))
    jobs = drain.slurm.jobs
    reason = f"{why}; running now: {drain.slurm.name_jobs()}" if jobs else why
    if drain.under_way or drain.foreign:
        first = _check(plan.resource, drain, reason, registers)
    else:
        first = replace(
            drain_node(plan.resource, reason, actions.DrainNode(drain.node)),
            schedules=(drain.need_of(plan.resource, drain.slurm.read_at),),
            replan=True,
        )
    needs = (CanReturnToService(),) if registers else ()
    first = replace(first, subject=_own_purpose(plan.resource), needs=needs)
    consented = all(step.consents <= drain.context.allow for step in (first, *plan.steps))
    # A daemon with fewer consents must not lift the drain under an `apply` that waits.
    if not jobs or not (drain.under_way or (drain.foreign and consented)):
        return Answer(first=(first,))
    return Answer(
        blockers=(_waiting(plan.steps if consented else (), drain),),
        withholds=(DrainUnneeded(),),
        schedules=(drain.need_of(plan.resource, drain.since),) if drain.under_way else (),
    )


def drain_node(resource: str, reason: str, effect: Effect | Expected) -> Step:
    purpose = _own_purpose(resource)
    told = "drain-node", f"drain this node in Slurm, and wait for its jobs{purpose}", reason
    return Step(RESOURCE, *told, effect, disrupts=(), subject=purpose, consent="drain")


def write_gres_conf(path: str, effect: Effect | Expected) -> Step:
    told = "write-gres-conf", f"write {path}", "it lists each device"
    return Step(RESOURCE, *told, effect, disrupts=())


def restart_slurmd(effect: Effect | Expected) -> Step:
    told = "restart-slurmd", "restart slurmd", "it finds the devices only when it starts"
    # The consent to drain covers it.
    return Step(RESOURCE, *told, effect, disrupts=(UnitStop(SLURMD, "restart", consent=None),))


def undrain(effect: Effect | Expected) -> Step:
    told = "undrain-node", "undrain this node", "gpud drained it"
    return Step(RESOURCE, *told, effect, disrupts=())


def _check(resource: str, drain: Drain, reason: str, registers: bool) -> Step:
    if drain.foreign and not drain.overwritten:
        reason += f'; the drain is someone else\'s, and stays: "{drain.node.reason}"'
    schedules: list[Pending] = [drain.pending_restart] if registers else []
    if drain.under_way:
        schedules.append(drain.need_of(resource, drain.since))
    return Step(
        RESOURCE,
        "check-drained",
        "check that Slurm has drained this node" + _own_purpose(resource),
        reason,
        actions.RequireDrained(drain.node, drain.slurm.without_gpus),
        disrupts=(),
        # With it, a daemon whose change has failed does not drain the node for it again.
        consent=None if drain.under_way and "drain" not in drain.context.allow else "drain",
        schedules=tuple(schedules),
        # It changes nothing, so a second one in the same run is no sign of a failure.
        always=True,
    )


def _own_purpose(resource: str) -> str:
    # This one follows the GPUs' changes, so it must not be merged with the one before them.
    return ", for its GRES" if resource == RESOURCE else ""


def _obstacle(drain: Drain) -> Blocker | None:
    if jobs := drain.outlasting:
        return Blocker(
            f"it needs a drained node, and {abridged(jobs)} outlasted `drain_timeout`",
            "gpud drains again once that has ended; to wait for it, raise `drain_timeout`",
        )
    if drain.node.rebooting and not drain.node.out_of_service:
        reason = "Slurm is to reboot this node, and a drain would replace the reason for that"
        return Blocker(reason, "wait for the reboot", waiting=True)
    return None


def _waiting(then: Sequence[Step], drain: Drain) -> Blocker:
    if drain.ours:
        until = time.strftime("%Y-%m-%d %H:%M", time.localtime(drain.deadline))
        fix = f"gpud waits until {until}; to call it off, take the edit back and apply"
    else:
        fix = f'gpud carries on then, and leaves the drain ("{drain.node.reason}") in place'
    reason = f"the node is draining: waiting for {drain.slurm.name_jobs()} to end"
    harmful = [step for step in then if step.harms]
    if harmful:
        reason += f"; then it will {', '.join(map(_told, harmful))}"
    harms = tuple(harm for step in harmful for harm in step.harms)
    return Blocker(reason, fix, waiting=True, awaited=True, harms=harms)


def _told(step: Step) -> str:
    told = f"{step.summary} ({step.reason})" if step.consents else step.summary
    unnamed = [each.name for each in of_type(UnitStop, step.consequences) if each.name not in told]
    return f"{told} with {', '.join(unnamed)}" if unnamed else told
