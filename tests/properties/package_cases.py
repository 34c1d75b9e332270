"""Generated files with [[package]], and what the simulated database must then hold."""

from dataclasses import dataclass

from hypothesis import strategies as st

from gpud.sim.package_db import JOURNAL
from tests.packages.support import package, plain, put_in
from tests.support.node import Node

ALL_CONSENTS = ["packages", "restart"]
VERSIONS = {
    "htop": ("3.0.5-7", "3.2.2-2"),
    "jq": ("1.6-2", "1.7.1-3"),
    "chrony": ("4.2-2", "4.5-1"),
}
OURS = *VERSIONS, "libjq1", "ntp"


@dataclass(frozen=True)
class Wanted:
    wishes: dict
    """By name: a version, "any" or "absent"; and whether to hold it."""

    def edited(self, newer):
        return newer

    @property
    def entries(self):
        return [
            package(name, state="absent")
            if version == "absent"
            else package(name if version == "any" else f"{name}={version}", hold=hold)
            for name, (version, hold) in self.wishes.items()
        ]

    @property
    def body(self):
        return "".join(self.entries)


_choices = [
    (name, (version, hold))
    for name, versions in VERSIONS.items()
    for version in (*versions, "any", "absent")
    for hold in (False, True)
]
files = st.builds(Wanted, st.lists(st.sampled_from(_choices), max_size=4).map(dict))


def held(node):
    locks = (node.machine.text("/etc/dnf/plugins/versionlock.list") or "").split()
    return {*node.state.held, *(lock.rsplit("-", 2)[0] for lock in locks)} & {*OURS}


def _by_hand(word, unless):
    def drift(node):
        if not held(node) & {*unless} and not node.state.packaging.half_done:
            node.state.packaging.unlisted = []
            put_in(node, word)

    return drift


def _lists_get_old(node):
    node.state.packaging.unlisted = ["htop"]
    node.machine.clock += 3600


drifts = st.sampled_from(
    [
        _by_hand("htop=3.0.5", ["htop"]),
        _by_hand("jq=1.6", ["jq"]),
        _by_hand("chrony=4.2", ["chrony"]),
        _by_hand("ntp", ["chrony"]),
        _lists_get_old,
        Node.reboot,
    ]
)


@st.composite
def nodes(draw):
    node = plain(draw(st.sampled_from(["apt", "dnf"])))
    if earlier := draw(st.none() | files):
        node.converge(earlier.body, allow=ALL_CONSENTS)
    for drift in draw(st.lists(drifts, max_size=3)):
        drift(node)
    node.forget_changes()
    return node


def assert_satisfied(node, wanted):
    state = node.state
    for name, (version, hold) in wanted.wishes.items():
        allowed = {"absent": [None], "any": VERSIONS[name]}.get(version, [version])
        assert state.packages.get(name) in allowed
        assert name not in state.packaging.half_done
        assert (name in held(node)) == (hold and version != "absent")


def assert_whole(node):
    state = node.state
    assert (state.packaging.half_done, JOURNAL in state.files) == ({}, False)
    assert state.packages.get("jq") in (None, state.packages.get("libjq1"))


def snapshot(node):
    return {name: node.state.packages.get(name) for name in OURS}, held(node)
