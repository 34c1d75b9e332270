"""install and uninstall."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import gpud
from gpud.cli import exits, terminal
from gpud.cli.exits import UsageError
from gpud.cli.invocation import DEFAULT_CONFIG, Invocation
from gpud.config.disk import read_source
from gpud.core.context import Desired
from gpud.core.store import SYSTEM_FOLDER
from gpud.daemon import units
from gpud.host.base import Host
from gpud.kinds.gpu.mig.handover import RIVAL, disables_rival, rival_enabled
from gpud.kinds.gpu.mig.spec import MigEntry
from gpud.system.trust import require_private


def install(call: Invocation) -> int:
    desired = call.cluster().desired(call.node)
    command = [*_program(), *_options(call)]
    with call.store(writable=True) as store:
        if not call.board:
            for path in (os.path.abspath(call.config), command[0], gpud.__file__):
                require_private(call.local, path, os.geteuid(), os.getegid())
            # The daemon will ask the same of every file that it names.
            read_source(call.local, call.config, private=True)
        _warn_of_rival(store.host, desired)
        done = units.install(
            store.host, command, start=not call.args.no_start, allow=call.consents()
        )
        return _report(call, done)


def uninstall(call: Invocation) -> int:
    with call.store(writable=True) as store:
        return _report(call, units.uninstall(store.host, call.consents()))


def _warn_of_rival(host: Host, desired: Desired) -> None:
    if desired.of(MigEntry) and not disables_rival(desired) and rival_enabled(host):
        terminal.note(
            f"warning: {RIVAL} is enabled, so gpud will neither change MIG nor restore it at "
            "boot; add a [[unit]] for it with enabled = false, and run `gpud apply`"
        )


def _program() -> list[str]:
    script = Path(sys.executable).with_name("gpud")
    # Outside a virtual environment, a `gpud` beside Python may be NVIDIA's monitor of that name.
    if sys.prefix != sys.base_prefix and script.exists():
        return [str(script)]
    return [sys.executable, "-I", "-m", "gpud"]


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
