"""install and uninstall."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import gpud
from gpud.cli import exits, terminal
from gpud.cli.exits import UsageError
from gpud.cli.invocation import DEFAULT_CONFIG, Invocation
from gpud.config import cluster
from gpud.config.disk import read_source
from gpud.config.layout_choice import desired_now
from gpud.core.context import Desired
from gpud.core.revisions import revision_of
from gpud.core.store import SYSTEM_FOLDER, Store
from gpud.daemon import units
from gpud.daemon.units import AWAITS_FILE, AWAITS_REFRESH
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.gpu.mig.handover import RIVAL, disables_rival, rival_enabled
from gpud.kinds.gpu.mig.spec import MigEntry
from gpud.system.trust import require_private

_PACKAGE = "/usr/lib/gpud-reconcile"


def install(call: Invocation) -> int:
    if call.args.refresh:
        return _refresh(call)
    if call.args.before_apply:
        return _prepare(call)
    with call.store(writable=True) as store:
        loaded = _in_force(call, store) if call.args.after_apply else call.cluster()
        if loaded is None:
            raise HostError(
                "no file is in force, so the daemon was not started", "run `gpud apply`"
            )
        desired = desired_now(store, loaded, call.node)
        command = [*_program(call), *_options(call)]
        if not call.board:
            require_private(call.local, os.path.abspath(call.config), os.geteuid(), os.getegid())
            # The daemon will ask the same of every file that it names.
            read_source(call.local, call.config, private=True)
        _warn_of_rival(store.host, desired)
        done = units.install(
            store.host, command, start=not call.args.no_start, allow=call.consents()
        )
        _clear(store, AWAITS_FILE, AWAITS_REFRESH)
        return _report(call, done)


def uninstall(call: Invocation) -> int:
    with call.store(writable=True) as store:
        done = units.uninstall(store.host, call.consents())
        _clear(store, AWAITS_FILE, AWAITS_REFRESH)
        return _report(call, done)


def _prepare(call: Invocation) -> int:
    """The first apply may reboot the node, and only an enabled daemon finishes after that."""
    command = [*_program(call), *_options(call)]
    with call.store(writable=True) as store, store.lock(lambda: None):
        done = []
        found = read_source(store.host, os.path.abspath(call.config))
        if found is not None and found != store.revisions.in_force():
            why = "it was there before the service, and nobody has applied it"
            store.revisions.set_aside(revision_of(found), why)
            done.append(f"left {call.config} for `gpud apply`")
        store.host.write(f"{store.folder}/{AWAITS_FILE}", b"")
        done += units.install(store.host, command, start=False, allow=call.consents())
        return _report(call, done)


def _refresh(call: Invocation) -> int:
    with call.store(writable=True) as store:
        # A daemon that cannot read it would enforce nothing, and a rollout should stop at that.
        if in_force := _in_force(call, store):
            in_force.desired(call.node)
        done = units.refresh(store.host, _program(call), call.consents())
        _clear(store, AWAITS_REFRESH)
        return _report(call, done)


def _in_force(call: Invocation, store: Store) -> cluster.Cluster | None:
    source = store.revisions.in_force()
    return None if source is None else cluster.parse(source, call.config)


def _clear(store: Store, *marks: str) -> None:
    for mark in marks:
        store.host.remove(f"{store.folder}/{mark}")


def _warn_of_rival(host: Host, desired: Desired) -> None:
    if desired.of_any_layout(MigEntry) and not disables_rival(desired) and rival_enabled(host):
        terminal.note(
            f"warning: {RIVAL} is enabled, so gpud will neither change MIG nor restore it at "
            "boot; add a [[unit]] for it with enabled = false, and run `gpud apply`"
        )


def _program(call: Invocation) -> list[str]:
    program = _own_command()
    for path in () if call.board else (program[0], gpud.__file__):
        require_private(call.local, path, os.geteuid(), os.getegid())
    return program


def _own_command() -> list[str]:
    # The package runs from a folder that changes with each upgrade.
    if _is_of_the_package(sys.prefix):
        is_linked = _is_of_the_package(units.SHIPPED_PROGRAM)
        return [units.SHIPPED_PROGRAM if is_linked else "/usr/bin/gpud-reconcile"]
    script = Path(sys.executable).with_name("gpud")
    # Outside a virtual environment, a `gpud` beside Python may be NVIDIA's monitor of that name.
    if sys.prefix != sys.base_prefix and script.exists():
        return [str(script)]
    return [sys.executable, "-I", "-m", "gpud"]


def _is_of_the_package(path: str) -> bool:
    return Path(path).resolve().is_relative_to(Path(_PACKAGE).resolve())


def _options(call: Invocation) -> list[str]:
    chosen = {
        "--config": os.path.abspath(call.config),
        "--state-dir": call.state_dir,
        "--node": call.named_node,
    }
    words = []
    for option, value in chosen.items():
        if value and value not in (DEFAULT_CONFIG, SYSTEM_FOLDER):
            words += [option, value]
    if not all(word.isprintable() for word in words):
        raise UsageError("a path or name holds a control character; choose another")
    return words


def _report(call: Invocation, done: list[str]) -> int:
    call.report({"done": done}, [f"{call.heading}:", *terminal.indented(done or ["nothing to do"])])
    return exits.DONE
