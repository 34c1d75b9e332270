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


def current_pause(store: Store) -> Pause | None:
    data = store.host.read(pause_file(store))
    if data is None:
        return None
    try:
        pause = Pause(**json.loads(data))
        return pause if pause.until is None or pause.until > store.host.now() else None
    except (ValueError, TypeError):
        return Pause("someone", f"{pause_file(store)} is damaged", 0, None)


def set_pause(store: Store, pause: Pause | None) -> None:
    if pause is None:
        store.host.remove(pause_file(store))
    else:
        store.host.write_text(pause_file(store), json.dumps(asdict(pause)))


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
