"""A directory server, and the sssd, NSS and PAM of a node that may use it."""

from __future__ import annotations

import configparser
import re
from collections.abc import Sequence
from itertools import pairwise

from gpud.host.base import Completed
from gpud.sim.machine import Machine
from gpud.sim.state import NodeState, SimUnit

SSSD = "sssd.service"
CONF = "/etc/sssd/sssd.conf"
NSSWITCH = "/etc/nsswitch.conf"
ACCOUNT_STACK = "/etc/pam.d/common-account"
BACK_END = "/usr/lib/x86_64-linux-gnu/sssd/libsss_ldap.so"
LDAPSEARCH = "/usr/bin/ldapsearch"

FILES = {
    f"/lib/systemd/system/{SSSD}": (
        "[Service]\nExecStart=/usr/sbin/sssd -i\n[Install]\nWantedBy=multi-user.target\n"
    ),
    BACK_END: "",
    LDAPSEARCH: "",
    "/etc/ssl/certs/ca-certificates.crt": "public CAs\n",
    NSSWITCH: "passwd:  files systemd\ngroup:   files systemd  # local first\nhosts:   files dns\n",
    ACCOUNT_STACK: (
        "account [success=1 new_authtok_reqd=done default=ignore] pam_unix.so\n"
        "account requisite pam_deny.so\n"
        "account required pam_permit.so\n"
        "account sufficient pam_localuser.so\n"
        "account [default=bad success=ok user_unknown=ignore] pam_sss.so\n"
    ),
}


def install(machine: Machine) -> None:
    for path, content in FILES.items():
        machine.put_file(path, content)


def start_sssd(machine: Machine, unit: SimUnit) -> str:
    """It refuses a file that others can read, and starts whether or not the directory answers."""
    conf = machine.state.files.get(CONF)
    if conf is None:
        return "inactive"
    unit.started_with[CONF] = [conf.content or ""]
    safe = (conf.mode, conf.uid, conf.gid) == (0o600, 0, 0)
    return "active" if safe and _domain(conf.content or "") else "failed"


def ldapsearch(machine: Machine, args: Sequence[str]) -> Completed:
    given = dict(pairwise(args))
    options = dict(arg.split("=", 1) for arg in args if arg.startswith("tls_"))
    if given["-H"].startswith("ldap:") and "-ZZ" not in args:
        return Completed(13, stderr="ldap_bind: Confidentiality required (13)\n")
    password = machine.text(given["-y"]) if "-y" in given else None
    status = _connect(machine, given["-H"], options["tls_cacert"], given["-b"], password)
    said = {255: "Can't contact LDAP server (-1)", 49: "Invalid credentials (49)"}
    if status:
        return Completed(status, stderr=f"{said.get(status, 'No such object (32)')}\n")
    directory, wanted = machine.state.directory, re.search(r"\(cn=([^)]*)\)", args[-2])
    found = not wanted or not directory or wanted[1].lower() in directory.groups
    return Completed(0, f"dn: {given['-b']}\n\n" if found else "")


def getent(machine: Machine, args: Sequence[str]) -> Completed:
    """`getent -s sss group NAME...`."""
    directory, online = machine.state.directory, _online_domain(machine)
    found = [name for name in args[3:] if online and (not directory or name in directory.groups)]
    return Completed(2 * (found != [*args[3:]]), "".join(f"{name}:*:5000:\n" for name in found))


def user_id(machine: Machine, name: str) -> int | None:
    """Of one of the directory's users, as NSS finds it."""
    directory = machine.state.directory
    asked = re.search(r"(?m)^passwd:[^#\n]* sss\b", machine.text(NSSWITCH) or "")
    return directory.users.get(name) if directory and asked and _online_domain(machine) else None


def may_log_in(machine: Machine, name: str, *, local: bool = False) -> bool:
    """With an SSH key, so that only NSS and PAM's account rules decide."""
    stack = machine.text(ACCOUNT_STACK) or ""
    before_sss, asks_sss, _ = stack.partition("pam_sss.so")
    if local:
        resolves = re.search(r"(?m)^passwd:\s*files", machine.text(NSSWITCH) or "")
        spared = not asks_sss or "sufficient pam_localuser.so" in before_sss
        return bool(resolves and (spared or _running(machine.state)))
    domain, directory = _online_domain(machine), machine.state.directory
    if not directory or user_id(machine, name) is None:
        return False
    allowed = [each.strip() for each in domain.get("simple_allow_groups", "").split(",") if each]
    if not asks_sss or domain.get("access_provider") != "simple" or not allowed:
        return True
    return any(name in directory.groups.get(group, ()) for group in allowed)


def _running(state: NodeState) -> SimUnit | None:
    unit = state.units.get(SSSD)
    return unit if unit and unit.active == "active" else None


def _domain(text: str) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(text)
        return dict(parser[f"domain/{parser['sssd']['domains']}"])
    except (configparser.Error, KeyError):
        return {}


def _online_domain(machine: Machine) -> dict[str, str]:
    """The settings that sssd started with, if they get it into the directory. It has no cache."""
    unit = _running(machine.state)
    domain = _domain(unit.started_with[CONF][0]) if unit else {}
    rest = domain.get("ldap_tls_cacert", ""), domain.get("ldap_search_base", "")
    statuses = [
        _connect(machine, uri.strip(), *rest, domain.get("ldap_default_authtok"))
        for uri in domain.get("ldap_uri", "").split(",")
    ]
    return domain if 0 in statuses else {}


def _connect(machine: Machine, uri: str, ca_file: str, base: str, password: str | None) -> int:
    directory = machine.state.directory
    if directory is None:
        return 0
    if uri not in directory.uris or directory.authority not in (machine.text(ca_file) or ""):
        return 255
    if password not in (None, directory.password):
        return 49
    return 0 if base == directory.base and password == directory.password else 32
