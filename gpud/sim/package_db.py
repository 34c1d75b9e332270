"""The repository, the database and the solver that the simulated apt and dnf share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from gpud.sim import driver_packages, packages, stock_packages, units
from gpud.sim.machine import Machine
from gpud.sim.package_model import ScriptError, SimPackage, satisfies, upstream, version_key
from gpud.sim.state import NodeState
from gpud.sim.unit_graph import loaded

CATALOGUE: list[Callable[[NodeState], Iterable[SimPackage]]] = [
    stock_packages.catalogue,
    packages.catalogue,
    driver_packages.catalogue,
]
"""All that was ever published. A later entry replaces one of the same name and version."""

JOURNAL = "/var/lib/dpkg/updates/0000"
"""While it is there, apt refuses to work."""

Change = tuple[str, str | None, str | None]
"""A name, the old version and the new one."""


class UnsolvableError(Exception):
    pass


class Database:
    """Lasts for one command."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.state = machine, machine.state
        self.packaging = machine.state.packaging
        published = (each for source in CATALOGUE for each in source(machine.state))
        self._all = {(each.name, each.version): each for each in published}

    def package(self, name: str, version: str) -> SimPackage:
        """One that came from elsewhere is no more than its name."""
        return self._all.get((name, version)) or SimPackage(name, version)

    def listed(self, name: str) -> list[SimPackage]:
        """The newest first."""
        found = [
            each
            for each in self._all.values()
            if each.name == name
            and not each.is_among(self.packaging.unlisted)
            and (
                not each.is_among(self.packaging.withdrawn)
                or each.is_among(self.packaging.still_listed)
            )
        ]
        return sorted(found, key=lambda each: version_key(each.version), reverse=True)

    def can_fetch(self, package: SimPackage) -> bool:
        return not self.packaging.unreachable and not package.is_among(self.packaging.withdrawn)

    def files_of(self, name: str) -> list[str]:
        package = self.package(name, self.state.packages[name])
        units = [f"/lib/systemd/system/{unit}" for unit in package.units]
        return [*dict.fromkeys([*package.files, *package.conffiles, *units])]

    def ordered(self, given: Sequence[SimPackage]) -> list[SimPackage]:
        """Each after those that it depends on."""
        left, done = [*given], []
        while left:
            ready = (a for a in left if not any(b.is_among(a.depends) for b in left))
            done.append(next(ready, left[0]))
            left.remove(done[-1])
        return done

    def refresh(self, *stamps: str) -> None:
        def change() -> None:
            self.packaging.unlisted, self.packaging.still_listed = [], []
            for path in stamps:
                self.machine.put_file(path, "")

        if not self.packaging.unreachable:
            self.machine.mutate("refresh lists", change)

    def solve(
        self,
        install: Sequence[SimPackage],
        remove: Collection[str],
        kept: Collection[str],
        *,
        with_lists: bool = True,
    ) -> list[Change]:
        """Removals come first, and then each package after those that it depends on."""
        before = self.state.packages
        after = {name: before[name] for name in before if name not in remove}
        fixed = {each.name: each for each in install}
        after |= {name: each.version for name, each in fixed.items()}
        order: dict[str, None] = {}

        def bring(package: SimPackage, path: tuple[str, ...]) -> None:
            for word in package.depends:
                name = word.partition("=")[0]
                if word in _lacking(package, after):
                    offers = [each for each in self.listed(name) if each.is_among([word])]
                    if not offers or not with_lists or name in (*fixed, *remove, *kept):
                        raise _unmet(package, word)
                    fixed[name], after[name] = offers[0], offers[0].version
                if name in fixed and name not in (*order, *path):
                    bring(fixed[name], (*path, package.name))
            order[package.name] = None

        for package in install:
            bring(package, ())
        self._make_way(after, fixed, kept)
        names = [*(name for name in reversed(before) if name not in after), *order]
        return [(n, before.get(n), after.get(n)) for n in names if before.get(n) != after.get(n)]

    def _make_way(
        self, after: dict[str, str], fixed: dict[str, SimPackage], kept: Collection[str]
    ) -> None:
        """Takes out what conflicts with the new packages, and what that leaves broken."""
        for name in [*after]:
            there = self.package(name, after[name])
            for rival in fixed.values():
                if rival.is_against(name) or there.is_against(rival.name):
                    if name in (*fixed, *kept):
                        raise UnsolvableError(f"{rival.name} : Conflicts: {name}")
                    after.pop(name, None)
        before = self.state.packages
        while broken := [
            (package, word)
            for package in (self.package(*each) for each in after.items())
            for word in _lacking(package, after)
            if before.get(name := word.partition("=")[0]) != after.get(name)
        ]:
            package, word = broken[0]
            if package.name in (*fixed, *kept):
                raise _unmet(package, word)
            del after[package.name]

    def carry_out(self, changes: Sequence[Change]) -> list[tuple[str, str]]:
        """Returns each package whose script failed, with its words. The others go on."""
        failures: list[tuple[str, str]] = []
        for position, (name, _, new) in enumerate(changes):
            following = changes[position + 1] if position + 1 < len(changes) else None
            what = f"install {name} {upstream(new)}" if new else f"uninstall {name}"
            self.machine.mutate(what, self._change, name, new, following, failures)
        return failures

    def _change(
        self, name: str, new: str | None, following: Change | None, failures: list[tuple[str, str]]
    ) -> None:
        state, packaging = self.state, self.packaging
        is_dpkg, was_there = state.package_manager == "apt", name in state.packages
        was_whole = was_there and name not in packaging.half_done
        if was_there:
            self._take_out(self.package(name, state.packages[name]), for_good=new is None)
        packaging.half_done.pop(name, None)
        if is_dpkg and name in state.held:
            state.held.remove(name)
        if new is None:
            state.packages.pop(name, None)
            packaging.automatic = [each for each in packaging.automatic if each != name]
        else:
            try:
                self._put_in(self.package(name, new), starts=is_dpkg and not was_whole)
            except ScriptError as error:
                failures.append((name, str(error)))
                # To rpm, a script that fails after the files are there is only a warning.
                if is_dpkg:
                    packaging.half_done[name] = "half-configured"
        # A power cut now finds dpkg in the middle of the next package.
        state.files.pop(JOURNAL, None)
        if is_dpkg and following:
            self.machine.put_file(JOURNAL, "")
        if is_dpkg and following and following[2]:
            state.packages.setdefault(following[0], following[2])
            packaging.half_done[following[0]] = "half-installed"

    def _take_out(self, package: SimPackage, *, for_good: bool) -> None:
        for unit in package.units if for_good else ():
            units.stop(self.machine, unit)
            self.state.enabled[:] = [each for each in self.state.enabled if each != unit]
        if package.remove:
            package.remove(self.machine, package)
        for path in package.files:
            self.state.files.pop(path, None)
        if for_good and package.units:
            units.reload(self.machine)

    def _put_in(self, package: SimPackage, *, starts: bool) -> None:
        machine, state = self.machine, self.state
        state.packages[package.name] = package.version
        for path, text in package.files.items():
            machine.put_file(path, text)
        for path, text in package.conffiles.items():
            if path not in state.files:
                machine.put_file(path, text)
        if package.is_among(self.packaging.failing):
            raise ScriptError(f"{package.name}: cannot create /var/lib/{package.name}/state")
        if package.configure:
            package.configure(machine, package)
        if starts:
            state.enabled += [unit for unit in package.units if unit not in state.enabled]
        if package.units:
            units.reload(machine)
        for unit in package.units:
            running = loaded(state, unit).active == "active"
            if (running or starts) and not units.refusal(state, unit):
                units.start(machine, unit, restart=running)


def _lacking(package: SimPackage, there: dict[str, str]) -> list[str]:
    named = ((word, word.partition("=")[0]) for word in package.depends)
    return [w for w, name in named if name not in there or not satisfies(name, there[name], w)]


def _unmet(package: SimPackage, word: str) -> UnsolvableError:
    name, _, version = word.partition("=")
    exactly = f" (= {version})" if version else ""
    return UnsolvableError(
        f"{package.name} : Depends: {name}{exactly} but it is not going to be installed"
    )
