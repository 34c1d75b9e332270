"""Generated files with [[sysctl]], and what the simulated kernel must then hold."""

from dataclasses import dataclass

from hypothesis import strategies as st

from gpud.sim import sysctl as kernel
from tests.support.node import Node
from tests.sysctl.support import put_all, rebooted, sysctl

ALL_CONSENTS = ["restart"]
RISKY = "vm/overcommit_memory", "2"
# By path: each value as it may be typed, and as the kernel then shows it.
CHOICES = {
    "vm/swappiness": [(10, "10"), ("0xa", "10"), ("012", "10"), (60, "60")],
    "kernel/numa_balancing": [(False, "0"), ("on", "1")],
    "kernel/core_pattern": [("|/bin/keep  %p #1", "|/bin/keep  %p #1"), ("010", "010")],
    "fs/pipe-max-size": [(100000, "131072"), (131072, "131072"), (5000, "8192")],
    "net/ipv4/tcp_rmem": [([1, 2, 3], "1\t2\t3"), ("1  2\t0x4", "1\t2\t4")],
    "net/ipv4/ip_local_reserved_ports": [([9, "7-8"], "7-9"), ([], "")],
    "net/ipv4/conf/bond0.100/arp_ignore": [(1, "1"), (0, "0")],
    "vm/dirty_bytes": [(1 << 20, "1048576")],
    "vm/overcommit_memory": [(1, "1"), (2, "2")],
    "sunrpc/tcp_max_slot_table_entries": [(128, "128")],
}
BOOT_FILES = [f"/etc/sysctl.d/90-gpud-{path.replace('/', '.')}.conf" for path in CHOICES]
FOREIGN = {
    "/etc/sysctl.d/20-site.conf": "vm.swappiness = 30\nkernel.panic = 9\n",
    "/usr/lib/sysctl.d/99-vendor.conf": "net.ipv4.conf.*.arp_ignore = 2\n",
    "/usr/lib/sysctl.d/99-hidden.conf": "vm.swappiness = 1\n",
    "/etc/sysctl.d/99-hidden.conf": "# Hides the vendor's.\n",
}


@dataclass(frozen=True)
class Wanted:
    values: dict
    slashes: bool

    def edited(self, newer):
        return newer

    @property
    def entries(self):
        module = '[[kernel_module]]\nname = "sunrpc"\n'
        return [
            sysctl({path if self.slashes else path.replace("/", "."): typed})
            + module * path.startswith("sunrpc")
            for path, (typed, _) in self.values.items()
        ]

    @property
    def body(self):
        return "".join(self.entries)


_choices = [(path, choice) for path, choices in CHOICES.items() for choice in choices]
files = st.builds(Wanted, st.lists(st.sampled_from(_choices), max_size=4).map(dict), st.booleans())


def equip(node):
    put_all(node, FOREIGN)
    kernel.boot(node.machine)
    return node


def _set_by_hand(node):
    node.state.sysctl |= {"vm/swappiness": "99", "fs/pipe-max-size": "4096", RISKY[0]: "0"}


def _our_files(node):
    return [path for path in BOOT_FILES if path in node.state.files]


def _files_deleted(node):
    for path in _our_files(node):
        del node.state.files[path]


def _files_edited(node):
    for path in _our_files(node):
        node.machine.put_file(path, node.machine.text(path).replace(" = ", " = 1"))


drifts = st.sampled_from([_set_by_hand, _files_deleted, _files_edited, Node.reboot])


@st.composite
def nodes(draw):
    node = equip(Node())
    if earlier := draw(st.none() | files):
        node.converge(earlier.body, allow=ALL_CONSENTS)
    for drift in draw(st.lists(drifts, max_size=2)):
        drift(node)
    node.forget_changes()
    return node


def assert_satisfied(node, wanted):
    """Now, and after a boot in which gpud has no part."""
    expected = {path: shown for path, (_, shown) in wanted.values.items()}
    for each in (node, rebooted(node)):
        assert {path: kernel.values(each.state)[path] for path in expected} == expected
    assert_harmless(node)


def assert_harmless(node):
    assert {path: node.machine.text(path) for path in FOREIGN} == FOREIGN
    assert kernel.values(node.state)["kernel/panic"] == "9"


def is_strict(node):
    return kernel.values(node.state)[RISKY[0]] == RISKY[1]


def snapshot(node):
    return kernel.values(node.state), {path: node.machine.text(path) for path in _our_files(node)}
