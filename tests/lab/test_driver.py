"""Changes of the driver, with real apt, DKMS, reboots and Slurm."""

import pytest

from .driver_node import CHANGE_IS_UNDER_WAY, CONSENTS, DKMS, REPOSITORY
from .driver_stack.versions import (
    DOES_NOT_BUILD,
    FINDS_NO_GPU,
    LACKS_FABRIC_MANAGER,
    LACKS_FIRMWARE,
    NEW,
    NEWEST,
    OLD,
)
from .node import DAEMON, STATUS, actions

with_dkms = pytest.mark.parametrize("driver_node", [DKMS], indirect=True)


def packages(node):
    return node.guest.run("dpkg -l | grep -v ^rc").stdout


def test_570_to_575_under_a_running_job_takes_one_command(driver_node):
    node, guest, slurm = driver_node, driver_node.guest, driver_node.slurm
    before, job = packages(node), slurm.start_job()
    guest.nvml.clear_mutations()
    node.ask_for(NEW)
    node.begin_apply()
    node.until(f"grep -q 'waiting for Slurm job {job}' applied.log || test -s applied.status")
    assert slurm.state()[0] == "MIXED+DRAIN"
    assert (packages(node), guest.nvml.mutations()) == (before, [])
    node.assert_works_on(OLD)

    # All that it needs was downloaded before the drain.
    guest.run(f"rm -r {REPOSITORY}/*.deb")
    slurm.finish()
    slurm.until(lambda: slurm.state_of(job) == "COMPLETED")
    status, result = node.applied()
    assert (status, result["rebooting"]) == (3, True)
    node.wait_until_settled()
    assert guest.own_reboots == 1
    node.assert_in_service_on(NEW)
    assert "nvidia-fabricmanager-575" in guest.run("apt-mark showhold").stdout
    node.gpud("plan --check")


def test_a_failed_proof_puts_the_old_driver_back_without_a_reboot(driver_node):
    node, before = driver_node, packages(driver_node)
    node.ask_for(LACKS_FIRMWARE)
    node.begin_apply()
    assert node.applied()[0] == 1
    node.wait_until_settled()
    assert (node.guest.own_reboots, packages(node)) == (0, before)
    node.assert_in_service_on(OLD)
    assert "gsp_ga10x.bin is missing" in node.driver()["failure"]["cause"]
    assert actions(node.apply(CONSENTS, status=1)) == []
    node.gpud("driver --clear")
    assert node.driver()["failure"] is None


def test_without_the_daemon_a_second_apply_ends_the_change_to_580(driver_node):
    node, guest = driver_node, driver_node.guest
    node.gpud("uninstall")
    guest.run("modprobe nvidia_peermem")
    node.ask_for(NEWEST, 'modules = "open"')
    node.begin_apply()
    assert node.applied()[0] == 3
    guest.wait_through_reboots(lambda: guest.own_reboots)
    guest.wait_for_boot()
    node.slurm.until(lambda: node.slurm.state()[0] == "DOWN+DRAIN")

    node.apply()
    node.assert_in_service_on(NEWEST)
    assert "Open Kernel Module" in guest.read("/proc/driver/nvidia/version")
    assert guest.read("/sys/module/nvidia_peermem/version").strip() == NEWEST
    assert "nvidia-fabricmanager" in guest.run("apt-mark showhold").stdout.split()


def test_a_slurmd_that_starts_late_does_not_leave_the_node_down(driver_node):
    node, guest = driver_node, driver_node.guest
    late = "[Service]\nTimeoutStartSec=infinity\nExecStartPre=-/opt/lab/stop-here slurmd\n"
    guest.write("/etc/systemd/system/slurmd.service.d/late.conf", late)
    node.stop_at("slurmd")
    node.ask_for(NEW)
    node.begin_apply()
    node.wait_until_stopped()
    node.until(f"test -s {STATUS} && ! {CHANGE_IS_UNDER_WAY}")
    node.go_on()
    node.until("journalctl -b -u slurmctld | grep -q 'unexpectedly rebooted'")
    node.wait_until_settled()
    node.assert_in_service_on(NEW)


@with_dkms
def test_dkms_builds_the_driver_after_the_network_driver(driver_node):
    node, guest = driver_node, driver_node.guest
    assert "Invalid argument" in guest.run("modprobe nvidia_peermem", check=False).stderr
    node.ask_for(NEW, 'network = ["doca-ofed"]\n[[kernel_module]]\nname = "nvidia_peermem"')
    node.begin_apply()
    assert node.applied()[0] == 3
    node.wait_until_settled()
    assert guest.own_reboots == 1
    node.assert_in_service_on(NEW)
    assert guest.run("dkms status").stdout.startswith(f"nvidia/{NEW}, ")
    assert guest.read("/sys/module/nvidia_peermem/version").strip() == NEW


@with_dkms
def test_a_module_that_does_not_build_ends_on_the_old_driver(driver_node):
    node, before = driver_node, packages(driver_node)
    node.ask_for(DOES_NOT_BUILD)
    node.begin_apply()
    status, result = node.applied()
    assert (status, "make.log" in str(result["blocked"])) == (1, True)
    node.wait_until_settled()
    assert (node.guest.own_reboots, packages(node)) == (0, before)
    node.assert_in_service_on(OLD)
    assert DOES_NOT_BUILD in node.driver()["failure"]["cause"]


def test_a_version_without_fabric_manager_changes_nothing(driver_node):
    node, before = driver_node, packages(driver_node)
    node.ask_for(LACKS_FABRIC_MANAGER)
    result = node.apply(CONSENTS, status=3)
    assert f"offers Fabric Manager {LACKS_FABRIC_MANAGER}" in result["blocked"][0]["reason"]
    assert (packages(node), "drain-node" in actions(result)) == (before, False)
    node.assert_in_service_on(OLD)


@pytest.mark.guests("debian12", "debian13")
def test_a_driver_that_finds_no_gpu_is_taken_back_and_the_node_stays_drained(driver_node):
    node, guest = driver_node, driver_node.guest
    node.ask_for(FINDS_NO_GPU)
    node.begin_apply()
    assert node.applied()[0] == 3
    node.wait_until_settled()
    assert guest.own_reboots == 2
    node.assert_works_on(OLD)
    state, reason = node.slurm.settled_state()
    assert ("DRAIN" in state, "finds no GPU" in reason) == (True, True)
    assert actions(node.apply(CONSENTS, status=1)) == []

    node.ask_for(OLD)
    node.gpud("driver --clear")
    node.apply("packages")
    node.assert_in_service_on(OLD)


def test_a_driver_from_a_run_file_is_left_alone(guest, node):
    """The image's own driver belongs to no package."""
    node.configure(f'[driver]\nversion = "{NEWEST}"')
    result = node.apply(CONSENTS, status=3)
    assert "no package has brought it" in result["blocked"][0]["reason"]
    guest.run("ln -s nvidia-smi /usr/bin/nvidia-uninstall")
    try:
        result = node.apply(CONSENTS, status=3)
    finally:
        guest.run("rm /usr/bin/nvidia-uninstall")
    assert (".run file" in result["blocked"][0]["reason"], actions(result)) == (True, [])


@pytest.mark.guests("debian12", "debian13")
def test_a_daemon_waits_for_its_turn_and_then_for_the_job(driver_node):
    node, guest, slurm = driver_node, driver_node.guest, driver_node.slurm
    reserve = (
        "scontrol create reservation ReservationName=gpud-driver Users=root StartTime=now"
        " Duration=infinite Flags=MAINT,IGNORE_JOBS Nodes="
    )
    job = slurm.start_job()
    guest.run(f"{reserve}gpu02")
    assert "Duplicate reservation name" in guest.run(f"{reserve}gpu01", check=False).stderr
    node.ask_for(NEW, '[policy]\ninterval = "20s"\nallow = ["drain", "packages", "reboot"]')
    node.until(f"journalctl -u {DAEMON} | grep -q 'the turn of gpu02'")
    assert slurm.state() == ("MIXED", "")

    guest.run("scontrol delete ReservationName=gpud-driver")
    slurm.until(lambda: "DRAIN" in slurm.state()[0])
    assert " Nodes=gpu01 " in guest.run("scontrol show reservation gpud-driver").stdout
    assert slurm.state_of(job) == "RUNNING"
    slurm.finish()
    slurm.until(lambda: slurm.state_of(job) == "COMPLETED")
    guest.wait_through_reboots(lambda: guest.own_reboots)
    node.wait_until_settled()
    assert guest.own_reboots == 1
    assert "No reservations" in guest.run("scontrol show reservation").stdout
    node.assert_in_service_on(NEW)
