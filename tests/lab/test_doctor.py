"""`gpud doctor`, with real apt, dpkg, systemd and kernel modules."""

import json
import re

import pytest

from .image import DRIVER, OLD_DRIVER

UNIT = "nvidia-fabricmanager.service"
AREAS = "driver", "gpu", "mig", "fabric", "packages", "ib-umad"


def examine(node):
    """Leaves out what another scenario's servers may have left behind."""
    found = node.guest.run_gpud("doctor --json")
    assert found.returncode in (0, 3), found.stdout + found.stderr
    faults = json.loads(found.stdout)["faults"]
    return {fault["code"]: fault for fault in faults if fault["code"].startswith(AREAS)}


@pytest.fixture(autouse=True)
def _as_before(guest, node):
    yield
    guest.install_driver(DRIVER)
    guest.run("rm -f /etc/apt/apt.conf.d/{20auto-upgrades,51unattended-upgrades-nvidia}")
    guest.remove_fabric_manager()


def test_a_node_with_no_file_is_cured_by_pasting_what_doctor_prints(guest, node):
    guest.install_fabric_manager(OLD_DRIVER)
    guest.run(f"cp /lib/systemd/system/{UNIT} /etc/systemd/system && systemctl daemon-reload")
    guest.write("/etc/apt/apt.conf.d/20auto-upgrades", 'APT::Periodic::Unattended-Upgrade "1";\n')
    faults = examine(node)
    assert [*faults] == [
        "fabric-manager-mismatch",
        "fabric-manager-disabled",
        "fabric-manager-unit-copy",
        "packages-upgrade-unattended",
    ]
    node.configure("\n".join({fault["snippet"] for fault in faults.values()}))
    node.apply(re.search(r"--allow ([a-z,]+)", faults["fabric-manager-mismatch"]["cure"])[1])
    assert examine(node) == {}
    assert '"libnvidia-"' in guest.run("apt-config dump Unattended-Upgrade").stdout

    guest.install_driver(OLD_DRIVER)
    assert examine(node)["driver-reboot-pending"]["evidence"] == [
        f"loaded module: {DRIVER}",
        f"module on disk: {OLD_DRIVER}",
        "NVML refuses to start (error 18)",
    ]
