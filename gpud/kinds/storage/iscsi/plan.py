"""One plan a target."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gpud.core.addresses import address, name_of
from gpud.core.context import Context
from gpud.core.steps import Blocker, Effect, Requirement, ResourcePlan, Step, forget
from gpud.host.errors import HostError
from gpud.kinds.storage.iscsi import actions, probe
from gpud.kinds.storage.iscsi.probe import Chap, IscsiRecord, Observed
from gpud.kinds.storage.iscsi.records import NodeRecord
from gpud.system.conditions import IsUnmounted, LoggedIn
from gpud.system.iscsi.spec import IscsiEntry, Login
from gpud.system.network import silence
from gpud.system.systemd.actions import systemctl
from gpud.system.targets import Removal

_NOT_INSTALLED = Blocker(
    "iscsiadm is not installed", "install open-iscsi (on RHEL, iscsi-initiator-utils)"
)


def plan(observed: Observed, context: Context) -> Iterator[ResourcePlan]:
    entries = {entry.name: entry for entry in context.desired.of(IscsiEntry)}
    wanted = probe.wanted_logins(context)
    for name in sorted({*entries, *map(name_of, context.ledger.resources_of("iscsi"))}):
        resource, entry = address("iscsi", name), entries.get(name)
        created = probe.created_logins(name, context)
        unwanted = [login for login in created if login.key not in wanted]
        if entry is None:
            removal = _removal(resource, unwanted, observed)
            if removal.in_sync:
                removal = ResourcePlan(resource, (forget(resource, "any login as it is"),))
            yield replace(removal, orphan="its logins stay")
        elif entry.state == "absent":
            yield _removal(resource, [*entry.logins, *unwanted], observed)
        elif not observed.installed:
            yield ResourcePlan(resource, blockers=(_NOT_INSTALLED,), provides=(LoggedIn(name),))
        else:
            kept = [login for login in created if login not in unwanted]
            removal = _removal(resource, unwanted, observed, strict=True)
            gone = [login.key for login in unwanted if not removal.blockers]
            records = {key: each for key, each in observed.records.items() if key not in gone}
            logins = _Logins(resource, entry, observed, created, records).plan()
            own = ResourcePlan(resource, provides=logins.provides, record=_record(kept))
            yield own.then(removal, logins)


def _record(created: Sequence[Login]) -> IscsiRecord:
    return IscsiRecord(created=tuple(sorted({*created})))


def _step(
    resource: str, login: Login, action: str, summary: str, reason: str, effect: Effect
) -> Step:
    return Step(resource, action, summary, reason, effect, disrupts=(), subject=repr(login.key))


@dataclass
class _Logins:
    resource: str
    entry: IscsiEntry
    observed: Observed
    created: list[Login]
    """Grows with each record that the plan adds."""
    records: Mapping[Login, NodeRecord]
    """Without those that the plan deletes."""

    def plan(self) -> ResourcePlan:
        entry, observed = self.entry, self.observed
        sessions = [observed.sessions.get(login.key) for login in entry.logins]
        first = () if any(sessions) else (LoggedIn(entry.name),)
        own = ResourcePlan(self.resource, provides=first)
        chap = observed.chaps[entry.name]
        if isinstance(chap, HostError):
            return replace(own, blockers=(Blocker(chap.reason, chap.fix),))
        lacking = [login for login, found in zip(entry.logins, sessions, strict=True) if not found]
        ready = own.then(self._interface())
        if lacking and entry.transport == "iser" and observed.rdma:
            ready = ready.then(observed.rdma.plan(self.resource))
        if ready.blockers:
            return replace(ready, steps=())
        obstacles = {login: why for login in lacking if (why := self._obstacle(login))}
        steps = [
            step
            for login in entry.logins
            if login not in obstacles or login.key in self.records
            for step in self._record_steps(login, chap)
        ]
        if possible := [self._as_recorded(login) for login in lacking if login not in obstacles]:
            summary = f"log in to {entry.target} through {' and '.join(map(str, possible))}"
            reason, effect = "there is no session", actions.LogIn(tuple(possible))
            step = Step(self.resource, "login", summary, reason, effect, disrupts=(), replan=True)
            steps.append(replace(step, subject=repr(possible), provides=first))
        lost = [
            Blocker(
                f"the session through {each.login} is {each.state}",
                "check the target and the network; iscsid reconnects by itself",
                waiting=True,
            )
            for each in sessions
            if each and not each.alive
        ]
        exposed = [f"every user can read {file}; chmod 600 it" for file in chap.exposed_files]
        blockers = (*obstacles.values(), *lost)
        return ready.then(
            self._boot_unit(),
            ResourcePlan(self.resource, tuple(steps), blockers, warnings=tuple(exposed)),
        )

    def _as_recorded(self, login: Login) -> Login:
        return self.records[login.key].login if login.key in self.records else login

    def _interface(self) -> ResourcePlan:
        name = self.entry.logins[0].interface
        transport = self.observed.transports[name]
        if transport and (transport == "iser") == (self.entry.transport == "iser"):
            return ResourcePlan(self.resource)
        reason = f"there is no interface {name}"
        if transport:
            reason = f"the interface {name} uses {transport}"
        cure = "see `iscsiadm -m iface`, and correct `interface` or `transport`"
        return ResourcePlan(self.resource, blockers=(Blocker(reason, cure),))

    def _neighbour(self, login: Login) -> NodeRecord | None:
        """A record of the same portal for another interface."""
        alike = (each for key, each in self.records.items() if key[:3] == login.key[:3])
        return None if login.key in self.records else next(alike, None)

    def _obstacle(self, login: Login) -> Blocker | None:
        if (other := self._neighbour(login)) and other.group_tag is None:
            return Blocker(
                f"a new record for {login} would overwrite the one for {other.login.interface}",
                f"once nothing uses its LUNs, log out and delete that one: {other.file}",
            )
        if self.entry.transport == "tcp" and login.key[1:3] in self.observed.silent:
            return silence(f"the portal {login.portal}")
        return None

    def _record_steps(self, login: Login, chap: Chap) -> Iterator[Step]:
        entry, record = self.entry, self.records.get(login.key)
        login = self._as_recorded(login)
        step = partial(_step, self.resource, login)
        if record is None:
            if login.key not in self.observed.sessions:
                self.created.append(login)
            other = self._neighbour(login)
            create = actions.CreateRecord(login, other.group_tag if other else None)
            creation = step("create-record", f"add a record for {login}", "it has none", create)
            yield replace(creation, remember=_record(self.created))
        if entry.chap and login.key not in chap.agreeing:
            summary = f"set CHAP credentials for {login}"
            reason = "they differ, and count from the next login" if record else "the record is new"
            yield step("set-chap", summary, reason, actions.SetChap(login, entry.chap))
        if record is None or record.automatic != entry.automatic:
            summary = f"{'' if entry.automatic else 'do not '}log in through {login} at boot"
            reason = "its record says otherwise" if record else "the record is new"
            yield step("set-startup", summary, reason, actions.SetStartup(login, entry.automatic))

    def _boot_unit(self) -> ResourcePlan:
        """It is only ever enabled: stopping or restarting it logs every session out."""
        unit, state = self.observed.boot_unit, self.observed.boot_unit_state
        if self.entry.automatic and state.startswith("masked"):
            warning = f"{unit} is masked, so only gpud's daemon logs in after a boot"
            return ResourcePlan(self.resource, warnings=(warning,))
        if not self.entry.automatic or state != "disabled":
            return ResourcePlan(self.resource)
        resource, effect = address("unit", unit), systemctl("enable", "--no-reload", unit=unit)
        step = Step(resource, "enable-unit", "enable it at boot", "it logs in", effect, disrupts=())
        return ResourcePlan(self.resource, (step,))


def _removal(
    resource: str, logins: Sequence[Login], observed: Observed, *, strict: bool = False
) -> ResourcePlan:
    """`strict` does not count on the plan's unmounts, so a mount blocks only these steps."""
    steps, requires, blockers = [], [], []
    reason = "the file no longer wants it"
    for key in dict.fromkeys(login.key for login in logins):
        if session := observed.sessions.get(key):
            use = observed.uses[key]
            blockers += [
                Blocker(f"cannot log out: {why}", "wait for its work to finish, then end that use")
                for why in use.others
            ]
            for path in use.mounts:
                why = Blocker(
                    f"cannot log out of {session.login}: {path} is mounted",
                    'give its [[mount]] state = "absent", or unmount it once it is idle',
                )
                requires.append(Requirement(IsUnmounted(path), why))
            summary, log_out = f"log out of {session.login}", actions.LogOut(session.login)
            step = _step(resource, key, "logout", summary, reason, log_out)
            end = Removal(f"the session with {key.target} through {key}")
            steps.append(replace(step, disrupts=(end,), needs=tuple(map(IsUnmounted, use.mounts))))
        if record := observed.records.get(key):
            summary = f"delete the record for {record.login}"
            delete = actions.DeleteRecord(record.login)
            steps.append(_step(resource, key, "remove-record", summary, reason, delete))
    blockers += [need.otherwise for need in requires if strict]
    if blockers:
        return ResourcePlan(resource, blockers=tuple(dict.fromkeys(blockers)))
    return ResourcePlan(resource, tuple(steps), requires=tuple(requires))
