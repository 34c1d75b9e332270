"""The steps on one login, and those that take logins away."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpud.core.edits import Edit
from gpud.core.steps import Blocker, Effect, Requirement, ResourcePlan, Step
from gpud.kinds.storage.iscsi import actions, edits
from gpud.kinds.storage.iscsi.probe import Observed
from gpud.system.conditions import IsUnmounted
from gpud.system.iscsi.spec import Login
from gpud.system.targets import Removal


def login_step(
    resource: str,
    login: Login,
    action: str,
    summary: str,
    reason: str,
    effect: Effect,
    *shown: Edit,
) -> Step:
    return Step(
        resource, action, summary, reason, effect, disrupts=(), subject=repr(login.key), edits=shown
    )


def removal(
    resource: str,
    logins: Sequence[Login],
    observed: Observed,
    *,
    strict: bool = False,
    keeps_records: bool = False,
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
            step = login_step(resource, key, "logout", summary, reason, log_out)
            end = Removal(f"the session with {key.target} through {key}")
            steps.append(replace(step, disrupts=(end,), needs=tuple(map(IsUnmounted, use.mounts))))
        if not keeps_records and (record := observed.records.get(key)):
            summary = f"delete the record for {record.login}"
            delete, edit = actions.DeleteRecord(record.login), edits.deleting(record)
            steps.append(login_step(resource, key, "remove-record", summary, reason, delete, edit))
    blockers += [need.otherwise for need in requires if strict]
    if blockers:
        return ResourcePlan(resource, blockers=tuple(dict.fromkeys(blockers)))
    return ResourcePlan(resource, tuple(steps), requires=tuple(requires))
