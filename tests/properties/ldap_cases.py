"""Generated nodes and files with a directory. `equip` adds one to any other generated node."""

import json
from dataclasses import dataclass

from hypothesis import strategies as st

from gpud.sim import ldap
from gpud.sim.state import SimDirectory
from tests.support.node import Node

BASE = "dc=example,dc=org"
URIS = "ldaps://a.example", "ldap://b.example"
CA_FILE, SECRET_FILE = "/etc/gpud/ca.pem", "/etc/gpud/ldap.secret"
SECRET = "s3cr3t %s = #x\\"
USERS = {"ana": 5001, "bo": 5002, "cy": 5003}
GROUPS = {"gpu-users": ["ana"], "ops": ["bo"]}
FOREIGN = {"/etc/sssd/conf.d/50-site.conf": "[domain/gpud]\ndebug_level = 3\n"}
ALL_CONSENTS = ["restart"]


@dataclass(frozen=True)
class Wanted:
    uris: tuple = URIS[:1]
    groups: tuple = ("gpu-users",)

    def edited(self, newer):
        return newer

    @property
    def entries(self):
        """Several tables, as one node may add a key."""
        return [
            f'[[ldap]]\nuri = {json.dumps(self.uris)}\nbase = "{BASE}"\nca_file = "{CA_FILE}"\n',
            f"[[ldap]]\nallow_groups = {json.dumps(self.groups)}\n",
            f'[[ldap]]\nbind_dn = "cn=reader,{BASE}"\nsecret_file = "{SECRET_FILE}"\n',
        ]

    @property
    def body(self):
        return "".join(self.entries)


files = st.builds(
    Wanted,
    st.sampled_from([URIS[:1], URIS[1:], URIS, ("ldaps://down.example", URIS[0])]),
    st.sampled_from([("gpu-users",), ("ops",), ("ops", "gpu-users"), ("all",)]),
)


def equip(node):
    ldap.install(node.machine)
    node.state.directory = SimDirectory([*URIS], BASE, "site CA", {**USERS}, {**GROUPS}, SECRET)
    node.machine.put_file(CA_FILE, "site CA\n")
    node.machine.put_file(SECRET_FILE, f"{SECRET}\n", 0o600)
    for path, content in FOREIGN.items():
        node.machine.put_file(path, content, 0o600)
    return node


def _opened_to_all(node):
    if text := node.machine.text(ldap.CONF):
        node.machine.put_file(ldap.CONF, text.replace("= simple", "= permit"), 0o600)
        node.systemctl("restart", ldap.SSSD)


def _made_readable(node):
    if ldap.CONF in node.state.files:
        node.state.files[ldap.CONF].mode = 0o644


def _nsswitch_reset(node):
    node.machine.put_file(ldap.NSSWITCH, node.machine.text(ldap.NSSWITCH).replace(" sss", ""))


def _secret_rotated(node):
    node.state.directory.password += "x"
    node.machine.put_file(SECRET_FILE, node.state.directory.password, 0o600)


drifts = st.sampled_from(
    [
        _opened_to_all,
        _made_readable,
        _nsswitch_reset,
        _secret_rotated,
        Node.reboot,
        lambda node: node.state.files.pop(ldap.CONF, None),
        lambda node: node.systemctl("stop", ldap.SSSD),
        lambda node: node.systemctl("disable", ldap.SSSD),
    ]
)


@st.composite
def nodes(draw):
    node = equip(Node())
    if earlier := draw(st.none() | files):
        node.converge(earlier.body)
    for drift in draw(st.lists(drifts, max_size=3)):
        drift(node)
    node.forget_changes()
    return node


def admitted(node):
    return {name for name in USERS if ldap.may_log_in(node.machine, name)}


def assert_satisfied(node, wanted):
    """By who resolves and who gets in, now and after a reboot."""
    members = {name for group in wanted.groups for name in GROUPS.get(group, USERS)}
    rebooted = node.twin()
    rebooted.reboot()
    for each in (node, rebooted):
        assert {name: each.host.account_id("user", name) for name in USERS} == USERS
        assert admitted(each) == members
    assert_harmless(node)


def assert_harmless(node):
    """Holds at every moment, whatever has crashed."""
    assert ldap.may_log_in(node.machine, "alice", local=True)
    assert {path: node.machine.text(path) for path in FOREIGN} == FOREIGN
    holding = {
        path for path, file in node.state.files.items() if SECRET[:6] in (file.content or "")
    }
    assert holding <= {SECRET_FILE, ldap.CONF, "/run/gpud-reconcile/ldap-bind"}


def snapshot(node):
    unit = node.state.units.get(ldap.SSSD)
    return (
        [node.machine.text(path) for path in (ldap.CONF, ldap.NSSWITCH, ldap.ACCOUNT_STACK)],
        unit and (unit.active, unit.started_with),
        ldap.SSSD in node.state.enabled,
    )
