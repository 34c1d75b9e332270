"""What a change needs on disk, found out before its first harmful step."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

from gpud.core.ledger import Change, Ledger
from gpud.core.plan import Plan
from gpud.core.store import Store
from gpud.host.errors import HostError

# For a step's framing in the journal, and for the fields that its effect returns.
_BYTES_PER_STEP = 2048
# A file's content may be known only after the change. This is ample for it and its backup.
_BYTES_PER_FILE = 1 << 20
_DEADLINE = 30.0


def for_the_ledger(plan: Plan, ledger: Ledger) -> int:
    final = {each.resource: each.record.stored() for each in plan.resources if each.record}
    size = len(Change(final).dump())
    for step in plan.steps:
        record = ledger.records.get(step.resource)
        if step.remember is not None:
            record = {**(record or {}), **step.remember.stored()}
        pending = {each.id: each.stored() for each in step.schedules}
        change = Change({step.resource: record}, dict.fromkeys(step.completes) | pending)
        # Before it, after it, and once more if it is put back.
        size += 3 * len(change.dump()) + _BYTES_PER_STEP
    return size


def unable_to_write(plan: Plan, store: Store) -> dict[str, HostError]:
    """The resources that would fail to write a file, or its backup, after a harmful step."""
    harmed: set[str] = set()
    writers: dict[str, set[str]] = defaultdict(set)
    for task in plan.tasks:
        if task.step.writes and (names := harmed.intersection(task.serves)):
            for path in (*task.step.writes, f"{store.folder}/backups"):
                writers[path] |= names
        if task.step.harms:
            harmed.update(task.serves)

    def try_writing(path: str) -> None:
        store.host.try_writing(store.host.resolve(path), _BYTES_PER_FILE)

    trials = {path: partial(try_writing, path) for path in writers}
    errors = store.host.isolated_each(trials, _DEADLINE) if trials else {}
    return {name: error for path, error in errors.items() if error for name in writers[path]}
