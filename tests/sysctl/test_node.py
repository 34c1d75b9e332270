"""[[sysctl]] on a simulated node."""

import pytest

from gpud.core.context import Rollback
from gpud.sim import sysctl as kernel
from tests.properties.rolling_back import apply_as_shown, there_and_back
from tests.services.test_file import file
from tests.support import scenes
from tests.support.node import Node, actions, only_blocker
from tests.sysctl.support import KEY, PATH, RIVALS, live, our_files, put_all, rebooted, sysctl
from tests.work.nodes import held_devices, join_slurm

SWAPPINESS = sysctl({"vm.swappiness": 10})
OURS = "/etc/sysctl.d/90-gpud-vm.swappiness.conf"
SLOTS = sysctl({"sunrpc.tcp_max_slot_table_entries": 128})
SUNRPC = '[[kernel_module]]\nname = "sunrpc"\n'


@pytest.fixture
def node():
    return Node()


def test_it_is_set_now_and_at_boot_and_each_is_repaired_alone(node):
    assert actions(apply_as_shown(node, SWAPPINESS).steps) == ["set-sysctl", "write-file"]
    assert live(node, "vm/swappiness") == live(rebooted(node), "vm/swappiness") == "10"
    node.state.sysctl["vm/swappiness"] = "30"
    assert [step.summary for step in node.converge(SWAPPINESS)] == ["change it from 30 to 10"]
    node.machine.put_file(OURS, "vm/swappiness=0xa\n")
    assert node.converge(SWAPPINESS) == []
    node.machine.put_file(OURS, "vm.swappiness = 10\nkernel.panic = 1\n")
    assert actions(node.converge(SWAPPINESS)) == ["write-file"]


@pytest.mark.parametrize("case", RIVALS)
def test_a_file_is_reported_exactly_if_it_wins_at_boot(node, case):
    files, culprit = RIVALS[case]
    put_all(node, files)
    left = node.apply(sysctl({KEY: 1})).remaining
    said = [why.reason.partition(" is read later")[0] for _, why in left.blocked]
    assert (said, left.steps, live(node, PATH)) == ([culprit] if culprit else [], (), "1")
    assert ["sysctl -p" in each for each in left.warnings] == [True] * (case == "sysctl.conf alone")
    kernel.boot(node.machine)
    assert (live(node, PATH) != "1") == bool(culprit)


def test_a_declared_file_counts_before_it_is_written(node):
    later = "/etc/sysctl.d/99-site.conf"
    body = SWAPPINESS + file(later, "vm.swappiness = 1\n")
    assert f"{later}:1" in only_blocker(node.plan(body)).reason
    node.apply(body)
    assert not apply_as_shown(node, SWAPPINESS + file(later, state="absent")).blocked


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("vm.swapiness", 1, "did you mean vm.swappiness?"),
        ("sunrpc.tcp_max_slot_table_entries", 128, 'name = "sunrpc"'),
        ("net.ipv4", 1, "a group of keys"),
        ("fs.file-nr", 1, "only reports it"),
        ("vm.swappiness", [5, 6], "room for 1"),
        ("vm.overcommit_memory", "2 # strict", "only numbers"),
    ],
)
def test_what_cannot_be_set_blocks_only_itself(node, key, value, expected):
    why = only_blocker(node.apply(sysctl({key: value, "kernel.panic": 5})).remaining)
    assert expected in f"{why.reason} {why.fix}"
    assert our_files(node) == ["/etc/sysctl.d/90-gpud-kernel.panic.conf"]


def test_a_key_that_only_root_reads_fails_alone(node):
    node.state.privileged = False
    plan = node.plan(sysctl({"net.core.bpf_jit_harden": 1, "vm.swappiness": 1}))
    assert (only_blocker(plan).fix, len(actions(plan.steps))) == ("run gpud as root", 2)


def test_a_masked_file_of_ours_is_left_alone(node):
    node.machine.put_link(OURS, "/dev/null")
    assert "not a plain file" in only_blocker(node.apply(SWAPPINESS).remaining).reason
    assert node.changes() == []


def test_a_key_that_a_module_brings_is_set_in_the_same_apply(node):
    assert "no such key" in only_blocker(node.plan(SLOTS + SUNRPC, only=["sysctl"])).reason
    assert not apply_as_shown(node, SLOTS + SUNRPC).warnings
    assert live(rebooted(node), "sunrpc/tcp_max_slot_table_entries") == "128"
    node.converge(SUNRPC, allow=["prune"])
    assert live(node, "sunrpc/tcp_max_slot_table_entries") == "65536"


def test_a_key_that_the_module_does_not_bring_reaches_no_boot(node):
    left = node.apply(sysctl({"sunrpc.nope": 1}) + SUNRPC).remaining
    assert ("no such key" in only_blocker(left).reason, our_files(node)) == (True, [])


def test_a_module_that_no_boot_loads_is_warned_of(node):
    node.state.modules.append("sunrpc")
    [warning] = node.apply(SLOTS).remaining.warnings
    assert "nothing loads sunrpc" in warning


def test_a_refused_value_leaves_the_key_and_its_file_as_they_were(node):
    node.converge(sysctl({"net.ipv4.tcp_rmem": "1 2 3"}))
    why = only_blocker(node.apply(sysctl({"net.ipv4.tcp_rmem": "7 -1 9"})).remaining)
    assert (why.failed, "Invalid argument" in why.reason) == (True, True)
    assert live(node, "net/ipv4/tcp_rmem") == live(rebooted(node), "net/ipv4/tcp_rmem") == "1\t2\t3"


def test_a_rounded_value_is_written_once(node):
    body = sysctl({"fs.pipe-max-size": 100000})
    node.converge(body)
    for each in (node, rebooted(node)):
        plan = each.plan(body)
        assert (plan.converged, "makes 131072 of 100000" in plan.warnings[0]) == (True, True)
    assert actions(node.converge(sysctl({"fs.pipe-max-size": 131072}))) == ["write-file"]


def test_a_one_way_key_says_so_and_waits_for_a_reboot(node):
    locked, opened = (sysctl({"kernel.yama.ptrace_scope": each}) for each in (3, 2))
    assert "only a reboot undoes" in node.converge(locked)[1].summary
    [(_, stays)] = node.twin().apply("", rollback=Rollback()).approved.stays
    assert stays == "kernel.yama.ptrace_scope stays at 3 until the next boot"
    assert "reboot required" in only_blocker(node.apply(opened).remaining).reason
    assert rebooted(node).plan(opened).converged


def test_a_risky_change_needs_consent_and_no_job(node):
    strict = sysctl({"vm.overcommit_memory": 2})
    join_slurm(node, "gpu:1")
    assert only_blocker(node.apply(strict).remaining).fix == "apply with --allow restart"
    scenes.allocate(node.machine, sorted(held_devices(node)))
    assert "this node has" in only_blocker(node.apply(strict, allow=["restart"]).remaining).reason
    assert node.changes() == []
    node.converge(sysctl({"vm.overcommit_memory": 1, "vm.max_map_count": 1 << 20}))
    lowering = node.plan("", rollback=Rollback(), allow=["restart"])
    assert [name for name, _ in lowering.blocked] == ["sysctl[vm.max_map_count]"]


def test_one_interface_can_differ_from_all(node):
    one, path = {"net.ipv4.conf.lo.forwarding": 0}, "net/ipv4/conf/lo/forwarding"
    node.converge(sysctl(one))
    both = sysctl({**one, "net.ipv4.ip_forward": 1})
    assert actions(node.plan(both, skip=["sysctl[net.ipv4.ip_forward]"]).steps) == []
    apply_as_shown(node, both, allow=["restart"])
    assert live(node, path) == live(rebooted(node), path) == "0"
    node.machine.put_file("/etc/sysctl.d/99-x.conf", "net.ipv4.conf.all.forwarding = 1\n")
    assert [name for name, _ in node.plan(both).blocked] == [f"sysctl[{min(one)}]"]


def test_the_other_unit_of_a_limit(node):
    ratio, size = sysctl({"vm.dirty_ratio": 5}), sysctl({"vm.dirty_bytes": 1 << 30})
    assert there_and_back(node, "", size)[1].steps[-1].summary == (
        "change vm.dirty_ratio from 0 to 20, and vm.dirty_bytes to 0"
    )
    node.converge(ratio)
    assert "--allow prune" in only_blocker(node.apply(size).remaining).fix
    node.converge(size, allow=["prune"])
    node.converge("", allow=["prune"])
    assert (live(node, "vm/dirty_ratio"), live(node, "vm/dirty_bytes")) == ("20", "0")


def test_an_orphan_stays_until_it_is_pruned(node):
    node.state.sysctl["vm/swappiness"] = "33"
    node.converge(SWAPPINESS)
    node.converge(sysctl({"vm.swappiness": 20}))
    [orphan] = node.apply("").remaining.orphans
    assert (orphan.resource, live(node, "vm/swappiness")) == ("sysctl[vm.swappiness]", "20")
    apply_as_shown(node, "", allow=["prune"])
    assert (live(node, "vm/swappiness"), our_files(node)) == ("33", [])
    assert node.store.load_ledger().records == {}


def test_a_rollback_leaves_someone_elses_value(node):
    node.converge(SWAPPINESS)
    node.state.sysctl["vm/swappiness"] = "7"
    [(_, stays)] = apply_as_shown(node, "", rollback=Rollback()).stays
    assert ("stays at 7" in stays, live(node, "vm/swappiness"), our_files(node)) == (True, "7", [])
