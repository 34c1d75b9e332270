"""What must change in Slurm's own files, said before the GPUs change."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpud.core.context import Context
from gpud.core.guards import Answer
from gpud.core.steps import Blocker
from gpud.host.errors import HostError
from gpud.system.gpu.layouts import GpuRecord
from gpud.system.gpu.probe import Card
from gpud.system.slurm import advice, gres
from gpud.system.slurm.gres import Device
from gpud.system.slurm.inventory import Inventory
from gpud.system.slurm.jobs import Slurm
from gpud.system.slurm.spec import settings
from gpud.system.targets import NewLayout


def forecast(layouts: Sequence[NewLayout], slurm: Slurm, context: Context) -> Answer:
    """Says what Slurm will need of the changed GPUs, or blocks them if it could not have that."""
    inventory = slurm.inventory
    if isinstance(inventory, HostError):
        reason = f"Slurm's GRES cannot be counted: {inventory.reason}"
        return Answer((Blocker(reason, inventory.fix, failed=True),))
    if not layouts or inventory is None:
        return Answer()
    changing = {new.card.number: new for new in layouts}
    devices: list[Device] = []
    for number in sorted({*changing, *(device.gpu for device in inventory.present)}):
        now = [device for device in inventory.present if device.gpu == number]
        new = changing.get(number)
        devices += _devices_in(new.layout, new.card, now) if new else now
    after = replace(inventory, present=devices, file=replace(inventory.file, strict=True))
    if after.obstacle:
        return Answer((after.obstacle,))
    return Answer(warnings=tuple(_warnings(after, slurm, context)))


def _warnings(after: Inventory, slurm: Slurm, context: Context) -> Iterator[str]:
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
    elif after.file.detection and (wrong := after.file.disagreements(after.devices)):
        yield (
            f"{after.file.path} will not match the devices ({wrong[0]}), and the node stays "
            "drained until it does: once the GPUs have changed, remove that line, as AutoDetect "
            "finds the devices"
        )


def _devices_in(layout: GpuRecord, card: Card, now: Sequence[Device]) -> list[Device]:
    whole = gres.whole_gpu(card)
    if not layout.enabled:
        return [whole]
    usable = {profile.name: profile.memory_mib for profile in card.gpu.profiles}
    staying, devices = list(now), []
    for instance in layout.instances:
        name, start = instance.profile, instance.start
        # With MIG off an older driver lists no profiles, and the name is the best guess.
        memory = usable.get(name) or 1024 * int(name.partition(".")[2].partition("gb")[0])
        for slices in instance.compute:
            profile = gres.profile_of(name, slices)
            same = [each for each in staying if (each.profile, each.start) == (profile, start)]
            if same:
                staying.remove(same[0])
                devices.append(same[0])
            else:
                new = Device(card.number, whole.model, (), profile, start, memory, len(devices))
                devices.append(new)
    return devices or [whole._replace(empty=True)]
