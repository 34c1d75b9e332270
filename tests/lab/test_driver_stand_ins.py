"""The driver's packages, the power cut and Slurm behave as the scenarios of [driver] assume."""

import pytest

from .driver_node import FABRIC_MANAGER, PREBUILT, driver_packages
from .driver_stack.versions import NEW, OLD


def test_a_driver_installed_by_hand_breaks_nvml_and_leaves_fabric_manager_behind(driver_node):
    guest = driver_node.guest
    alone = guest.run(f"apt-get install -s nvidia-driver-575-server={NEW}-*", check=False)
    assert "may be caused by held packages" in alone.stderr

    guest.run(f"apt-get install -y {driver_packages(PREBUILT, NEW)}", timeout=600)
    assert guest.run("modinfo -F version nvidia").stdout.strip() == NEW
    assert guest.read("/sys/module/nvidia/version").strip() == OLD
    assert "version mismatch" in guest.run("nvidia-smi -L", check=False).stdout

    guest.run("(sleep 0.2; systemctl reboot) &")
    guest.wait_through_reboots(lambda: guest.own_reboots == 1)
    assert guest.wait_for_boot() == "degraded"
    assert guest.run("nvidia-smi -L").stdout.count("NVIDIA H200") == 2
    assert driver_node.show(FABRIC_MANAGER, "Result") == "exit-code"


@pytest.mark.guests("debian12", "debian13")
def test_a_power_cut_loses_what_was_not_synced_and_slurm_sets_the_node_down(driver_node):
    guest, slurm = driver_node.guest, driver_node.slurm
    guest.run("scontrol update NodeName=gpu01 State=DRAIN Reason=upgrade")
    slurm.until(lambda: slurm.has("/var/lib/slurm/slurmctld/node_state", "upgrade"))
    guest.run("echo lost >unsynced; echo kept >synced; sync synced .")

    guest.cut_power()
    guest.wait_for_boot()
    assert (guest.read("/root/synced"), guest.read("/root/unsynced")) == ("kept\n", "")
    # The reason stays, and only the controller's log says "unexpectedly rebooted".
    slurm.wait_for("DOWN+DRAIN", "upgrade")
    guest.run("scontrol update NodeName=gpu01 State=UNDRAIN")
    assert slurm.state()[0].startswith("DOWN")
    guest.run("scontrol update NodeName=gpu01 State=RESUME")
    slurm.wait_for("IDLE")
