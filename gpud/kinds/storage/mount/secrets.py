"""Passwords in lines of fstab that were written by hand. gpud repeats none."""

from __future__ import annotations

import re
from collections.abc import Sequence

_SECRET_OPTION = re.compile(
    r"(?i)[^=]*(pass(w(or)?d|phrase)?\d?|secret|token|key)=|(proxy_)?user(name)?=.*[%:]"
)
# In a URL, or bare as curlftpfs takes it. Lustre's `a@tcp:b@tcp:/fs` holds none.
_SECRET_IN_SOURCE = re.compile(r"(?<=//)[^/]*:.*@|(?:^|(?<=#))[^/:@#]+:[^/]*@(?![^/]*:/)")


def public_source(source: str) -> str:
    return _SECRET_IN_SOURCE.sub("", source)


def holds_secret(source: str, options: Sequence[str]) -> bool:
    return public_source(source) != source or any(map(_SECRET_OPTION.match, options))


def secret_files(options: Sequence[str]) -> list[str]:
    """The files that the mount helpers of CIFS and Ceph read, as root."""
    pairs = (option.partition("=") for option in options)
    keys = "credentials", "cred", "secretfile"
    return [path for key, _, path in pairs if key in keys and path.startswith("/")]
