"""One plan a path."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import PurePosixPath
from stat import S_IROTH

from gpud.core.addresses import address
from gpud.core.context import Context
from gpud.core.figures import Figure, Span
from gpud.core.steps import Blocker, Effect, InTurn, Requirement, ResourcePlan, Step, forget
from gpud.host.errors import HostError
from gpud.kinds.os.file.digests import FileRecord, record_of
from gpud.kinds.os.file.probe import Found, Observed
from gpud.kinds.os.file.spec import FileEntry
from gpud.system.conditions import PathExists, PathGone, UnitConfigured
from gpud.system.filesystems import is_within, on_its_mount
from gpud.system.systemd import steps as units
from gpud.system.systemd.actions import RELOAD
from gpud.system.systemd.dropins import UNIT_FOLDER
from gpud.system.targets import Removal
from gpud.system.writing import Link, Replace, SetAttributes, backup_path, replacing

_DIFF_LINES = 20


def plan(observed: Observed, context: Context) -> Iterator[ResourcePlan]:
    for path, found in sorted(observed.files.items()):
        resource = address("file", path)
        entry = observed.declared.get(path)
        if isinstance(found, HostError):
            own = ResourcePlan(resource, blockers=(Blocker.from_error(found),))
        elif entry is None:
            own = _left_behind(resource, path, found, observed, context)
        elif is_within(path, context.state_dir):
            why = Blocker("it is in gpud's state folder", "remove the entry")
            own = ResourcePlan(resource, blockers=(why,))
        elif entry.state == "absent":
            own = _absent(resource, path, found, context)
        else:
            own = _present(resource, entry, found, observed.key, context)
        own = replace(own, provides=(PathExists(path),), watches=(path,) if entry else ())
        own = on_its_mount(own, path, observed.mounts, context)
        yield _with_units(own, path, entry.restart if entry else (), observed, context)


def _present(
    resource: str, entry: FileEntry, found: Found, key: bytes | None, context: Context
) -> ResourcePlan:
    path, info = entry.path, found.info
    wanted = "directory" if entry.state == "directory" else "file"
    if info and info.type != wanted:
        what = "a special file" if info.type == "other" else f"a {info.type}"
        cure = "name its target instead" if info.type == "symlink" else "move it away"
        return ResourcePlan(resource, blockers=(Blocker(f"it is {what}, not a {wanted}", cure),))
    created = info is None or context.ledger.record(FileRecord, resource).created
    record = record_of(resource, entry.content or "", key, created=created)
    differences = ", ".join(_differences(entry, found))
    stale = wanted == "file" and found.content != entry.content
    if info and not stale and not differences:
        return ResourcePlan(resource, record=record)
    attributes = entry.mode, found.uid, found.gid
    effect: Effect = SetAttributes(path, *attributes, make_folder=info is None)
    if stale:
        summary = "replace it" if info else "create it"
        told = "write-file", summary, "its content differs" if info else "it is missing"
        effect = Replace(path, entry.content, backup_path(context, path), *attributes)
    elif info:
        told = "set-attributes", "set its owner and mode", differences
    else:
        told = "create-directory", "make the folder", "it is missing"
    step = Step(
        resource,
        *told,
        effect,
        disrupts=(),
        undo=_as_it_was(path, found) if stale else None,
        provides=(PathExists(path),),
        needs=tuple(PathExists(str(parent)) for parent in PurePosixPath(path).parents),
        remember=record,
    )
    return ResourcePlan(resource, (step,), record=record, figure=_diff(entry, found))


def _absent(resource: str, path: str, found: Found, context: Context) -> ResourcePlan:
    info = found.info
    if info is None:
        return ResourcePlan(resource)
    if info.type == "other":
        why = Blocker("it is a special file", "remove it by hand")
        return ResourcePlan(resource, blockers=(why,))
    # A backup has only the content, so the plan and the history keep the rest.
    what = f"mode {info.mode:04o}, owner {info.uid}:{info.gid}"
    if info.type == "symlink":
        what = f"a symlink to {info.target}"
        if found.children:
            fix = "remove the symlink by hand once nothing uses that path"
            why = Blocker(f"it is {what}, a folder that is not empty", fix)
            return ResourcePlan(resource, blockers=(why,))
    children = tuple(PathGone(f"{path}/{name}") for name in found.children)
    step = Step(
        resource,
        "remove-file",
        "remove it",
        f"the file no longer wants it ({what})",
        replacing(context, path, None),
        undo=_as_it_was(path, found),
        disrupts=(Removal(path),),
        provides=(PathGone(path),),
        needs=children,
    )
    fix = "empty it: gpud deletes no data that it did not create"
    emptied = [Requirement(child, Blocker("the folder is not empty", fix)) for child in children]
    return ResourcePlan(resource, (step,), requires=tuple(emptied))


def _left_behind(
    resource: str, path: str, found: Found, observed: Observed, context: Context
) -> ResourcePlan:
    if found.info is None or resource not in context.ledger.records:
        return ResourcePlan(resource, declared=False)
    if _is_ours(path, observed, context):
        return replace(_absent(resource, path, found, context), orphan="gpud created it")
    return ResourcePlan(
        resource, (forget(resource, "it in place"),), orphan="it holds what gpud did not create"
    )


def _is_ours(path: str, observed: Observed, context: Context) -> bool:
    """gpud created it and all that is in it, and the file wants none of that any more."""
    found = observed.files.get(path)
    resource = address("file", path)
    record = context.ledger.record(FileRecord, resource)
    if path in observed.declared or not isinstance(found, Found) or not record.created:
        return False
    if found.type == "directory":
        return all(_is_ours(f"{path}/{name}", observed, context) for name in found.children)
    return found.content is not None and record.is_of(resource, found.content, observed.key)


def _with_units(
    own: ResourcePlan, path: str, restart: tuple[str, ...], observed: Observed, context: Context
) -> ResourcePlan:
    """Adds the reload and the restarts that a change of content calls for, or that are pending."""
    if not observed.systemd or own.blockers:
        return own
    resource = own.resource
    acting = not own.orphan or "prune" in context.allow
    changing = acting and any(step.action in ("write-file", "remove-file") for step in own.steps)
    is_unit_file = changing and path.startswith(f"{UNIT_FOLDER}/")
    names = sorted({*restart, *units.units_to_restart(resource, context)})
    concerned = [observed.units[name] for name in names]
    stale = [
        unit
        for unit in concerned
        if (changing and unit.running) or units.restart_is_pending(resource, unit, context)
    ]
    restarts = tuple(units.pending_restart(resource, unit) for unit in stale)
    pending = units.reloading(resource, is_unit_file, context, restarts).then(
        *(
            units.failed_start(resource, unit, context)
            or units.restarting(resource, unit, unit in stale, context)
            for unit in concerned
        )
    )
    if not acting and not pending.in_sync:
        return pending
    if changing:
        [step] = own.steps
        reloads = [units.pending_reload(resource, context)] if is_unit_file else []
        step = replace(
            step,
            undo=InTurn((step.undo, RELOAD)) if step.undo and is_unit_file else step.undo,
            provides=(*step.provides, *map(UnitConfigured, restart)),
            schedules=(*restarts, *reloads),
        )
        own = replace(own, steps=(step,))
    unknown = [unit.name for unit in concerned if not unit.exists]
    warnings = tuple(f"{resource}: there is no unit {name} to restart" for name in unknown)
    return own.then(pending, ResourcePlan(resource, warnings=warnings))


def _differences(entry: FileEntry, found: Found) -> Iterator[str]:
    if found.info is None:
        return
    if entry.mode not in (None, found.info.mode):
        yield f"mode {entry.mode:04o} wanted, {found.info.mode:04o} there"
    if found.uid not in (-1, found.info.uid):
        yield f"owner {entry.owner} wanted, uid {found.info.uid} there"
    if found.gid not in (-1, found.info.gid):
        yield f"group {entry.group} wanted, gid {found.info.gid} there"


def _as_it_was(path: str, found: Found) -> Effect:
    info = found.info
    if info is None:
        return Replace(path, None)
    if info.type == "symlink":
        return Link(path, info.target)
    if info.type == "directory":
        return SetAttributes(path, info.mode, info.uid, info.gid, make_folder=True)
    return Replace(path, found.content, None, info.mode, info.uid, info.gid)


def _diff(entry: FileEntry, found: Found) -> Figure:
    """Only of files that anyone may read, so that no secret reaches a plan."""
    stays_readable = entry.mode is None or entry.mode & S_IROTH
    if not (found.info and found.info.mode & S_IROTH and stays_readable):
        return ()
    old, new = (found.content or "").splitlines(), (entry.content or "").splitlines()
    changes = islice(difflib.unified_diff(old, new, n=0, lineterm=""), 2, None)
    lines = [line[:200] for line in changes if not line.startswith("@@")]
    shown = [
        (Span(f"  {line}", "added" if line[0] == "+" else "removed"),)
        for line in lines[:_DIFF_LINES]
    ]
    more = len(lines) - _DIFF_LINES
    return (*shown, (Span(f"  ... and {more} more", "faint"),)) if more > 0 else tuple(shown)
