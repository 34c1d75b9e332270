"""restore."""

from __future__ import annotations

import time
from contextlib import suppress

from gpud.cli.carrying_out import carry_out
from gpud.cli.invocation import Invocation
from gpud.cli.logs import progress_log
from gpud.config import cluster
from gpud.config.problems import ConfigError
from gpud.core.context import Desired
from gpud.core.loop import Reconciler
from gpud.core.store import Store
from gpud.host.errors import DeadlineError
from gpud.registry import REGISTRY
from gpud.system.packages import package_manager_at_work


def run(call: Invocation) -> int:
    deadline = call.duration("--deadline", call.args.deadline)
    end = time.monotonic() + deadline

    def out_of_time() -> bool:
        return time.monotonic() > end

    def give_up_in_time() -> None:
        if out_of_time():
            raise DeadlineError("another gpud held the lock until the deadline", "run it again")

    with call.store(writable=True) as store, store.lock(give_up_in_time):
        desired = REGISTRY.to_restore(_read_file(call, store), store.load_ledger())
        # A boot's package jobs are usually short, and there is no second chance before Docker.
        for _ in range(round(deadline / 2) if desired.entries else 0):
            if out_of_time() or not package_manager_at_work(store.host):
                break
            store.host.sleep(1)
        reconciler = Reconciler(store, REGISTRY.at_boot(), desired, trigger="restore")
        return carry_out(call, reconciler, progress_log(call.json), out_of_time=out_of_time)


def _read_file(call: Invocation, store: Store) -> Desired:
    try:
        return Desired(call.node, call.cluster().desired(call.node).entries)
    except ConfigError as error:
        warnings = (f"{error.problems[0]}; going by what was last applied",)
    with suppress(ConfigError):
        kept = cluster.load(store.host, store.kept_config).desired(call.node)
        return Desired(call.node, kept.entries, warnings=warnings)
    return Desired(call.node, warnings=warnings)
