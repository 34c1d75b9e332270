"""Faults to plant on a healthy simulated DGX, and doctor's view of a node."""

import re

from gpud.core.context import Context
from gpud.core.faults import diagnose
from gpud.registry import REGISTRY
from gpud.sim import dgx_os, kernel, packages
from gpud.sim.units import FABRIC_MANAGER
from tests.support.node import Node, mig, parse

OLD = "570.133.20"
COPY = f"/etc/systemd/system/{FABRIC_MANAGER}"
VENDOR_UNIT = f"/lib/systemd/system/{FABRIC_MANAGER}"
RIVAL = "nvidia-mig-manager.service"
AUTO_UPGRADES = "/etc/apt/apt.conf.d/20auto-upgrades"


def dgx(board="dgx-h200"):
    """With gpud's boot unit in place of NVIDIA's MIG manager, as after the quick start."""
    node = Node(state=dgx_os.build(board))
    node.systemctl("disable", RIVAL)
    dgx_os.add_service(node.machine, "gpud-restore.service")
    return node


CHECKS = REGISTRY.checks()


def examine(node, body="", checks=CHECKS):
    desired = parse(body).desired(node.host.hostname())
    context = Context(desired, node.store.load_ledger(), frozenset(), "apply", node.host.boot_id())
    return diagnose(node.host, context, checks)


def codes(node, body=""):
    return sorted(fault.code for fault in examine(node, body).faults)


def only_fault(node, body=""):
    [fault] = examine(node, body).faults
    return fault


def follow(node, faults, body=""):
    """Pastes the snippets, and applies with just the consents that the cures name."""
    body += "\n".join(dict.fromkeys(fault.snippet for fault in faults))
    named = [re.search(r"--allow ([a-z,]+)", fault.cure) for fault in faults]
    node.converge(body, allow=[word for each in named if each for word in each[1].split(",")])
    return body


def driver_unloaded(node):
    node.systemctl("stop", FABRIC_MANAGER)
    node.state.driver_fault, node.state.modules = "unloaded", []
    for gpu in node.gpus:
        gpu.registered = gpu.nccl_broken = False


def driver_upgraded(node):
    node.state.driver_on_disk, node.state.driver_fault = "580.95.05", "mismatched"
    packages.install(node.machine, "580.95.05")


def driver_fault(name):
    return lambda node: setattr(node.state, "driver_fault", name)


def libraries_removed(node):
    real = node.host.read
    driver_fault("missing")(node)
    node.host.read = lambda path, limit=-1: (
        b"575.57.08\n" if path == "/sys/module/nvidia/version" else real(path, limit)
    )


def gpu_lost(node):
    node.gpus[2].lost = True


def gpu_never_initialised(node):
    node.state.other_pci[node.gpus.pop(2).pci] = "0x10de", "0x030200"


def gpu_gone_from_the_bus(node):
    node.converge(mig(None, gpus=7))
    node.gpus.pop()


def manager_left_behind(node):
    packages.install(node.machine, OLD)
    node.reboot()


def manager_removed(node):
    node.state.packages.clear()
    node.state.enabled.remove(FABRIC_MANAGER)
    del node.state.files[VENDOR_UNIT]
    node.reboot()


def manager_disabled(node):
    node.systemctl("disable", FABRIC_MANAGER)


def manager_disabled_since_boot(node):
    manager_disabled(node)
    node.reboot()


def manager_died(node):
    node.systemctl("stop", FABRIC_MANAGER)
    node.state.units[FABRIC_MANAGER].active = "failed"


def manager_masked(node):
    node.state.masked.append(FABRIC_MANAGER)
    node.reboot()


def unit_copied(node):
    node.machine.put_file(COPY, node.machine.text(VENDOR_UNIT))
    node.systemctl("daemon-reload")


def old_manager_under_a_copy(node):
    manager_left_behind(node)
    unit_copied(node)


def upgraded_under_a_copy(node):
    old_manager_under_a_copy(node)
    packages.install(node.machine, node.state.driver)
    node.reboot()


def old_arguments(node):
    node.machine.put_file(
        f"{COPY}.d/site.conf",
        "[Service]\nExecStart=\n"
        "ExecStart=/usr/bin/nvidia-fabricmanager-start.sh $FM_CONFIG_FILE $FM_PID_FILE\n",
    )
    node.systemctl("daemon-reload")


def fabric_failed(node):
    node.gpus[5].fabric_status = 3


def upgrades_on(node):
    node.machine.put_file(AUTO_UPGRADES, 'APT::Periodic::Unattended-Upgrade "1";\n')


def umad_forgotten(node):
    del node.state.files[kernel.RDMA_CORE_UNIT]


def umad_missing(node):
    umad_forgotten(node)
    node.reboot()


def mode_pending(node):
    node.gpus[1].pending_mig = True


def bare_instance(node):
    node.converge(mig("{ 3g = 1, 1g = 1 }"))
    node.gpus[0].instances[0].computes.clear()


def rebooted_without_instances(node):
    node.set_layout("3g.20gb@4")
    node.reboot()


def made_by_hand(node):
    for gpu in (0, 1, 3):
        node.set_layout("3g.71gb@4:1@0,1@1 1g.18gb@1", gpu)
    node.set_layout("7g.141gb@0", 2)


def never_installed(node):
    node.converge(mig("{ 7g = 1 }"))
    node.systemctl("disable", "gpud-restore.service")


def rival_beside_gpud(node):
    node.converge(mig("{ 7g = 1 }"))
    dgx_os.add_service(node.machine, RIVAL)


H200, A100, B200 = "dgx-h200", "dgx-a100", "dgx-b200"
_FM = "fabric-manager"
PLANTED = [
    # The board, what happens to it, and all that doctor must then find.
    (H200, driver_unloaded, ["driver-not-loaded"]),
    (H200, driver_upgraded, ["driver-reboot-pending"]),
    (H200, driver_fault("mismatched"), ["driver-library-mismatch"]),
    (H200, driver_fault("hung"), ["driver-hung"]),
    (H200, libraries_removed, ["driver-library-missing"]),
    (H200, gpu_lost, ["gpu-lost"]),
    (H200, gpu_never_initialised, ["gpu-missing"]),
    (H200, gpu_gone_from_the_bus, ["gpu-missing"]),
    (H200, manager_left_behind, [f"{_FM}-mismatch"]),
    (A100, manager_left_behind, [f"{_FM}-mismatch"]),
    (H200, manager_removed, [f"{_FM}-missing"]),
    (H200, manager_disabled, [f"{_FM}-disabled"]),
    (H200, manager_disabled_since_boot, [f"{_FM}-dead", f"{_FM}-disabled"]),
    (H200, manager_died, [f"{_FM}-dead"]),
    (A100, manager_died, [f"{_FM}-dead"]),
    (H200, manager_masked, [f"{_FM}-masked"]),
    (H200, unit_copied, [f"{_FM}-unit-copy"]),
    (H200, old_manager_under_a_copy, [f"{_FM}-mismatch", f"{_FM}-unit-copy"]),
    (H200, upgraded_under_a_copy, [f"{_FM}-starting", f"{_FM}-unit-copy"]),
    (H200, old_arguments, [f"{_FM}-old-arguments"]),
    (H200, fabric_failed, ["fabric-not-ready"]),
    (H200, upgrades_on, ["packages-upgrade-unattended"]),
    (B200, umad_forgotten, ["ib-umad-missing"]),
    (B200, umad_missing, [f"{_FM}-dead", "ib-umad-missing"]),
    (A100, mode_pending, ["mig-mode-pending"]),
    (H200, bare_instance, ["mig-no-compute-instance"]),
    (A100, rebooted_without_instances, ["mig-no-instances"]),
    (H200, made_by_hand, ["mig-not-persistent"]),
    (H200, never_installed, ["mig-restore-not-enabled"]),
    (H200, rival_beside_gpud, ["mig-competing-manager"]),
]
