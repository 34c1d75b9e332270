"""Each storage fault is planted and found, and each snippet cures its fault."""

import pytest

from gpud.host.base import Completed
from tests.doctor.cases import codes, examine, follow, only_fault
from tests.storage.scenarios import ISER_TARGET, SERVER, whole_node
from tests.storage.world import StorageNode

DATA = f"{SERVER}:/srv/data"


@pytest.fixture
def node():
    return StorageNode()


def test_a_node_with_every_kind_of_storage_has_no_fault(node):
    node.converge(whole_node())
    found = examine(node)
    assert (found.faults, found.skipped) == ((), ())


def stale(node):
    node.add_to_fstab(f"{DATA} /data nfs defaults 0 0\n")
    node.mount_by_hand(DATA, "/data")
    node.mount_at("/data").stale = True


def uncached(node):
    node.mount_by_hand(DATA, "/data", options="fsc")


def early_in_the_boot(node):
    node.add_to_fstab("beegfs_nodev /data beegfs defaults 0 0\n")


@pytest.mark.parametrize(
    ("plant", "code"),
    [
        (stale, "mount-stale"),
        (uncached, "fsc-without-cache"),
        (early_in_the_boot, "fstab-stops-boot"),
    ],
)
def test_a_planted_fault_is_found_and_its_snippet_cures_it(node, plant, code):
    node.machine.put_file("/data", None, 0o755)
    plant(node)
    fault = only_fault(node)
    assert (fault.code, node.machine.journal) == (code, [])
    assert codes(node, follow(node, [fault])) == []


def test_a_line_whose_disk_is_gone_stops_the_boot(node):
    node.add_to_fstab("LABEL=spare /spare ext4 nofail 0 2\nLABEL=gone /old ext4 defaults 0 2\n")
    assert only_fault(node).evidence == ("LABEL=gone on /old",)


def test_a_dead_server_hangs_its_mount_and_breaks_its_sessions(node):
    node.converge(whole_node())
    node.storage.down.append(SERVER)
    assert codes(node) == ["iscsi-session-lost", "iscsi-session-lost", "mount-hung"]


def test_a_login_that_failed_at_boot(node):
    node.log_in_by_hand(ISER_TARGET, f"{SERVER}:3261", automatic=True)
    node.storage.down.append(SERVER)
    node.reboot()
    assert codes(node) == ["iscsi-login-failed"]


@pytest.mark.parametrize("refused", [True, False])
def test_an_rdma_module_that_the_kernel_refused(node, monkeypatch, refused):
    node.add_to_fstab(f"{DATA} /data nfs rdma,nofail 0 0\n")
    log = "[ 9.1] rpcrdma: disagrees about version of symbol ib_create_cq\n" * refused
    run = node.host.run
    monkeypatch.setattr(
        node.host,
        "run",
        lambda argv, *rest: Completed(0, log) if argv[0] == "dmesg" else run(argv, *rest),
    )
    assert codes(node) == ["rdma-module-unloadable"] * refused


@pytest.mark.parametrize(
    "line", ["https://me:hunter2@nas/dav /a davfs defaults", "nas /a wekafs token=hunter2"]
)
def test_no_secret_in_fstab_is_shown(node, line):
    node.add_to_fstab(f"{line} 0 0\n")
    assert "hunter2" not in repr(only_fault(node))


def test_a_declared_mount_is_not_offered_a_second_time(node):
    body = f'[[mount]]\npath = "/data"\nsource = "{DATA}"\ntype = "nfs"\n'
    node.converge(body)
    node.mount_at("/data").stale = True
    assert codes(node, follow(node, [only_fault(node, body)], body)) == []
