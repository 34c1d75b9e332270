"""How the ledger knows a file's content, without telling those who may not read the file.

Every user can read the ledger and could try guesses against a plain digest, so it is keyed.
"""

from __future__ import annotations

import hmac
import os

from gpud.core.store import Store
from gpud.host.base import Host, as_bytes
from gpud.host.errors import HostError

_KEY = "digest.key"


def read_key(host: Host, state_dir: str) -> bytes | None:
    """None before the first apply, and for a user who may not read it. Then nothing is proved."""
    try:
        return host.read(f"{state_dir}/{_KEY}") or None
    except HostError:
        return None


def make_key(store: Store) -> bytes:
    """One that is there is kept."""
    path = f"{store.folder}/{_KEY}"
    key = store.host.read(path)
    if not key:
        key = os.urandom(32).hex().encode()
        store.host.write(path, key, mode=0o600)
    return key


def keyed(name: str, plain: str, key: bytes) -> str:
    """With the name in it, a readable file does not betray a secret one that is the same."""
    return hmac.new(key, as_bytes(name + plain), "sha256").hexdigest()[:16]
