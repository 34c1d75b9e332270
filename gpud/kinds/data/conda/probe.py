"""Reads each env as its owner, in a child. No solver, no network, and no program of the env."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from gpud.core.addresses import address, name_of
from gpud.core.clock import Mark
from gpud.core.context import Context
from gpud.core.records import Record
from gpud.host.base import FileInfo, Host, Process
from gpud.host.envs.base import Account
from gpud.host.errors import DeadlineError, HostError
from gpud.kinds.data.conda import generations, inventory, root_inputs
from gpud.kinds.data.conda.generations import READING_DEADLINE, Generation
from gpud.kinds.data.conda.inputs import Inputs, read_inputs, wheel_paths
from gpud.kinds.data.conda.inventory import Inventory, Listing
from gpud.kinds.data.conda.jobs import Job, read_job
from gpud.kinds.data.conda.place import UNFINISHED, Place
from gpud.kinds.data.conda.spec import CondaEntry
from gpud.kinds.data.conda.stamp import Stamp
from gpud.system import filesystems, fstab
from gpud.system.filesystems import Mounted
from gpud.system.waits import mark_now

_HOME_DEADLINE = 5.0


@dataclass(frozen=True)
class Env:
    """What the prefix leads to."""

    folder: str
    uid: int
    listing: Listing
    inventory: Inventory | None
    """None if it is known to satisfy the inputs as it is."""


class EnvRecord(Record):
    owner: str | None = None
    satisfied: str | None = None
    """A digest of the inputs and the listing that were last found to agree."""
    served: tuple[str, ...] = ()
    """The latest few of those. They tell a rollback which generation an earlier entry had."""


@dataclass(frozen=True)
class EnvState:
    """One prefix, and all that belongs to it."""

    place: Place
    owner: Account
    shared: bool
    foreign: bool
    """Something that gpud did not make is at the prefix."""
    store: FileInfo | None
    generations: tuple[Generation, ...]
    current: str | None
    previous: str | None
    strays: bool
    """The store holds what gpud does not know for its own."""
    inputs: Inputs | HostError | None = None
    exposed: HostError | None = None
    """Why root must not act on these inputs."""
    env: Env | None = None
    ready: tuple[Generation, ...] = ()
    """Other generations that were built from these inputs, and are as they were built."""
    served_before: tuple[str, ...] = ()
    """In a rollback, those that were in use under these inputs. They are among `ready`."""
    build: Job | None = None
    verification: Job | None = None
    users: dict[str, list[Process]] = field(default_factory=dict)
    shadowed: tuple[str, ...] = ()
    platform_tags: tuple[str, ...] = ()

    @property
    def stamp(self) -> Stamp | None:
        return next((each.stamp for each in self.generations if each.name == self.current), None)


@dataclass(frozen=True)
class Unmounted:
    """Reading now would show the empty folder beneath the mount."""

    point: str


@dataclass(frozen=True)
class Observed:
    states: dict[str, EnvState | Unmounted | HostError]
    mounts: tuple[Mounted, ...]
    me: Account
    now: Mark


def probe(host: Host, context: Context, *, with_users: bool = False) -> Observed:
    entries: dict[str, CondaEntry | None] = dict.fromkeys(
        map(name_of, context.ledger.resources_of("conda"))
    )
    entries.update({entry.prefix: entry for entry in context.desired.of(CondaEntry)})
    mounts = context.read_once(filesystems.read_mounts, host)
    me = _account(host, None)
    states: dict[str, EnvState | Unmounted | HostError] = {}
    silent: dict[Mounted, HostError] = {}
    for prefix, entry in sorted(entries.items()):
        mount = filesystems.holding(mounts, prefix)
        paths = [prefix, *(entry.input_paths if entry and entry.state == "present" else ())]
        try:
            states[prefix] = (
                _unmounted(host, paths, mounts, context)
                or silent.get(mount)
                or _state(host, Place(prefix), entry, me, context, with_users)
            )
        except HostError as error:
            states[prefix] = _worded(error)
            if isinstance(error, DeadlineError) and filesystems.is_network(mount.type):
                silent[mount] = error
    return Observed(states, mounts, me, mark_now(host))


def _worded(error: HostError) -> HostError:
    if error.fix == "run gpud as root":
        return HostError(error.reason, "set `owner` to an account that may read it")
    return error


def _account(host: Host, name: str | None) -> Account:
    lookup = partial(host.envs.account, name)
    found = host.isolated(f"the user {name}", READING_DEADLINE, lookup) if name else lookup()
    if found is None:
        raise HostError(f"there is no user {name}", "add that user, or correct `owner`")
    return found


def _unmounted(
    host: Host, paths: list[str], mounts: tuple[Mounted, ...], context: Context
) -> Unmounted | None:
    shares = [line.path for line in fstab.read(host) if filesystems.is_network(line.type)]
    for path in paths:
        listed = [point for point in shares if filesystems.is_within(path, point)]
        for point in [*filesystems.declared_mounts(path, context), *listed]:
            if not filesystems.mounted_at(mounts, point):
                return Unmounted(point)
    return None


def _state(
    host: Host,
    place: Place,
    entry: CondaEntry | None,
    me: Account,
    context: Context,
    with_users: bool,
) -> EnvState:
    record = context.ledger.record(EnvRecord, address("conda", place.prefix))
    name = entry.owner if entry else record.owner
    owner = _account(host, name) if name else me
    # The jobs first: by the time that one has ended, its work is there to be seen.
    build, verification = (
        read_job(host, place.job_files(job, context)) for job in ("build", "verify")
    )
    wanted = entry if entry and entry.state == "present" else None
    served = record.served if context.rollback else ()
    read = partial(_read, host, place, owner, wanted, record.satisfied, served)
    state = host.envs.acting_as(owner, place.prefix, READING_DEADLINE, read)
    if state.generations and (with_users or wanted is None or "prune" in context.allow):
        state = replace(state, users=generations.read_users(host, place, state.current))
    checks_wheels = wanted and wanted.wheels and (not state.env or state.env.inventory)
    return replace(
        state,
        build=build,
        verification=verification,
        shadowed=_shadowed(host, owner, state.env.listing) if state.env else (),
        platform_tags=host.envs.platform_tags() if checks_wheels else (),
    )


def _read(
    host: Host,
    place: Place,
    owner: Account,
    entry: CondaEntry | None,
    satisfied: str | None,
    served: tuple[str, ...],
) -> EnvState:
    current, previous = generations.current_generation(host, place), host.stat(place.previous)
    # Only now, because a look at the prefix may have made the automounter mount it.
    mount = filesystems.holding(filesystems.read_mounts(host), host.resolve(place.parent))
    found = generations.read_generations(host, place)
    names = {each.removesuffix(UNFINISHED) for each in host.listdir(place.store)}
    state = EnvState(
        place,
        owner,
        shared=filesystems.is_network(mount.type),
        foreign=current is None and host.stat(place.prefix) is not None,
        store=host.stat(place.store),
        generations=found,
        current=current,
        previous=previous.target if previous else None,
        strays=bool(names - {"previous", "lock", *(each.name for each in found)}),
    )
    if entry is None:
        return state
    if owner.uid == 0:
        # Before they are read, so that what is read is what was checked.
        state = replace(state, exposed=_exposure(host, place, entry))
    try:
        inputs = read_inputs(host, entry, state.stamp.wheels if state.stamp else ())
    except HostError as error:
        return replace(state, inputs=_worded(error))
    ready, served_before = [], []
    for each in state.generations:
        if each.name != current and each.stamp and (served or each.stamp.inputs == inputs.digest):
            verdict = inputs.verdict(inventory.read_listing(host, place.folder(each.name)))
            if verdict in served:
                served_before.append(each.name)
            if verdict in (each.stamp.verdict, *served):
                ready.append(each)
    env = _env(host, state, inputs, satisfied)
    return replace(
        state, inputs=inputs, env=env, ready=tuple(ready), served_before=tuple(served_before)
    )


def _exposure(host: Host, place: Place, entry: CondaEntry) -> HostError | None:
    """What the entry itself names. The build checks these again, and all that they lead to."""
    named = [entry.located(each) for each in (entry.lock, entry.environment) if each]
    sources = root_inputs.local_paths([*(entry.channels or ()), entry.index_url])
    try:
        root_inputs.check_paths(host, named, before_use=True)
        root_inputs.check_paths(host, [*wheel_paths(host, entry), *sources, place.store])
    except HostError as error:
        return error
    return None


def _env(host: Host, state: EnvState, inputs: Inputs, satisfied: str | None) -> Env | None:
    if not state.foreign and not state.stamp:
        return None
    place = state.place
    folder = place.folder(state.current) if state.current else host.resolve(place.prefix)
    info = host.stat(folder)
    if not info or info.type != "directory" or not host.stat(f"{folder}/conda-meta"):
        return None
    listing, stamp = inventory.read_listing(host, folder), state.stamp
    if inputs.verdict(listing) in (satisfied, stamp and stamp.verdict):
        return Env(folder, info.uid, listing, None)
    known = stamp.packages if stamp else {}
    found = inventory.read_inventory(host, folder, listing, known, inputs.projects)
    return Env(folder, info.uid, listing, found)


def user_site(owner: Account, listing: Listing) -> str:
    return f"{owner.home.rstrip('/')}/.local/{listing.site}"


def _shadowed(host: Host, owner: Account, listing: Listing) -> tuple[str, ...]:
    """It is only a warning, so a home that cannot be read is no failure."""
    with suppress(HostError):
        read = partial(inventory.metadata_folders, host, user_site(owner, listing))
        own = host.envs.acting_as(owner, owner.home, _HOME_DEADLINE, read)
        in_env = set(map(inventory.project_of, listing.folders))
        return tuple(sorted(in_env.intersection(map(inventory.project_of, own))))
    return ()
