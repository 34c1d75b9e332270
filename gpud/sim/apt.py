"""The commands of apt and dpkg that gpud runs."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from fnmatch import fnmatchcase
from urllib.parse import quote

from gpud.host.base import Completed
from gpud.sim.machine import Machine, Program
from gpud.sim.package_db import JOURNAL, Change, Database, UnsolvableError
from gpud.sim.package_model import SimPackage, version_key

_LISTS = "/var/lib/apt/lists"
_POOL = "/srv/pool/"
_INTERRUPTED = (
    "E: dpkg was interrupted, you must manually run 'dpkg --configure -a' to correct the problem."
)


def dpkg_query(machine: Machine, args: Sequence[str]) -> Completed:
    state = machine.state
    if args[0] == "-L":
        name = args[1].partition(":")[0]
        if name not in state.packages:
            return Completed(1, stderr=f"dpkg-query: package '{name}' is not installed\n")
        paths = Database(machine).files_of(name)
        return Completed(0, "".join(f"{path}\n" for path in ("/.", *paths)))
    patterns = args[3:]
    rows = [
        f"{name} amd64 {version} {'hold' if name in state.held else 'install'} "
        f"{state.packaging.half_done.get(name, 'installed')}\n"
        for name, version in sorted(state.packages.items())
        if not patterns or any(fnmatchcase(name, pattern) for pattern in patterns)
    ]
    unmatched = [
        f"dpkg-query: no packages found matching {pattern}\n"
        for pattern in patterns
        if not any(fnmatchcase(name, pattern) for name in state.packages)
    ]
    return Completed(1 if unmatched else 0, "".join(rows), "".join(unmatched))


def apt_cache(machine: Machine, args: Sequence[str]) -> Completed:
    database = Database(machine)
    if args[0] == "show":
        shown = [each for name in args[1:] for each in database.listed(name)]
        return Completed(0, "".join(map(_record, shown)))
    rows = [
        f"{name:>10} | {each.version:>10} | https://repo.example stable/main amd64 Packages\n"
        for name in args[1:]
        for each in database.listed(name)
    ]
    return Completed(0, "".join(rows))


def _record(package: SimPackage) -> str:
    words = (word.partition("=") for word in package.depends)
    depends = ", ".join(f"{name} (>= {version})" if version else name for name, _, version in words)
    return f"Package: {package.name}\nVersion: {package.version}\nDepends: {depends}\n\n"


def apt_get(machine: Machine, args: Sequence[str]) -> Completed:
    database, state = Database(machine), machine.state
    if args[0] == "update":
        return _update(database)
    if JOURNAL in state.files and "--simulate" not in args:
        return Completed(100, stderr=f"{_INTERRUPTED}\n")
    words = _operands(args[1:])
    remove = [word[:-1] for word in words if word.endswith("-")]
    try:
        install = [_chosen(database, word) for word in words if not word.endswith("-")]
        named = {*remove, *(each.name for each in install)}
        # apt configures what was left unpacked, whatever it was asked.
        half = [
            database.package(name, state.packages[name])
            for name, how in database.packaging.half_done.items()
            if name not in named and how != "half-installed"
        ]
        kept = [name for name in state.held if name not in named]
        with_lists = "Dir::Etc::SourceList=/dev/null" not in args
        changes = database.solve([*install, *half], remove, kept, with_lists=with_lists)
    except UnsolvableError as error:
        unmet = f"The following packages have unmet dependencies:\n {error}\n"
        broken = "E: Unable to correct problems, you have held broken packages.\n"
        return Completed(100, unmet, broken)
    except LookupError as error:
        return Completed(100, stderr=f"E: {error.args[0]}\n")
    changed = {name for name, _, _ in changes}
    half_done = database.packaging.half_done
    again = [each for each in install if each.name in half_done]
    if "--reinstall" not in args:
        again = [each for each in again if half_done[each.name] != "half-installed"]
    changes += [(e.name, e.version, e.version) for e in (*again, *half) if e.name not in changed]
    if "--simulate" in args:
        return Completed(0, _told(database, changes))
    for name, old, new in changes if with_lists else ():
        if new and old != new and not database.can_fetch(database.package(name, new)):
            return _not_fetched(database, name, new)
    if "--download-only" in args:
        return Completed(0)
    state.packaging.automatic = [name for name in state.packaging.automatic if name not in named]
    return _finished(database.carry_out(changes), 100)


def download(machine: Machine, word: str, folder: str, *, only_uri: bool = False) -> Completed:
    if only_uri:
        return Completed(0, f"'file:{_POOL}{quote(word)}' package.deb 1 SHA256:0\n")
    database = Database(machine)
    try:
        package = _chosen(database, word)
    except LookupError as error:
        return Completed(100, stderr=f"E: {error.args[0]}\n")
    if package not in database.listed(package.name):
        said = f"E: Can't find a source to download version '{package.version}' of '{package.name}'"
        return Completed(100, stderr=f"{said}\n")
    if not database.can_fetch(package):
        return _not_fetched(database, package.name, package.version)
    path = f"{folder}/{package.name}_{quote(package.version, safe='+~').lower()}_amd64.deb"
    machine.take_room(path, 0)
    machine.mutate(f"download {path}", machine.put_file, path, f"{package.name}={package.version}")
    return Completed(0)


def dpkg_deb(machine: Machine, args: Sequence[str]) -> Completed:
    """Only for the paths that `apt-get download --print-uris` gives."""
    script = _chosen(Database(machine), args[1].removeprefix(_POOL)).script
    return Completed(2, script, "dpkg-deb: error: 1 requested control component is missing\n")


def apt_mark(machine: Machine, args: Sequence[str]) -> Completed:
    state = machine.state
    if args[0] == "showauto":
        return Completed(0, "".join(f"{name}\n" for name in state.packaging.automatic))
    marked = state.packaging.automatic if args[0] == "auto" else state.held
    for name in args[1:]:
        others = [each for each in marked if each != name]
        names = others if args[0] == "unhold" else [*others, name]
        machine.mutate(f"{args[0]} {name}", marked.__setitem__, slice(None), names)
    return Completed(0)


def dpkg(machine: Machine, args: Sequence[str]) -> Completed:
    if args[0] == "--print-architecture":
        return Completed(0, "amd64\n")
    if args[0] == "--compare-versions":
        return Completed(0 if version_key(args[1]) > version_key(args[3]) else 1)
    database, state = Database(machine), machine.state
    if JOURNAL in state.files:
        machine.mutate("replay journal", state.files.__delitem__, JOURNAL)
    changes: list[Change]
    if "--remove" in args:
        changes = [(name, state.packages[name], None) for name in _operands(args)]
    elif "--install" in args:
        files = [_chosen(database, path) for path in _operands(args)]
        changes = [(e.name, state.packages.get(e.name), e.version) for e in database.ordered(files)]
    else:
        half_done = database.packaging.half_done
        waiting = [name for name, how in half_done.items() if how != "half-installed"]
        changes = [(name, state.packages[name], state.packages[name]) for name in waiting]
    return _finished(database.carry_out(changes), 1)


def _operands(args: Sequence[str]) -> list[str]:
    pairs = zip(["", *args], args, strict=False)
    return [word for before, word in pairs if before != "-o" and not word.startswith("-")]


def _chosen(database: Database, word: str) -> SimPackage:
    if word.startswith("/"):
        name, _, version = (database.machine.text(word) or "").partition("=")
        return database.package(name, version)
    name, _, version = word.partition("=")
    known, there = database.listed(name), database.state.packages.get(name)
    known += [database.package(name, there)] if there else []
    if not known:
        raise LookupError(f"Unable to locate package {name}")
    for package in known:
        if version in ("", package.version):
            return package
    raise LookupError(f"Version '{version}' for '{name}' was not found")


def _told(database: Database, changes: Sequence[Change]) -> str:
    lines: list[str] = []
    for name, old, new in changes:
        was = f" [{old}]" if old else ""
        if new is None and database.package(name, old or "").essential:
            lines.insert(0, "WARNING: The following essential packages will be removed.")
        lines.append(f"Inst {name}{was} ({new} stable [amd64])" if new else f"Remv {name}{was}")
    lines += [f"Conf {name} ({new} stable [amd64])" for name, _, new in changes if new]
    return "".join(f"{line}\n" for line in lines)


def _update(database: Database) -> Completed:
    database.refresh(f"{_LISTS}/partial", f"{_LISTS}/repo.example_Packages")
    if database.packaging.unreachable:
        said = "W: Failed to fetch https://repo.example/InRelease  Could not resolve 'repo.example'"
        return Completed(0, stderr=f"{said}\n")
    if database.packaging.dead_repository:
        said = "E: The repository 'https://old.example Release' does not have a Release file."
        return Completed(100, stderr=f"{said}\n")
    return Completed(0)


def _not_fetched(database: Database, name: str, version: str) -> Completed:
    why = "Could not resolve 'repo.example'" if database.packaging.unreachable else "404  Not Found"
    return Completed(
        100,
        stderr=f"E: Failed to fetch https://repo.example/{name}_{version}_amd64.deb  {why}\n"
        "E: Unable to fetch some archives, maybe run apt-get update or try with --fix-missing?\n",
    )


def _finished(failures: Sequence[tuple[str, str]], status: int) -> Completed:
    told = "".join(
        f"Setting up {name} ...\n{words}\ndpkg: error processing package {name} (--configure):\n"
        f" installed {name} package post-installation script subprocess returned error exit "
        "status 1\n"
        for name, words in failures
    )
    names = "".join(f" {name}\n" for name, _ in failures)
    end = "E: Sub-process /usr/bin/dpkg returned an error code (1)\n" if status == 100 else ""
    if failures:
        return Completed(
            status, "", f"{told}Errors were encountered while processing:\n{names}{end}"
        )
    return Completed(0)


def _copy(machine: Machine, args: Sequence[str]) -> Completed:
    path = f"{args[1]}/{posixpath.basename(args[0])}"
    machine.mutate(f"write {path}", machine.put_file, path, machine.text(args[0]))
    return Completed(0)


PROGRAMS: dict[str, Program] = {
    "apt-get": apt_get,
    "apt-cache": apt_cache,
    "apt-mark": apt_mark,
    "dpkg": dpkg,
    "dpkg-deb": dpkg_deb,
    "dpkg-query": dpkg_query,
    "cp": _copy,
    "sync": lambda machine, args: Completed(0),
}
