"""The changes. Each is quick: what takes long is only started here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gpud.host.base import Host
from gpud.host.envs.base import Account
from gpud.host.errors import DeadlineError, HostError
from gpud.kinds.data.conda import root_inputs
from gpud.kinds.data.conda.generations import current_generation, discard, exclusively
from gpud.kinds.data.conda.jobs import Launch
from gpud.kinds.data.conda.place import Place
from gpud.kinds.data.conda.probe import read_users
from gpud.kinds.data.conda.verification import Verification

_DEADLINE = 60.0
_REMOVAL_DEADLINE = 1800.0


@dataclass(frozen=True)
class StartBuild:
    place: Place
    cache: str
    launch: Launch
    build: Callable[[Host], None]

    def run(self, host: Host) -> None:
        _provide(host, self.launch.account, self.place.store, 0o755)
        try:
            _provide(host, self.launch.account, self.cache, 0o700)
        except HostError as error:
            raise HostError(
                error.reason, "set `cache` to a local folder that it can use"
            ) from error
        self.launch.start(host, self.build)


@dataclass(frozen=True)
class StartVerification:
    env: str
    launch: Launch
    verification: Verification

    def run(self, host: Host) -> None:
        self.launch.start(host, self._verify, self.env)

    def _verify(self, host: Host) -> None:
        if self.launch.account.uid == 0:
            root_inputs.check_env(host, self.env)
        self.verification.run(host, self.env)


@dataclass(frozen=True)
class Switch:
    place: Place
    owner: Account
    generation: str

    def run(self, host: Host) -> None:
        host.envs.acting_as(self.owner, self.place.prefix, _DEADLINE, partial(self._note, host))
        link = partial(host.link, self.place.prefix, self.place.link_to(self.generation))
        _in_parent(host, self.owner, self.place.prefix, link, link)

    def _note(self, host: Host) -> None:
        current = current_generation(host, self.place)
        if current is None and host.stat(self.place.prefix):
            raise HostError(f"something else has appeared at {self.place.prefix}", "plan again")
        if current is None:
            host.remove(self.place.previous)
        elif current != self.generation:
            host.link(self.place.previous, current)


@dataclass(frozen=True)
class RemoveGeneration:
    place: Place
    owner: Account
    generation: str

    def run(self, host: Host) -> None:
        _refuse_if_used(host, self.place, self.generation)
        work = partial(self._remove, host)
        host.envs.acting_as(self.owner, self.place.prefix, _REMOVAL_DEADLINE, work)

    def _remove(self, host: Host) -> None:
        with exclusively(host, self.place):
            if current_generation(host, self.place) == self.generation:
                raise HostError("it has become the current generation", "plan again")
            discard(host, self.place, self.generation)


@dataclass(frozen=True)
class RemoveLink:
    place: Place
    owner: Account

    def run(self, host: Host) -> None:
        def remove() -> None:
            if current_generation(host, self.place):
                host.remove(self.place.prefix)

        _in_parent(host, self.owner, self.place.prefix, remove, remove)


@dataclass(frozen=True)
class RemoveStore:
    place: Place
    owner: Account

    def run(self, host: Host) -> None:
        def remove() -> None:
            for path in (self.place.previous, self.place.lock):
                host.remove(path)
            if not host.listdir(self.place.store):
                host.remove(self.place.store)

        _in_parent(host, self.owner, self.place.store, remove, remove)


def _refuse_if_used(host: Host, place: Place, generation: str) -> None:
    if users := read_users(host, place).get(generation):
        raise HostError(f"{users[0]} has begun to use it", "prune again once that has ended")


def _provide(host: Host, owner: Account, folder: str, mode: int) -> None:
    """Makes a folder that belongs to the owner. One that is there already is never taken over."""

    def make(uid: int, gid: int) -> None:
        if not host.stat(folder):
            host.make_folder(folder, mode, uid, gid)

    def check() -> None:
        info = host.stat(folder)
        if not info or info.type != "directory" or info.uid != owner.uid:
            raise HostError(f"{folder} is not a folder of {owner.name}'s", "move it away")

    _in_parent(host, owner, folder, partial(make, -1, -1), partial(make, owner.uid, owner.gid))
    host.envs.acting_as(owner, folder, _DEADLINE, check)


def _in_parent(
    host: Host, owner: Account, path: str, as_owner: Callable[[], None], as_root: Callable[[], None]
) -> None:
    """On a root-squashed share only the owner may write, and in /opt only root."""
    try:
        host.envs.acting_as(owner, path, _DEADLINE, as_owner)
    except DeadlineError:
        raise
    except HostError as refusal:
        if "Permission denied" not in refusal.reason and "not permitted" not in refusal.reason:
            raise
        try:
            host.isolated(path, _DEADLINE, as_root)
        except HostError:
            cure = f"let {owner.name} write to the folder that holds it"
            raise HostError(f"as {owner.name}: {refusal.reason}", cure) from refusal
