"""The small files through which commands and the daemon know of each other."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from gpud.core.store import Store
from gpud.host.errors import HostError


@dataclass(frozen=True)
class Pause:
    user: str
    reason: str
    since: float
    until: float | None


@dataclass(frozen=True)
class RunningDaemon:
    pid: int
    config: str
    mode: str


def pause_file(store: Store) -> str:
    return f"{store.folder}/pause.json"


def daemon_lock(store: Store) -> str:
    return f"{store.runtime_folder}/daemon.lock"


def _spare_pause_file(store: Store) -> str:
    """For when the state folder's disk is full."""
    return f"{store.runtime_folder}/pause.json"


def current_pause(store: Store) -> Pause | None:
    data = store.host.read(_spare_pause_file(store)) or store.host.read(pause_file(store))
    if data is None:
        return None
    if not data:
        return Pause("someone", "the disk had no room for the details", 0, None)
    try:
        pause = Pause(**json.loads(data))
        return pause if pause.until is None or pause.until > store.host.now() else None
    except (ValueError, TypeError):
        return Pause("someone", f"{pause_file(store)} is damaged", 0, None)


def set_pause(store: Store, pause: Pause | None) -> str | None:
    """Returns a warning if the pause holds, but not quite as asked."""
    if pause is None:
        store.host.remove(pause_file(store))
    else:
        try:
            store.host.write_text(pause_file(store), json.dumps(asdict(pause)))
        except HostError as error:
            return f"{error.reason}; {_pause_without_room(store, pause)}"
    store.host.remove(_spare_pause_file(store))
    return None


def _pause_without_room(store: Store, pause: Pause) -> str:
    """An empty pause file needs no block of the disk, and pauses until `gpud resume`."""
    try:
        store.host.write_text(_spare_pause_file(store), json.dumps(asdict(pause)))
    except HostError:
        store.host.write(pause_file(store), b"")
        store.host.remove(_spare_pause_file(store))
        return "the pause lasts until `gpud resume`, and its details are not kept"
    with suppress(HostError):
        if pause.until is None:
            store.host.write(pause_file(store), b"")
            return "a reboot keeps the pause, but not its details"
    return "a reboot may end the pause"


def announce(store: Store, config: str, mode: str) -> None:
    said = {"config": config, "mode": mode}
    with suppress(HostError):
        if _read(store, "daemon.json") != said:
            _write(store, "daemon.json", said)


def running_daemon(store: Store) -> RunningDaemon | None:
    pid = store.host.lock_holder(daemon_lock(store))
    said = _read(store, "daemon.json")
    return RunningDaemon(pid, said["config"], said["mode"]) if pid and said else None


def report_pass(store: Store, by: str, revision: str, result: dict[str, Any]) -> None:
    _write(
        store, "status.json", {"time": store.host.now(), "by": by, "revision": revision, **result}
    )


def last_pass(store: Store) -> dict[str, Any] | None:
    return _read(store, "status.json")


def unsynced(result: dict[str, Any]) -> dict[str, list[str]]:
    """The resources that a pass left out of sync, each in one state."""
    failed = {each["resource"] for each in result["blocked"] if each["failed"]}
    blocked = {each["resource"] for each in result["blocked"]} - failed
    drifted = {step["resource"] for step in result["steps"] if step.get("result") != "done"}
    return {
        "drifted": sorted(drifted - blocked - failed),
        "blocked": sorted(blocked),
        "failed": sorted(failed),
    }


def _write(store: Store, name: str, content: dict[str, Any]) -> None:
    # These only inform, so a full disk is no reason to fail a pass.
    with suppress(HostError):
        store.host.write_text(f"{store.runtime_folder}/{name}", json.dumps(content))


def _read(store: Store, name: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        return dict(json.loads(store.host.read(f"{store.runtime_folder}/{name}") or b""))
    return None
