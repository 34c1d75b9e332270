"""From kubelet's names for devices to the parts of GPUs."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpud.guards.kubernetes.kubelet import DRA_DRIVER, Grant
from gpud.system.gpu.probe import Card
from gpud.system.targets import GpuPart

# Not all of nvidia.com/, under which NVIDIA's Network Operator offers adapters.
_GPU_RESOURCES = "nvidia.com/gpu", "nvidia.com/mig"
_CLAIMED = re.compile(r"gpu-(\d+)(-mig-.+)?")


def is_of_a_gpu(grant: Grant) -> bool:
    """A site can rename the resource, but the device is then still known by its UUID."""
    return (
        grant.resource == DRA_DRIVER
        or grant.resource.startswith(_GPU_RESOURCES)
        or grant.device.startswith(("GPU-", "MIG-"))
    )


def locate(grant: Grant, cards: Sequence[Card]) -> list[GpuPart]:
    """Nothing if the name fits no device."""
    if grant.resource == DRA_DRIVER:
        return _claimed(grant.device, cards)
    # A device that pods share is offered as UUID::0, UUID::1 and so on.
    uuid = grant.device.partition("::")[0]
    whole = [GpuPart(card.number) for card in cards if card.uuid == uuid]
    return whole or [
        GpuPart(card.number, device.instance_id, device.compute_id)
        for card in cards
        for device in card.gpu.devices
        if device.uuid == uuid
    ]


def _claimed(name: str, cards: Sequence[Card]) -> list[GpuPart]:
    """Whole GPUs, since the DRA driver's releases differ in how they name a MIG device.

    They also differ in whether the number is the GPU's index or its minor, so both count.
    """
    match = _CLAIMED.fullmatch(name)
    if not match:
        return []
    number = int(match[1])
    return [
        GpuPart(card.number)
        for card in cards
        if card.number == number or (card.gpu.identity and card.gpu.identity.minor == number)
    ]
