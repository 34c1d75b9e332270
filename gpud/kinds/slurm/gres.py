"""The node's devices as Slurm counts them, and the `Gres=` that they call for. Pure."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpud.core.kind import Context
from gpud.kinds.gpu.nodes import CapNodes, gpu_node
from gpud.kinds.gpu.probe import Card
from gpud.kinds.gpu.spec import GpuEntry
from gpud.kinds.slurm.node import SlurmNode
from gpud.kinds.slurm.spec import settings

_PROFILE_IN_TYPE = re.compile(r"(?<![a-z0-9.])(\dc\.)?\d+g(?![a-z]).*")


class Device(NamedTuple):
    model: str
    """As Slurm's detection spells it, such as nvidia_h200."""
    profile: str = ""
    """Empty for a whole GPU."""
    files: tuple[str, ...] = ()
    """The GPU's node, then its instance's and its compute's. Empty where they are not known."""

    @property
    def sort(self) -> tuple[str, str]:
        return self.model, self.profile

    def may_be_called(self, type_name: str) -> bool:
        """False only where the name states another profile."""
        stated = _PROFILE_IN_TYPE.search(type_name.lower())
        return not stated or f"{self.profile}.".startswith(f"{stated[0]}.")


def model_of(card: Card) -> str:
    return card.name.lower().replace(" ", "_").partition("-")[0]


def profile_of(instance_profile: str, compute_slices: int) -> str:
    whole = instance_profile.startswith(f"{compute_slices}g")
    return instance_profile if whole else f"{compute_slices}c.{instance_profile}"


def devices_of(card: Card, caps: CapNodes) -> Iterator[Device]:
    if card.gpu.identity is None:
        return
    minor = card.gpu.identity.minor
    if not card.gpu.mig:
        yield Device(model_of(card), files=(gpu_node(minor),))
    for instance in sorted(card.gpu.instances, key=lambda each: each.id):
        for compute in instance.computes:
            own = caps.get((minor, instance.id, None)), caps.get((minor, instance.id, compute.id))
            files = (gpu_node(minor), own[0], own[1]) if own[0] and own[1] else ()
            profile = profile_of(instance.profile.name, compute.profile.slices)
            yield Device(model_of(card), profile, files)


def has_gpus(node: SlurmNode, context: Context) -> bool:
    """Slurm hands out GPUs here, or is to."""
    return bool(Gres.parse(node.gres).gpus or settings(context).gres_conf)


def scheduled(cards: Iterable[Card], context: Context) -> list[Card]:
    return [card for card in cards if card.named_by(settings(context).gpus)]


def require_readable(cards: Iterable[Card], context: Context) -> None:
    for card in cards:
        if card.gpu.error and not card.ignored_by(context.desired.of(GpuEntry)):
            raise card.gpu.error


@dataclass(frozen=True)
class Gres:
    gpus: Mapping[str, int]
    """By type. The type is empty where Slurm only counts them."""
    others: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Gres:
        gpus: Counter[str] = Counter()
        others = []
        for item in filter(None, text.split(",")):
            name, *rest = item.split(":")
            if name == "gpu":
                count = int(rest.pop()) if rest and rest[-1].isdecimal() else 1
                gpus[":".join(rest)] += count
            else:
                others.append(item)
        return cls(dict(+gpus), tuple(others))

    def __str__(self) -> str:
        gpus = [f"gpu:{name}:{n}" if name else f"gpu:{n}" for name, n in sorted(self.gpus.items())]
        return ",".join([*gpus, *self.others])

    def line(self, node_name: str) -> str:
        return f"NodeName={node_name} Gres={self}" if str(self) else f"NodeName={node_name}"


@dataclass(frozen=True)
class Naming:
    """Gives each device the type that the site already uses for its like."""

    configured: Gres
    listed: Mapping[tuple[str, str], str]
    """What gres.conf calls each sort of device."""

    def type_of(self, device: Device) -> str:
        if {*self.configured.gpus} == {""}:
            return ""
        detected = f"{device.model}_{device.profile}"
        known = [
            name
            for name in self.configured.gpus
            if device.may_be_called(name)
            and bool(_PROFILE_IN_TYPE.search(name.lower())) == bool(device.profile)
            and (device.profile or name.lower() in detected)
        ]
        best = max(known, key=lambda name: (name.lower() in detected, len(name)), default="")
        return self.listed.get(device.sort) or best or device.profile or _short(device.model)

    def gres_for(self, devices: Sequence[Device]) -> Gres:
        return Gres(dict(Counter(map(self.type_of, devices))), self.configured.others)


def _short(model: str) -> str:
    # Slurm matches types as substrings, so a long one could claim the MIG devices too.
    found = re.match(r"(?:nvidia_|tesla_)?(.*?\d[^_]*)", model)
    return found[1] if found else model
