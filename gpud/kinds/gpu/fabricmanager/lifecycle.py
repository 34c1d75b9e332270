"""Stopping and starting Fabric Manager.

Stopping it aborts jobs on A100. From H100 on, starting it again without a GPU reset leaves NCCL
broken. So a restart is always: an idle node, stop, reset every GPU, start.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpud.core.kind import Context
from gpud.core.steps import Blocker, Debt, InTurn, Requirement, ResourcePlan, Step
from gpud.host.base import Host
from gpud.kinds.gpu.fabricmanager.observed import Observed
from gpud.kinds.gpu.fabricmanager.spec import RESOURCE
from gpud.system.commands import Command
from gpud.system.gpu.actions import RESET_DEADLINE
from gpud.system.gpu.fabric import AwaitFabric, RequireIdle
from gpud.system.gpu.guard import guarded
from gpud.system.gpu.impact import of_reset
from gpud.system.gpu.layouts import layouts_by_address
from gpud.system.gpu.monitors import is_monitor
from gpud.system.gpu.probe import name_users
from gpud.system.gpu.surroundings import FABRIC_UP, layout_managed
from gpud.system.slurm.draining import Disruption
from gpud.system.slurm.gres import scheduled
from gpud.system.systemd import steps
from gpud.system.systemd.actions import Start
from gpud.system.systemd.probe import Unit, read_units
from gpud.system.systemd.spec import FABRIC_MANAGER

START = Debt(RESOURCE, "start")
RESET = Debt(RESOURCE, "reset")


def half_restarted(host: Host, context: Context) -> bool:
    """gpud stopped it, and the GPUs cannot run jobs until the reset and the start have followed."""
    owed = {START, RESET} & {*context.ledger.debts}
    if not owed:
        return False
    unit = read_units(host, [FABRIC_MANAGER])[FABRIC_MANAGER]
    return (START in owed and not unit.running) or _reset_owed(unit, context)


def _reset_owed(unit: Unit, context: Context) -> bool:
    debt = context.ledger.debt(RESOURCE, RESET.action)
    if debt is None or not debt.note.startswith(f"{context.boot_id} "):
        return False
    # If the run that was to be stopped still goes on, the stop never happened.
    return debt.note != _run_of(unit, context) or unit.active != "active"


def _run_of(unit: Unit, context: Context) -> str:
    return f"{context.boot_id} {unit.invocation}"


@dataclass(frozen=True)
class Lifecycle:
    found: Observed
    context: Context

    @property
    def start_owed(self) -> bool:
        return START in self.context.ledger.debts

    @property
    def reset_owed(self) -> bool:
        return _reset_owed(self.found.service.unit, self.context)

    @property
    def start_needs_reset(self) -> bool:
        """The GPUs have known an earlier run of Fabric Manager."""
        registered = any(card.gpu.fabric and card.gpu.fabric.completed for card in self.found.cards)
        return registered or self.reset_owed or self.found.service.unit.active == "active"

    def stop(self, reason: str, *, for_good: bool = False) -> Step:
        step = steps.stop(self.found.service.unit, reason)
        reset = (
            replace(RESET, note=_run_of(self.found.service.unit, self.context)),
        ) * self.start_needs_reset
        effect = InTurn((RequireIdle(), step.effect))
        return replace(
            step, resource=RESOURCE, effect=effect, owes=() if for_good else (START, *reset)
        )

    def reset(self) -> Step:
        cards = self.found.cards
        instances = sum(len(card.gpu.instances) for card in cards)
        loss = f", which removes their {instances} MIG instances until [[mig]] makes them anew"
        command = Command(
            ("nvidia-smi", "-r"),
            "wait for what holds the GPUs to finish, then apply again or reboot",
            RESET_DEADLINE,
            killable=False,
        )
        return Step(
            RESOURCE,
            "reset-gpus",
            "reset every GPU" + (loss if instances else ""),
            "without it, NCCL fails after Fabric Manager starts again",
            InTurn((RequireIdle(), command)),
            # The consent that stopped Fabric Manager also covers bringing it back.
            consent=None if self.start_owed and self.reset_owed else "restart",
            harms=tuple(f"{card.uuid} {what}" for card in cards for what in ("reset", "mode")),
            pays=(RESET,),
        )

    def start(self, reason: str) -> Step:
        unit = self.found.service.unit
        return replace(
            steps.start(unit, reason),
            resource=RESOURCE,
            effect=InTurn((Start(FABRIC_MANAGER), AwaitFabric())),
            recover=Start(FABRIC_MANAGER),
            provides=(FABRIC_UP,),
            pays=(START,),
            always=True,
            replan=True,
        )

    def in_use(self) -> Iterator[Blocker]:
        dependents = self.found.service.unit.dependents
        needing = [name for name in dependents if not is_monitor(name, self.context)]
        if needing:
            reason = f"stopping Fabric Manager would also stop {', '.join(needing)}"
            cure = "once their work has ended, stop those, apply, and start them again"
            yield Blocker(reason, cure)
        cards = map(self.found.around.once_drained, self.found.cards)
        users = [user for card in cards if card.gpu.identity for user in card.users]
        if users:
            yield Blocker(
                f"Fabric Manager is stopped or restarted only on an idle node, and the GPUs "
                f"are used by {name_users(users)}",
                "wait for that work to finish, then apply with --allow restart, or reboot",
            )

    def guarded(self, plan: ResourcePlan, *, resets: bool) -> ResourcePlan:
        """For a plan that stops it, or resets the GPUs."""
        cards = self.found.cards
        impacts = [of_reset(card) for card in cards if resets]
        counted = resets and any(card.gpu.instances for card in scheduled(cards, self.context))
        disruption = Disruption("stopping Fabric Manager would abort jobs", True, counted)
        return guarded(plan, impacts, disruption, self.found.around, self.context)

    def reset_requirements(self) -> Iterator[Requirement]:
        """The same run must be able to make the instances anew. Once stopped, it has to go on."""
        for card in self.found.cards:
            if card.gpu.instances and not self.start_owed:
                yield Requirement(layout_managed(card), _loses_instances(str(card.number)))

    def reset_obstacles(self) -> Iterator[Blocker]:
        cards = self.found.cards
        if lost := [str(card.number) for card in cards if card.gpu.identity is None]:
            yield Blocker(
                f"it needs a reset of every GPU, and GPU {', '.join(lost)} is lost",
                "reboot once the jobs on the other GPUs have ended",
            )
        yield from self.in_use()
        yield from self.found.around.reset_obstacles(
            cards, "restarting Fabric Manager resets every GPU"
        )
        managed = layouts_by_address(self.context.ledger)
        if foreign := [
            str(card.number) for card in cards if card.gpu.instances and card.pci not in managed
        ]:
            yield _loses_instances(", ".join(foreign))


def _loses_instances(gpus: str) -> Blocker:
    return Blocker(
        f"restarting Fabric Manager resets every GPU, and would remove the MIG instances "
        f"of GPU {gpus} for good",
        "apply a [[mig]] entry for them first, and keep it selected and unblocked",
    )
