"""Which file the daemon enforces: the last one taken up, until an edit replaces it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from structlog.typing import FilteringBoundLogger

from gpud.config import cluster, document
from gpud.config.cluster import Cluster
from gpud.config.policy import Policy
from gpud.config.problems import ConfigError
from gpud.core.store import Store
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.system.trust import require_private

_DEADLINE = 10.0


@dataclass(frozen=True)
class Choice:
    cluster: Cluster | None
    policy: Policy
    notice: str | None = None
    take_up_at: float | None = None

    @property
    def revision(self) -> str:
        return self.cluster.revision if self.cluster else ""


class Source:
    def __init__(self, disk: Host, file: str, node: str, log: FilteringBoundLogger) -> None:
        self.file = file
        self.node = node
        self._disk = disk
        self._log = log
        self._parse = lru_cache(maxsize=2)(cluster.parse)
        self._first_seen: tuple[bytes, float] | None = None

    def choose(self, store: Store, *, reloaded: bool) -> Choice:
        """Called under the lock, so that an `apply` cannot take up a newer file meanwhile."""
        standing = self.standing(store)
        kept, policy = standing.cluster, standing.policy
        try:
            # In one child, because forking is most of what a quiet pass costs.
            modified, data = self._disk.isolated(
                self.file, _DEADLINE, partial(_read_if_private, self._disk, self.file)
            )
            if data is None:
                raise HostError(f"{self.file}: there is no such file", "write one")
            edited = self._parse(data, self.file)
        except (ConfigError, HostError) as error:
            self._first_seen = None
            why = error.problems[0] if isinstance(error, ConfigError) else error.with_fix
            if kept is None:
                return Choice(None, policy, f"{why}; doing nothing")
            return Choice(kept, policy, f"{why}; using revision {kept.revision}, the last good one")
        if kept and kept.source == edited.source:
            self._first_seen = None
            return Choice(kept, policy)
        now = store.host.now()
        if self._first_seen is None or self._first_seen[0] != edited.source:
            # With nothing to fall back on, a file that has long been there need not rest again.
            self._first_seen = edited.source, now if kept else min(modified or now, now)
        return self._consider(store, kept, edited, self._first_seen[1], reloaded)

    def standing(self, store: Store) -> Choice:
        """The last file taken up, with no look at any edit."""
        data = store.host.read(store.kept_config)
        try:
            kept = None if data is None else self._parse(data, self.file)
        except ConfigError:
            kept = None
        return Choice(kept, self._policy(kept))

    def _consider(
        self, store: Store, kept: Cluster | None, edited: Cluster, since: float, reloaded: bool
    ) -> Choice:
        new = self._policy(edited)
        old = self._policy(kept) if kept else new
        # Where the two files disagree, the more careful policy holds.
        mode = "report" if new.mode == "report" else old.mode
        policy = old.model_copy(update={"allow": old.allow & new.allow, "mode": mode})
        edit = f"revision {edited.revision} of {self.file}"
        if "on-apply" in (old.changes, new.changes):
            return Choice(kept, policy, f"{edit} waits for `gpud apply`")
        due = since + old.interval
        if store.host.now() < due and not reloaded:
            return Choice(kept, policy, f"{edit} is taken up once it has rested", due)
        store.keep_config(edited.source)
        self._log.info("config-taken-up", file=self.file, revision=edited.revision)
        return Choice(edited, new)

    def _policy(self, loaded: Cluster | None) -> Policy:
        return (loaded.desired(self.node).one(Policy) if loaded else None) or Policy()


def _read_if_private(host: Host, path: str) -> tuple[float | None, bytes | None]:
    info = require_private(host, str(Path(path).absolute()), os.geteuid(), os.getegid())
    if info is None:
        return None, None
    return info.modified, host.read(path, document.MOST_BYTES + 1)
