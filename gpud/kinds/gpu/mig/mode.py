"""Turning MIG on or off: the step, and everything that would make it fail."""

from __future__ import annotations

from collections.abc import Iterator

from gpud.core.steps import Blocker, Effect, Requirement, Step
from gpud.kinds.gpu.mig import actions
from gpud.system.conditions import FabricUp
from gpud.system.gpu.layouts import GpuRecord
from gpud.system.gpu.probe import Card
from gpud.system.targets import GpuMode, GpuReset


def on_or_off(enabled: bool | None) -> str:
    return "on" if enabled else "off"


def switch(resource: str, card: Card, enabled: bool, intent: GpuRecord | None) -> Step:
    """`intent` is stored first, so that a reboot finishes the switch instead of undoing it."""
    gpu = card.gpu.identity
    assert gpu
    resets = card.resets_to_change_mode
    effect: Effect
    if resets and card.gpu.pending_mig == enabled:
        action, summary, effect = "reset-gpu", "reset the GPU", actions.ResetForMode(gpu)
        reason = f"MIG {on_or_off(enabled)} is pending"
    else:
        action, effect = "enable-mig" if enabled else "disable-mig", actions.SetMode(gpu, enabled)
        summary = f"turn MIG {on_or_off(enabled)}" + (", which resets the GPU" if resets else "")
        reason = f"it is {on_or_off(not enabled)}"
    return Step(
        resource,
        action,
        summary,
        reason,
        effect,
        undo=None if action == "reset-gpu" else actions.WithdrawMode(gpu, enabled),
        disrupts=(GpuMode(card), GpuReset(card)) if resets else (GpuMode(card),),
        needs=(FabricUp(),) if _needs_fabric(card, enabled) else (),
        remember=intent,
        replan=True,
    )


def cancel_pending(resource: str, card: Card) -> Step:
    assert card.gpu.identity
    return Step(
        resource,
        "cancel-pending-mode",
        f"cancel the pending switch to MIG {on_or_off(card.gpu.pending_mig)}",
        "it would take effect at the next reset or reboot",
        actions.SetMode(card.gpu.identity, bool(card.gpu.mig)),
        disrupts=(),
        replan=True,
    )


def reboot_required(card: Card, enabled: bool, record: GpuRecord, boot_id: str) -> Blocker | None:
    failed = record.reset_failed
    if not failed or failed.boot != boot_id or card.gpu.pending_mig != enabled:
        return None
    return Blocker(
        f"reboot required: MIG {on_or_off(enabled)} is pending, and a reset did not activate it "
        f"({failed.detail})",
        "reboot the node once its jobs have ended; gpud carries on from there",
    )


def requirements(card: Card, enabled: bool, fabric_down: bool) -> Iterator[Requirement]:
    if not fabric_down or not _needs_fabric(card, enabled):
        return
    if card.resets_to_change_mode:
        harm = "the mode change would have to reset every GPU on the NVSwitch board"
    else:
        harm = "NVLink would not come back with MIG off"
    yield Requirement(
        FabricUp(),
        Blocker(
            f"Fabric Manager is not running, so {harm}",
            "add [fabricmanager] to the file, and gpud starts it; or see `gpud doctor`",
        ),
    )


def _needs_fabric(card: Card, enabled: bool) -> bool:
    return card.resets_to_change_mode or not enabled
