"""How the ledger knows what gpud wrote, without telling those who may not read the file.

Every user can read the ledger and could try guesses against a plain digest, so it is keyed.
"""

from __future__ import annotations

import hmac
import os

from gpud.core.context import Desired
from gpud.core.ledger import Change
from gpud.core.records import Record
from gpud.core.store import Store
from gpud.host.base import Host, as_bytes
from gpud.host.errors import HostError
from gpud.kinds.os.file.spec import FileEntry
from gpud.system.writing import digest

_KEY = "digest.key"


class FileRecord(Record):
    created: bool = False
    keyed_digest: str = ""
    """Of the content that gpud wrote."""
    digest: str = ""
    """The plain one of format 1, until the next apply."""

    def is_of(self, resource: str, content: str, key: bytes | None) -> bool:
        plain = digest(content)
        keyed = _keyed(resource, plain, key) if key else None
        return plain == self.digest or keyed == self.keyed_digest


def record_of(resource: str, content: str, key: bytes | None, *, created: bool) -> FileRecord:
    if key is None:
        return FileRecord(created=created)
    return FileRecord(created=created, keyed_digest=_keyed(resource, digest(content), key))


def read_key(host: Host, state_dir: str) -> bytes | None:
    """None before the first apply, and for a user who may not read it. Then nothing is proved."""
    try:
        return host.read(f"{state_dir}/{_KEY}") or None
    except HostError:
        return None


def prepare(store: Store, desired: Desired) -> None:
    """Makes the key, and keys every plain digest, including those of orphans."""
    files = store.open_ledger()
    ledger = files.ledger.copy()
    records = {name: ledger.records.get(name, {}) for name in ledger.resources_of("file")}
    if not records and not desired.of(FileEntry):
        return
    path = f"{store.folder}/{_KEY}"
    key = store.host.read(path)
    if not key:
        key = os.urandom(32).hex().encode()
        store.host.write(path, key, mode=0o600)
    keyed = {}
    for name, fields in records.items():
        if "digest" in fields:
            keyed[name] = {**fields}
            keyed[name]["keyed_digest"] = _keyed(name, str(keyed[name].pop("digest")), key)
    if keyed:
        ledger.update(Change(records=keyed))
        files.save(ledger)


def _keyed(resource: str, plain: str, key: bytes) -> str:
    """With the name in it, a readable file does not betray a secret one that is the same."""
    return hmac.new(key, as_bytes(resource + plain), "sha256").hexdigest()[:16]
