"""What a change does to one GPU, as its jobs and containers would see it."""

from __future__ import annotations

from dataclasses import dataclass

from gpud.system.gpu.probe import Card

DEVICES_CHANGED = "devices changed"
"""Provided by the last step of a change. What runs after it is planned from a fresh probe."""

NODES_MADE = "device nodes made"

DeviceId = tuple[int, int]
"""A MIG device's instance id and compute id."""


@dataclass(frozen=True)
class Impact:
    card: Card
    lost: frozenset[DeviceId]
    resets: bool
    """The whole GPU is reset, or changes its mode."""
    adds: bool
    devices_after: int
    mig_after: bool

    @property
    def takes_away(self) -> bool:
        return self.resets or bool(self.lost)


def device_ids(card: Card) -> frozenset[DeviceId]:
    return frozenset((each.instance_id, each.compute_id) for each in card.gpu.devices)


def of_reset(card: Card) -> Impact:
    """Its instances go, and are then made anew."""
    return Impact(card, device_ids(card), True, False, len(card.gpu.devices), bool(card.gpu.mig))
