"""The GPUs, the controller and gres.conf, side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from gpud.core.kind import Context
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.gpu.nodes import MIG_MINORS, read_cap_nodes
from gpud.kinds.gpu.probe import read_cards
from gpud.kinds.slurm import gres
from gpud.kinds.slurm.configured import read_configured
from gpud.kinds.slurm.gres import Device, Gres, Naming
from gpud.kinds.slurm.gres_file import GresFile
from gpud.kinds.slurm.jobs import Slurm
from gpud.kinds.slurm.node import CONFIG_FOLDERS, SlurmNode, config_folder
from gpud.kinds.slurm.spec import settings

_READ_DEADLINE = 30.0


@dataclass(frozen=True)
class Inventory:
    node_name: str
    configured: Gres
    devices: Sequence[Device]
    file: GresFile

    @cached_property
    def naming(self) -> Naming:
        return Naming(self.configured, self.file.types(self.devices))

    @property
    def wanted(self) -> Gres:
        return self.naming.gres_for(self.devices)

    @property
    def agreed(self) -> bool:
        return self.wanted == self.configured

    @property
    def line(self) -> str:
        return self.wanted.line(self.node_name)

    @property
    def disagreement(self) -> str:
        return (
            f"Slurm's controller has Gres={str(self.configured) or '(null)'}, and the devices are "
            f"{str(Gres(self.wanted.gpus)) or 'none'}"
        )


def controller_cure(line: str) -> str:
    return f"in slurm.conf, here and on the controller, set `{line}`, and restart slurmctld"


def take_stock(host: Host, slurm: Slurm, context: Context) -> Inventory | HostError | None:
    """None where Slurm hands out no GPUs."""
    if slurm.node is None or not gres.has_gpus(slurm.node, context):
        return None
    try:
        return read_inventory(host, slurm.node, context)
    except HostError as error:
        return error


def read_inventory(host: Host, node: SlurmNode | None, context: Context) -> Inventory:
    """Without a node, as it would be for one that Slurm does not know yet."""
    cards = gres.scheduled(context.read_once(read_cards, host), context)
    gres.require_readable(cards, context)
    caps = read_cap_nodes(host)
    devices = [device for card in cards for device in gres.devices_of(card, caps)]
    if not all(device.files for device in devices):
        raise HostError(f"{MIG_MINORS} does not list every MIG device", "see dmesg")
    name = node.name if node else settings(context).node_name or context.desired.node
    path = settings(context).gres_conf or f"{config_folder(host) or CONFIG_FOLDERS[0]}/gres.conf"
    text = host.isolated(path, _READ_DEADLINE, partial(host.read_text, path))
    configured = read_configured(host, node) if node else Gres({})
    return Inventory(name, configured, devices, GresFile.parse(path, name, text or ""))
