"""Steps on units, and the debts that make them survive a crash.

`owner` is the resource whose plan holds the step. Its debts are "reload", noted with the boot, and
"restart NAME", noted with the unit's invocation: once that is over, nothing is owed.
"""

from __future__ import annotations

from gpud.core.addresses import address
from gpud.core.kind import Context
from gpud.core.steps import Blocker, Debt, Effect, ResourcePlan, Step
from gpud.system.systemd import actions
from gpud.system.systemd.probe import Unit

GPUS_CHANGED = "gpus changed"
"""Provided by the last step for which the GPU monitors are paused."""


def configured(unit: str) -> str:
    """The token of steps that change what a unit reads when it starts."""
    return f"configured {unit}"


def reload_debt(owner: str, context: Context) -> Debt:
    return Debt(owner, "reload", context.boot_id)


def restart_debt(owner: str, unit: Unit) -> Debt:
    return Debt(owner, f"restart {unit.name}", unit.invocation)


def units_owed_restarts(owner: str, context: Context) -> list[str]:
    actions_owed = [debt.action for debt in context.ledger.debts if debt.resource == owner]
    return [each.removeprefix("restart ") for each in actions_owed if each.startswith("restart ")]


def reload_is_owed(owner: str, context: Context) -> bool:
    debt = context.ledger.debt(owner, "reload")
    return debt is not None and debt.note == context.boot_id


def restart_is_owed(owner: str, unit: Unit, context: Context) -> bool:
    debt = context.ledger.debt(owner, f"restart {unit.name}")
    if debt is None or not (unit.running or unit.in_transition):
        return False
    # A unit that restarted before the reload still has its old settings.
    return debt.note == unit.invocation or reload_is_owed(owner, context)


def reloading(
    owner: str, needed: bool, context: Context, owes: tuple[Debt, ...] = ()
) -> ResourcePlan:
    debt = reload_debt(owner, context)
    if not needed and not reload_is_owed(owner, context):
        return ResourcePlan(owner, settles=(debt,))
    step = Step(
        "systemd",
        "daemon-reload",
        "reload systemd",
        "unit files changed",
        actions.RELOAD,
        owes=owes,
        pays=(debt,),
    )
    return ResourcePlan(owner, (step,))


def restarting(
    owner: str, unit: Unit, needed: bool, context: Context, undo: Effect | None = None
) -> ResourcePlan:
    """Without the consent the restart stays owed, and the unit's next start pays it too."""
    debt = restart_debt(owner, unit)
    if not needed:
        return ResourcePlan(owner, settles=(debt,))
    if not unit.running:
        return ResourcePlan(owner, blockers=(waiting_for(unit),))
    if "restart" not in context.allow:
        reason = f"{unit.name} keeps its old settings until it is restarted"
        fix = "wait until no work depends on it, then apply with --allow restart"
        return ResourcePlan(owner, blockers=(Blocker(reason, fix),))
    step = Step(
        address("unit", unit.name),
        "restart-unit",
        f"restart it{_and_dependents(unit)}",
        f"{owner} changed",
        actions.Start(unit.name, "restart"),
        undo=undo,
        recover=actions.Start(unit.name),
        consent="restart",
        harms=_interrupts(unit),
        after=(configured(unit.name),),
        pays=(debt,),
    )
    return ResourcePlan(owner, (step,))


def start(unit: Unit, reason: str) -> Step:
    effect = actions.Start(unit.name)
    return Step(
        address("unit", unit.name),
        "start-unit",
        "start it",
        reason,
        effect,
        after=(configured(unit.name),),
    )


def stop(unit: Unit, reason: str) -> Step:
    effect = actions.systemctl("stop", unit=unit.name)
    return Step(
        address("unit", unit.name),
        "stop-unit",
        f"stop it{_and_dependents(unit)}",
        reason,
        effect,
        consent="restart",
        harms=_interrupts(unit),
    )


def waiting_for(unit: Unit) -> Blocker:
    state = f"{unit.active} ({unit.sub})" if unit.active != "inactive" else "queued"
    return Blocker(
        f"{unit.name} is {state}", f"wait, or see `systemctl status {unit.name}`", waiting=True
    )


def _interrupts(unit: Unit) -> tuple[str, ...]:
    return tuple(f"stop {name}" for name in (unit.name, *unit.dependents))


def _and_dependents(unit: Unit) -> str:
    return f", and with it {', '.join(unit.dependents)}" if unit.dependents else ""
