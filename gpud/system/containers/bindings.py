"""Which devices a container's names mean, and which it has. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpud.system.containers.engines import Container, Containers
from gpud.system.gpu.impact import device_ids
from gpud.system.gpu.nodes import CAPS_FOLDER, gpu_node
from gpud.system.gpu.probe import Card, User
from gpud.system.gpu.slices import cdi_name
from gpud.system.gpu.spec import ALL
from gpud.system.targets import DeviceId


def position(name: str, card: Card) -> int | None:
    """The index of `gpu:index`, if it is that and names this GPU."""
    found = re.fullmatch(rf"{card.number}:([0-9]{{1,9}})", name)
    return int(found[1]) if found else None


def means_whole(name: str, card: Card) -> bool:
    path = card.gpu.identity and gpu_node(card.gpu.identity.minor)
    by_uuid = name[:4].upper() == "GPU-" and (card.uuid or "").lower().startswith(name.lower())
    return by_uuid or name in (ALL, str(card.number), path)


def device_meant(name: str, card: Card) -> DeviceId | None:
    for each in card.slices:
        if name == cdi_name(each.name):
            return each.ids
    for device in card.gpu.devices:
        spellings = device.uuid, f"MIG-{card.uuid}/{device.instance_id}/{device.compute_id}"
        if device.number == position(name, card) or name.lower() in map(str.lower, spellings):
            return device.instance_id, device.compute_id
    return None


def is_fixed(name: str) -> bool:
    """It names one MIG device for good, and no other can take its place."""
    return name.upper().startswith("MIG-") or name.startswith(CAPS_FOLDER)


def lost_to_mig(container: Container, card: Card) -> list[str]:
    """While MIG is on, a CDI spec has no name for the whole GPU."""
    return [name for name in sorted(container.by_cdi - {ALL}) if means_whole(name, card)]


def dangling(container: Container, cards: Sequence[Card]) -> list[str]:
    """The names that would keep it from starting now."""
    unlisted = [name for card in cards if card.gpu.mig for name in lost_to_mig(container, card)]
    return unlisted + [
        name
        for name in container.asks_for
        if not name.startswith(CAPS_FOLDER)
        and not any(means_whole(name, card) or device_meant(name, card) for card in cards)
    ]


@dataclass(frozen=True)
class Binding:
    """A container on one GPU."""

    container: Container
    card: Card

    @property
    def held(self) -> set[DeviceId]:
        minor = self.card.gpu.identity and self.card.gpu.identity.minor
        return {(gi, ci) for gpu, gi, ci in self.container.holds if gpu == minor}

    @property
    def named(self) -> set[DeviceId]:
        return {*filter(None, (device_meant(name, self.card) for name in self.container.asks_for))}

    @property
    def whole(self) -> bool:
        return any(means_whole(name, self.card) for name in self.container.asks_for)

    @property
    def positions(self) -> list[int]:
        every = [position(name, self.card) for name in self.container.asks_for]
        return [each for each in every if each is not None]

    @property
    def devices(self) -> set[DeviceId]:
        """It keeps what it started with, whatever its names have come to mean since."""
        if self.container.holds and self.container.slices and not self.whole:
            return self.held
        return self.held or ({*device_ids(self.card)} if self.whole else self.named)

    def __bool__(self) -> bool:
        return self.whole or bool(self.positions or self.devices)


def bindings(containers: Iterable[Container], card: Card) -> Iterator[Binding]:
    return filter(None, (Binding(container, card) for container in containers))


def work_of(container: Container, found: Containers) -> list[User]:
    """Its processes on any GPU. What cannot be placed counts, on a GPU that it is bound to."""
    return [
        user
        for card in found.cards
        for user in card.users
        if (
            found.owners.get(user.process.pid) == container.id
            if user.process
            else card.gpu.identity and Binding(container, card)
        )
    ]
