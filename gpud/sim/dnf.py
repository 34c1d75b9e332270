"""The commands of dnf and rpm that gpud runs, and its helper that uses dnf's library."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from gpud.host.base import Completed
from gpud.sim.machine import Machine, Program
from gpud.sim.package_db import Change, Database, UnsolvableError
from gpud.sim.package_model import SimPackage, version_key

_VERSION_LOCKS = "/etc/dnf/plugins/versionlock.list"
_CACHED = "/var/cache/dnf/example-0123456789abcdef/packages/"
_LIST = "/var/cache/dnf/example-0123456789abcdef/repodata/primary.xml.gz"


class _RefusalError(Exception):
    pass


def rpm(machine: Machine, args: Sequence[str]) -> Completed:
    state, database = machine.state, Database(machine)
    words = [word for word in args if not word.startswith("-")]
    if args[0] == "--eval":
        one, other = map(version_key, args[1].split('"')[1::2])
        return Completed(0, f"{(one > other) - (one < other)}\n")
    if args[0] == "-qa":
        rows = [
            f"{name} x86_64 {version.rpartition(':')[0] or 0} {version.rpartition(':')[2]} 1\n"
            for name, version in state.packages.items()
        ]
        return Completed(0, "".join(rows))
    if args[0] == "-qp":
        name, _, version = args[-1].removeprefix(_CACHED).partition("=")
        return Completed(0, f"(none)\n(none)\n{database.package(name, version).script}\n(none)\n")
    if args[0] in ("-ql", "-q"):
        paths = database.files_of(words[0]) if args[0] == "-ql" else []
        return Completed(0, "".join(f"{path}\n" for path in paths))
    changes: list[Change]
    if args[0] == "--erase":
        changes = [(name, state.packages[name], None) for name in words]
    else:
        files = database.ordered([_in_file(database, path) for path in words])
        changes = [(each.name, state.packages.get(each.name), each.version) for each in files]
    return Completed(0, stderr=_warnings(database.carry_out(changes)))


def dnf(machine: Machine, args: Sequence[str]) -> Completed:
    verb, *words = args[args.index("versionlock") + 1 :]
    locks = (machine.text(_VERSION_LOCKS) or "").split()
    if verb == "add":
        versions = [machine.state.packages[name].rpartition(":") for name in words]
        locks += [f"{n}-{v[0] or 0}:{v[2]}.*" for n, v in zip(words, versions, strict=True)]
    else:
        locks = [lock for lock in locks if lock not in words]
    text = "".join(f"{lock}\n" for lock in locks)
    machine.mutate(f"versionlock {verb}", machine.put_file, _VERSION_LOCKS, text)
    return Completed(0)


def helper(machine: Machine, args: Sequence[str]) -> Completed:
    question, database = json.loads(args[-1]), Database(machine)
    failures: list[tuple[str, str]] = []
    try:
        outcome = ["done", _answer(database, question, failures)]
    except _RefusalError as refusal:
        outcome = [*refusal.args]
    return Completed(0, f"\n{json.dumps(outcome)}\n", _warnings(failures))


def _answer(database: Database, question: dict[str, Any], failures: list[tuple[str, str]]) -> Any:
    machine = database.machine
    match question["verb"]:
        case "offered":
            return [[n, each.version] for n in question["names"] for each in database.listed(n)]
        case "refresh":
            database.refresh(_LIST)
            failed = database.packaging.unreachable or database.packaging.dead_repository
            return "Failed to download metadata for repo 'old'" if failed else ""
        case "cache":
            for name, version in question["install"]:
                _fetch(database, name, version)
            return [f"{_CACHED}{name}={version}" for name, version in question["install"]]
        case "download":
            for (name, version), path in zip(question["install"], question["paths"], strict=True):
                if database.package(name, version) not in database.listed(name):
                    raise _RefusalError("missing", f"{name} {version}")
                _fetch(database, name, version)
                machine.mutate(f"download {path}", machine.put_file, path, f"{name}={version}")
            return None
    changes = _resolved(database, question)
    if question["verb"] == "simulate":
        return changes
    if {*changes} != {*map(tuple, question["changes"])}:
        raise _RefusalError("moved", changes)
    for name, _, new in () if question["files"] else changes:
        if new:
            _fetch(database, name, new)
    failures += database.carry_out(changes)
    database.packaging.automatic += question["dependencies"]
    return None


def _resolved(database: Database, question: dict[str, Any]) -> list[Change]:
    locks = (database.machine.text(_VERSION_LOCKS) or "").split() if question.get("locks") else []
    kept = [*question.get("kept", []), *(lock.rsplit("-", 2)[0] for lock in locks)]
    files = [_in_file(database, path) for path in question.get("files", [])]
    install = []
    for name, version in question["install"]:
        there = database.state.packages.get(name)
        known = [each for each in files or database.listed(name) if each.name == name]
        known = [] if name in kept else known
        known += [database.package(name, there)] if there else []
        found = [each for each in known if version in (None, each.version)]
        if not found:
            wanted = f"{name} {version}" if version else name
            raise _RefusalError("unsolvable", f"no repository offers {wanted}, or it is excluded")
        install.append(found[0])
    try:
        remove = [name for name, _ in question["remove"]]
        changes = database.solve(install, remove, kept, with_lists=not files)
    except UnsolvableError as error:
        raise _RefusalError("unsolvable", f"\n Problem: {error}") from None
    for name, old, new in changes:
        if old and not new and database.package(name, old).essential:
            said = f"The operation would remove the following protected packages: {name}"
            raise _RefusalError("unsolvable", said)
    return changes


def _fetch(database: Database, name: str, version: str) -> None:
    if not database.can_fetch(database.package(name, version)):
        why = "Couldn't resolve host" if database.packaging.unreachable else "Status code: 404"
        raise _RefusalError("download", f"{name}-{version}.x86_64: Cannot download: {why}")


def _in_file(database: Database, path: str) -> SimPackage:
    name, _, version = (database.machine.text(path) or "").partition("=")
    return database.package(name, version)


def _warnings(failures: Sequence[tuple[str, str]]) -> str:
    return "".join(f"{said}\nwarning: %post({name}) scriptlet failed\n" for name, said in failures)


PROGRAMS: dict[str, Program] = {"dnf": dnf, "rpm": rpm, "/usr/bin/python3": helper}
