"""What gpud first found of Fabric Manager, and which keys of its file gpud has changed."""

from __future__ import annotations

from contextlib import suppress

from pydantic import Field

from gpud.core.context import Context
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.gpu.fabricmanager import config_file
from gpud.kinds.gpu.fabricmanager.spec import CONFIG_FILE, RESOURCE, FabricManagerEntry
from gpud.system.originals import Note, Notes, Original
from gpud.system.systemd.settings import UnitRecord
from gpud.system.writing import backup_file, backup_path

_ITS_OWN_KEY = "FM_SM_MGMT_PORT_GUID"
_AT_ONCE = 2.0
"""Seconds from a backup to the write that it was made for, at most."""


class FabricRecord(UnitRecord):
    """Its `found` also has `held`, `version`, `stuck`, `module_loaded` and `module_listed`."""

    keys: Notes = Field(default_factory=dict)
    """Each value is the key's lines as they stand in the file, or None if it has none."""
    unproven: tuple[str, ...] = ()
    """Keys that either an older gpud or someone else has changed."""
    found_copy: Original | None = None
    installed_in: float | None = None
    """When the apply began that installs the package."""


def read_record(host: Host, context: Context, config: str | None) -> FabricRecord:
    """Releases before 0.3.0 noted no keys. Their backups tell, as far as they can."""
    record = context.ledger.record(FabricRecord, RESOURCE)
    if record.has("keys") or RESOURCE not in context.ledger.resources_of(RESOURCE):
        return record
    # Only root can read the backups, and only root writes the ledger.
    with suppress(HostError):
        first = host.read_text(backup_file(backup_path(context, CONFIG_FILE), "first"))
        if first is not None and config is not None:
            return _with_keys_since(first, config, record, host, context)
    return record


def _with_keys_since(
    first: str, config: str, record: FabricRecord, host: Host, context: Context
) -> FabricRecord:
    entry = context.desired.one(FabricManagerEntry)
    changed = config_file.changed_keys(first, config) - {_ITS_OWN_KEY}
    declared = dict(entry.config if entry else ()).items() & config_file.parse(config).items()
    ours = changed & {*dict(declared), *_last_written(host, context, config)}
    was, now = config_file.lines_of(first, ours), config_file.lines_of(config, ours)
    keys = {key: Note(found=was[key], wanted=(now[key],)) for key in ours}
    return record.model_copy(update={"keys": keys, "unproven": tuple(sorted(changed - ours))})


def _last_written(host: Host, context: Context, config: str) -> set[str]:
    """The keys that gpud last changed, if no one has written the file since."""
    written = host.stat(CONFIG_FILE)
    for suffix in ("previous", "first"):
        path = backup_file(backup_path(context, CONFIG_FILE), suffix)
        if written and (backup := host.stat(path)):
            is_last = 0 <= written.modified - backup.modified <= _AT_ONCE
            return config_file.changed_keys(host.read_text(path), config) if is_last else set()
    return set()
