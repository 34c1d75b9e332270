"""What must change in Slurm's own files, said before the GPUs change."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gpud.core.kind import Context
from gpud.core.steps import Record
from gpud.kinds.gpu.probe import Card
from gpud.kinds.slurm import gres
from gpud.kinds.slurm.gres import Device
from gpud.kinds.slurm.inventory import Inventory, controller_cure
from gpud.kinds.slurm.spec import settings


def forecast(
    inventory: Inventory,
    cards: Sequence[Card],
    layouts: Mapping[int, Record],
    context: Context,
) -> Iterator[str]:
    """`layouts` are those that the changing GPUs will have, as the ledger records them."""
    devices: list[Device] = []
    for card in gres.scheduled(cards, context):
        layout = layouts.get(card.number)
        devices += _devices_in(layout, gres.model_of(card)) if layout else gres.devices_of(card, {})
    wanted = inventory.naming.gres_for(devices)
    if wanted != inventory.configured:
        yield (
            "the node's GRES will change, and it stays drained until Slurm's controller agrees: "
            f"once the GPUs have changed, {controller_cure(wanted.line(inventory.node_name))}"
        )
    if inventory.file.is_explicit and not settings(context).gres_conf:
        yield (
            f"{inventory.file.path} lists each device, and the node stays drained until it lists "
            "the new ones: set `gres_conf` in [slurm], or copy the lines of `gpud show gres`"
        )


def _devices_in(layout: Record, model: str) -> list[Device]:
    if not layout["enabled"]:
        return [Device(model)]
    return [
        Device(model, gres.profile_of(instance["profile"], slices))
        for instance in layout["instances"]
        for slices in instance["compute"]
    ]
