"""Reading and removing generations. All of it runs as the env's owner."""

from __future__ import annotations

from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.data.conda.place import GENERATION, UNFINISHED, Place, number
from gpud.kinds.data.conda.stamp import Stamp, read_stamp


@dataclass(frozen=True)
class Generation:
    name: str
    stamp: Stamp | None
    """None while it is unfinished."""


def read_generations(host: Host, place: Place) -> tuple[Generation, ...]:
    """Newest first. A folder with neither a stamp nor a marker is not known to be gpud's."""
    names = host.listdir(place.store)
    found = []
    for name in filter(GENERATION.fullmatch, {each.removesuffix(UNFINISHED) for each in names}):
        if name + UNFINISHED in names:
            found.append(Generation(name, None))
        elif stamp := read_stamp(host, place.folder(name)):
            found.append(Generation(name, stamp))
    return tuple(sorted(found, key=lambda each: (number(each.name), each.name), reverse=True))


def current_generation(host: Host, place: Place) -> str | None:
    link = host.stat(place.prefix)
    return place.generation_at(link.target) if link and link.type == "symlink" else None


def exclusively(host: Host, place: Place) -> AbstractContextManager[None]:
    """Against another node or another user's gpud; this node's loop never waits for it."""

    def refuse() -> None:
        raise HostError(f"another gpud is building {place.prefix}", "apply again once it is done")

    return host.lock(place.lock, refuse)


def discard(host: Host, place: Place, generation: str) -> None:
    """The marker comes first, so that half a generation never passes for a whole one."""
    if not host.stat(place.marker(generation)):
        host.write(place.marker(generation), b"")
    host.envs.remove_tree(place.folder(generation))
    host.remove(place.marker(generation))


def sweep(host: Host, place: Place) -> None:
    """Removes what killed builds left. The caller holds the lock, so none is still building."""
    current = current_generation(host, place)
    for each in read_generations(host, place):
        if each.stamp is None and each.name != current:
            with suppress(HostError):
                discard(host, place, each.name)
