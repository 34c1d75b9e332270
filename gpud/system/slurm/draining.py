"""What a change needs of Slurm first: a drained node on which no GPU job is left."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpud.core.kind import Context
from gpud.core.steps import Blocker, ResourcePlan, Step
from gpud.host.errors import MissingToolError
from gpud.system.slurm import actions, gres, steps
from gpud.system.slurm.drain import CAN_RETURN, RESTART, STILL_NEEDED, Drain, undrain_debt
from gpud.system.slurm.jobs import Slurm
from gpud.system.slurm.spec import RESOURCE, settings
from gpud.system.wording import abridged


@dataclass(frozen=True)
class Disruption:
    why: str
    takes_away: bool
    """It removes something that a job could hold. Otherwise it only adds devices."""
    changes_devices: bool
    """Those that `[slurm] gpus` gives to Slurm."""


def needs_drain(disruption: Disruption | None, slurm: Slurm, context: Context) -> bool:
    if disruption is None or slurm.node is None:
        return False
    return disruption.takes_away or (
        disruption.changes_devices and gres.has_gpus(slurm.node, context)
    )


def is_behind_drain(plan: ResourcePlan) -> bool:
    return STILL_NEEDED in plan.provides or any(step.resource == RESOURCE for step in plan.steps)


def unable_to_return(plan: ResourcePlan, why: Blocker) -> ResourcePlan:
    """A change that would leave the node drained for good does not begin."""
    return _held(replace(plan, figure=()), why) if is_behind_drain(plan) and plan.steps else plan


def within_drain(
    plan: ResourcePlan, disruption: Disruption, slurm: Slurm, context: Context
) -> ResourcePlan:
    if slurm.node is None:
        blocker = _without_controller(disruption, slurm)
        return _held(plan, blocker) if blocker else plan
    if not needs_drain(disruption, slurm, context):
        return plan
    drain = Drain(slurm.node, slurm, context)
    registers = disruption.changes_devices and gres.has_gpus(slurm.node, context)
    shown = (*plan.steps, *_afterwards(drain, registers))
    return once_drained(replace(plan, steps=shown), drain, disruption.why, registers=registers)


def once_drained(plan: ResourcePlan, drain: Drain, why: str, *, registers: bool) -> ResourcePlan:
    node, jobs = drain.node, drain.slurm.jobs
    if blocker := _obstacle(drain):
        return _held(plan, blocker)
    reason = f"{why}; running now: {drain.slurm.name_jobs()}" if jobs else why
    if drain.under_way or drain.foreign:
        first = _check(plan.resource, drain, reason, registers)
    else:
        first = Step(
            RESOURCE,
            "drain-node",
            "drain this node in Slurm, and wait for its jobs" + _own_purpose(plan.resource),
            reason,
            actions.DrainNode(node),
            consent="drain",
            owes=(undrain_debt(plan.resource, drain.slurm.read_at),),
            replan=True,
        )
    first = replace(first, needs=(CAN_RETURN,) * registers)
    plan = replace(plan, steps=(first, *plan.steps))
    consented = {step.consent for step in plan.steps if step.consent} <= drain.context.allow
    # A daemon with fewer consents must not lift the drain under an `apply` that waits.
    if jobs and (drain.under_way or (drain.foreign and consented)):
        return _waiting(plan, drain, consented)
    return plan


def _own_purpose(resource: str) -> str:
    # This one follows the GPUs' changes, so it must not be merged with the one before them.
    return ", for its GRES" if resource == RESOURCE else ""


def _check(resource: str, drain: Drain, reason: str, registers: bool) -> Step:
    if drain.foreign and not drain.overwritten:
        reason += f'; the drain is someone else\'s, and stays: "{drain.node.reason}"'
    since = drain.deadline - settings(drain.context).drain_timeout
    return Step(
        RESOURCE,
        "check-drained",
        "check that Slurm has drained this node" + _own_purpose(resource),
        reason,
        actions.RequireDrained(drain.node, drain.slurm.without_gpus),
        # With it, a daemon whose change has failed does not drain the node for it again.
        consent=None if drain.under_way and "drain" not in drain.context.allow else "drain",
        owes=(
            *(undrain_debt(resource, since),) * drain.under_way,
            *(replace(RESTART, note=drain.node.slurmd_started),) * registers,
        ),
        # It changes nothing, so a second one in the same run is no sign of a failure.
        always=True,
    )


def _afterwards(drain: Drain, registers: bool) -> Iterator[Step]:
    if registers and (path := settings(drain.context).gres_conf):
        yield steps.write_gres_conf(path)
    if registers:
        yield steps.restart_slurmd()
    if not drain.foreign:
        yield steps.undrain()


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


def _waiting(plan: ResourcePlan, drain: Drain, consented: bool) -> ResourcePlan:
    if drain.ours:
        until = time.strftime("%Y-%m-%d %H:%M", time.localtime(drain.deadline))
        fix = f"gpud waits until {until}; to call it off, take the edit back and apply"
    else:
        fix = f'gpud carries on then, and leaves the drain ("{drain.node.reason}") in place'
    reason = f"the node is draining: waiting for {drain.slurm.name_jobs()} to end"
    harmful = [step for step in plan.steps if step.harms and consented]
    if harmful:
        told = [f"{s.summary} ({s.reason})" if s.consent else s.summary for s in harmful]
        reason += f"; then it will {', '.join(told)}"
    harms = tuple(harm for step in harmful for harm in step.harms)
    held = _held(plan, Blocker(reason, fix, waiting=True, awaited=True, harms=harms))
    return replace(held, provides=(*held.provides, STILL_NEEDED))


def _without_controller(disruption: Disruption, slurm: Slurm) -> Blocker | None:
    if disruption.takes_away and slurm.jobs:
        return Blocker(
            f"a Slurm job runs on this node ({abridged(slurm.jobs)}), and gpud cannot drain it",
            slurm.error.fix if slurm.error else "wait for it to end, and run `gpud apply`",
        )
    # A controller that is only out of reach will be back, and then the GRES can follow.
    out_of_reach = disruption.changes_devices and not isinstance(slurm.error, MissingToolError)
    if slurm.error and (disruption.takes_away or out_of_reach):
        reason = f"it needs a drained node, and Slurm's state is unknown: {slurm.error.reason}"
        return Blocker(reason, slurm.error.fix, failed=True, waiting=True)
    return None


def _held(plan: ResourcePlan, blocker: Blocker) -> ResourcePlan:
    withheld = (*plan.provides, *(token for step in plan.steps for token in step.provides))
    return replace(plan, steps=(), blockers=(blocker, *plan.blockers), provides=withheld)
