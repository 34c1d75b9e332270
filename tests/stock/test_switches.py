"""Boards whose NVSwitches are managed over InfiniBand, and Fabric Manager's packages."""

import pytest

from gpud.host.errors import HostError
from gpud.sim import dgx_os, kernel
from gpud.sim.units import FABRIC_MANAGER
from tests.doctor.cases import codes, dgx, examine, follow
from tests.support import scenes
from tests.support.node import Node, mig, only_blocker

MANAGED = "[fabricmanager]\n"
BOARDS = pytest.mark.parametrize("board", ["dgx-b200", "dgx-b300"])


def without_mlx5_ib(board):
    node = dgx(board)
    node.state.autoloads_mlx5_ib = False
    node.reboot()
    return node


def without_adapter(board):
    node = dgx(board)
    node.state.storage.rdma = False
    node.reboot()
    return node


@BOARDS
@pytest.mark.parametrize("broken", [without_mlx5_ib, without_adapter])
def test_a_board_whose_port_cannot_be_seen_still_needs_fabric_manager(board, broken):
    node = broken(board)
    assert "mlx5_ib" in only_blocker(node.plan(MANAGED)).reason
    assert codes(node) == ["fabric-manager-dead", "fabric-port-missing"]


@BOARDS
def test_doctors_lines_bring_the_fabric_up_in_one_apply_and_after_a_boot(board):
    node = without_mlx5_ib(board)
    follow(node, examine(node).faults)
    assert node.state.units[FABRIC_MANAGER].active == "active"
    node.reboot()
    assert codes(node) == []


def test_the_mark_on_the_pci_device_is_enough_while_nvml_is_down():
    node = without_mlx5_ib("dgx-b200")
    node.state.driver_fault = "hung"
    assert "fabric-port-missing" in codes(node)


def test_mig_is_not_turned_off_on_such_a_board():
    node = without_mlx5_ib("dgx-b200")
    node.set_layout("")
    assert "Fabric Manager is not running" in only_blocker(node.plan(mig(None))).reason


@BOARDS
def test_product_data_that_cannot_be_read_is_unknown(board):
    node = dgx(board)
    node.state.privileged = False
    blocker = only_blocker(node.plan(MANAGED))
    assert blocker.reason.startswith("cannot tell whether this board needs Fabric Manager")
    assert (blocker.failed, blocker.fix) == (True, "run gpud as root")
    unchecked = {each.check for each in examine(node).skipped if each.failed}
    assert {"fabricmanager.service", "kernel_module.switch-management"} <= unchecked


@pytest.mark.parametrize("board", ["dgx-gb200", "dgx-gb300", "a30", "h100-nvl"])
@pytest.mark.parametrize("privileged", [True, False])
def test_other_boards_need_none_whoever_asks(board, privileged):
    node = dgx(board)
    node.state.privileged = privileged
    assert node.plan(MANAGED).converged


def test_a_virtual_machine_whose_fabric_is_managed_from_outside_needs_none():
    node = dgx("dgx-b200")
    node.systemctl("stop", FABRIC_MANAGER)
    node.state.storage.rdma = False
    assert all(gpu.registered for gpu in node.gpus)
    assert node.plan(MANAGED).converged


def test_a_virtual_functions_missing_data_leaves_nothing_unknown():
    node = without_mlx5_ib("dgx-b200")
    function = "/sys/class/infiniband/mlx5_9/device"
    listdir, read, stat = node.host.listdir, node.host.read, node.host.stat

    def failing_read(path, limit=-1):
        if path == f"{function}/vpd":
            raise HostError(f"cannot read {path}: Input/output error", "check that path")
        return read(path, limit)

    node.host.read = failing_read
    node.host.listdir = lambda path: ["mlx5_9"] if path.endswith("infiniband") else listdir(path)
    assert "cannot tell" in only_blocker(node.plan(MANAGED)).reason
    node.host.stat = lambda path: stat("/etc" if path == f"{function}/physfn" else path)
    assert "mlx5_ib" in only_blocker(node.plan(MANAGED)).reason


@BOARDS
def test_ib_umad_needs_nothing_where_rdma_core_loads_it(board):
    node = dgx(board)
    assert not node.host.listdir("/etc/modules-load.d")
    assert (codes(node), node.plan(MANAGED).converged) == ([], True)
    node.machine.put_file(kernel.RDMA_CORE_LIST, "# ib_umad\n")
    assert codes(node) == ["ib-umad-missing"]


class TestRetiredBranch:
    @pytest.fixture
    def node(self):
        node = Node(state=dgx_os.build("dgx-h200"))
        scenes.leave_empty_package(node.machine, 550)
        return node

    def test_the_package_with_the_program_is_held(self, node):
        node.converge(f"{MANAGED}hold = true", allow=["packages"])
        assert node.state.held == ["nvidia-fabricmanager-575"]

    def test_a_hold_on_the_empty_one_counts_for_nothing(self, node):
        node.state.held = ["nvidia-fabricmanager-550"]
        blocker = only_blocker(node.plan(f"{MANAGED}hold = true"))
        assert blocker.reason == "nvidia-fabricmanager-575 is not held"
