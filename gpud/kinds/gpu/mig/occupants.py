"""The work that stands between a live instance and a new name."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from gpud.core.context import Context
from gpud.core.targets import Workload, of_type
from gpud.host.base import Host
from gpud.system.containers.bindings import bindings
from gpud.system.containers.engines import read_at_work
from gpud.system.slurm.jobs import read_slurm
from gpud.system.targets import DeviceId, GpuPart


@dataclass(frozen=True)
class Occupant:
    label: str
    part: GpuPart
    asks_for: tuple[str, ...] = ()
    """The names by which it, or its container, asks for slices. It is at home on those."""
    follows_its_name: bool = False
    """It is a container that can be stopped, and gets its own slice when it starts again."""
    pid: int | None = None

    def is_on(self, gpu: int, device: DeviceId) -> bool:
        part = self.part
        on_instance = part.gpu == gpu and part.instance_id in (None, device[0])
        return on_instance and part.compute_id in (None, device[1])


def read_occupants(host: Host, context: Context, work: tuple[Workload, ...]) -> Iterator[Occupant]:
    """Unlike `work`, this counts the jobs that a drain would wait for: a name needs no drain."""
    found, slurm = context.read_once(read_at_work, host, context), read_slurm(host, context)
    asking = {each.id: each.slices for each in found.running}
    seen = set(asking)
    placed = {job.name for job, devices in slurm.holdings.items() if devices}
    for card in found.cards:
        for user in card.users:
            pid = user.process.pid if user.process else None
            part = GpuPart(card.number, user.instance_id, user.compute_id)
            seen.add(user.label)
            yield Occupant(
                user.label, part, asking.get(found.owners.get(pid or 0, ""), ()), pid=pid
            )
        # One that has the whole GPU, as a monitor does, has no slice of its own.
        for binding in bindings(found.running, card):
            container = binding.container
            follows = container.only_slices
            for ids in () if binding.whole else binding.devices:
                yield Occupant(
                    str(container), GpuPart(card.number, *ids), container.slices, follows
                )
        yield from (Occupant(job, GpuPart(card.number)) for job in slurm.jobs if job not in placed)
    for job, devices in slurm.holdings.items():
        yield from (Occupant(job.name, GpuPart(each.gpu, *each.ids)) for each in devices)
    for workload in work:
        if workload.id not in seen:
            yield from (Occupant(workload.name, part) for part in of_type(GpuPart, workload.holds))
