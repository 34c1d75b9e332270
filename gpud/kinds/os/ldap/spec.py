"""`[ldap]`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from gpud.core.spec import TEXTS, Finding, Keyword, listed, shown
from gpud.system.packages.spec import ToolUser
from gpud.system.paths import AbsolutePath, absolute_path

RESOURCE = "ldap"
SSSD = "sssd.service"
SSSD_CONF = "/etc/sssd/sssd.conf"
NSSWITCH = "/etc/nsswitch.conf"
EVERYONE = ("all",)

_URI = re.compile(r"ldaps?://([a-z0-9][a-z0-9._-]{0,252}|\[[0-9a-f:.]{2,45}\])(?::(\d{1,5}))?")
# In sssd.conf a `?` would start a scope and a filter, and a final backslash join two lines.
_DN = re.compile(r"[A-Za-z][\w-]*\s*=[^\x00-\x1f\x7f?]{1,1000}(?<!\\)")
_GROUP = re.compile(r"\w([\w .+-]{0,254}[\w$])?")


def _uris(value: object) -> tuple[str, ...]:
    words = [word for item in listed(value) for word in re.split(r"[\s,]+", str(item)) if word]
    found = [word.lower().removesuffix("/") for word in words]
    if any("@" in uri for uri in found):
        raise ValueError("a URI takes no credentials; use `bind_dn` and `secret_file`")
    for uri in found or [""]:
        match = _URI.fullmatch(uri)
        if not match or not 0 < int(match[2] or 1) < 65536:
            raise ValueError(f'{shown(uri)} names no server; write it like "ldaps://ldap.example"')
    return tuple(dict.fromkeys(found))


def _dn(value: object) -> str:
    if not isinstance(value, str) or not _DN.fullmatch(value.strip()):
        raise ValueError(
            f'{shown(value)} is not a distinguished name; write it like "dc=example,dc=org"'
        )
    return value.strip()


def _groups(value: object) -> tuple[str, ...]:
    names = [item.strip() if isinstance(item, str) else item for item in listed(value)]
    # To sssd an empty list means everyone.
    if not names:
        raise ValueError('it names no group; list them, or write "all" to let every user log in')
    for name in names:
        if not isinstance(name, str) or not _GROUP.fullmatch(name):
            raise ValueError(
                f'{shown(name)} is not a plain group name; write them like ["gpu-users", "ops"]'
            )
    if "all" not in map(str.lower, names):
        return tuple(sorted(set(names)))
    if len(names) > 1:
        raise ValueError('"all" cannot be listed with groups; write one or the other')
    return EVERYONE


def _secret_path(value: object) -> str:
    try:
        return absolute_path(value)
    except ValueError:
        # It may be the secret itself, so it is not quoted.
        raise ValueError("write the absolute path of a file that holds the password") from None


_Dn = Annotated[str, BeforeValidator(_dn)]


class LdapEntry(ToolUser):
    """Users and groups from an LDAP directory, through sssd. TLS is always verified."""

    section = RESOURCE
    single = True

    uri: Annotated[tuple[str, ...], BeforeValidator(_uris), TEXTS] = Field(
        description="Servers, in the order they are tried. ldap:// uses StartTLS"
    )
    base: _Dn = Field(description="Where users and groups are searched")
    allow_groups: Annotated[tuple[str, ...], BeforeValidator(_groups), TEXTS] = Field(
        description='The directory\'s groups whose members may log in, or "all"'
    )
    ca_file: AbsolutePath | None = Field(
        default=None, description="The CA that signed the servers; default: the system's bundle"
    )
    bind_dn: _Dn | None = Field(default=None, description="Default: anonymous")
    secret_file: Annotated[str, BeforeValidator(_secret_path)] | None = Field(
        default=None, description="Holds the password of `bind_dn`, readable by root alone"
    )
    # `schema` is taken by pydantic.
    directory_schema: Annotated[Literal["rfc2307", "rfc2307bis", "ipa", "ad"], Keyword] = Field(
        default="rfc2307", alias="schema", description="How the directory lists group members"
    )

    def findings(self) -> Iterator[Finding]:
        if self.bind_dn and not self.secret_file:
            yield Finding("bind_dn", "it needs a password; add `secret_file`")
        if self.secret_file and not self.bind_dn:
            yield Finding("secret_file", "it is the password of `bind_dn`; add that")

    def running_units(self) -> list[str]:
        return [SSSD]

    def tool(self) -> tuple[str, str]:
        return RESOURCE, "sssd"

    def claims(self) -> list[str]:
        return [SSSD_CONF, NSSWITCH, SSSD]
