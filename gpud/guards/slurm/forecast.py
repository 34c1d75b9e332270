"""What must change in Slurm's own files, said before the GPUs change."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpud.core.kind import Context
from gpud.core.steps import Record
from gpud.system.gpu.probe import Card
from gpud.system.slurm import advice, gres
from gpud.system.slurm.gres import Device
from gpud.system.slurm.inventory import Inventory
from gpud.system.slurm.jobs import Slurm
from gpud.system.slurm.spec import settings


def after_change(
    inventory: Inventory, cards: Sequence[Card], layouts: Mapping[int, Record]
) -> Inventory:
    """`layouts` are those that the changing GPUs will have, as the ledger records them."""
    devices: list[Device] = []
    for card in cards:
        now = [device for device in inventory.present if device.gpu == card.number]
        layout = layouts.get(card.number)
        devices += _devices_in(layout, card, now) if layout else now
    return replace(inventory, present=devices, file=replace(inventory.file, strict=True))


def forecast(after: Inventory, slurm: Slurm, context: Context) -> Iterator[str]:
    if not after.agreed:
        yield (
            "the node's GRES will change, and it stays drained until Slurm's controller agrees. "
            "Do not set the line early: a new Gres= kills the jobs that hold this node's GPUs. "
            f"Once the GPUs have changed: {advice.set_line(after, slurm)}"
        )
    elif after.configured.typed:
        for device, name in zip(after.devices, after.types, strict=True):
            if device.profile and not device.files and not gres.profile_in(name):
                yield f"Slurm will hand out {device} as a gpu:{name}"
    if after.file.is_explicit and not settings(context).gres_conf:
        yield (
            f"{after.file.path} lists each device, and the node stays drained until it lists "
            "the new ones: set `gres_conf` in [slurm], or copy the lines of `gpud show gres` "
            "once the GPUs have changed"
        )


def _devices_in(layout: Record, card: Card, now: Sequence[Device]) -> list[Device]:
    whole = gres.whole_gpu(card)
    if not layout["enabled"]:
        return [whole]
    usable = {profile.name: profile.memory_mib for profile in card.gpu.profiles}
    staying, devices = list(now), []
    for instance in layout["instances"]:
        name, start = instance["profile"], instance["start"]
        # With MIG off an older driver lists no profiles, and the name is the best guess.
        memory = usable.get(name) or 1024 * int(name.partition(".")[2].partition("gb")[0])
        for slices in instance["compute"]:
            profile = gres.profile_of(name, slices)
            same = [each for each in staying if (each.profile, each.start) == (profile, start)]
            if same:
                staying.remove(same[0])
                devices.append(same[0])
            else:
                new = Device(card.number, whole.model, (), profile, start, memory, len(devices))
                devices.append(new)
    return devices or [whole._replace(empty=True)]
