"""The stand-ins behave as the scenarios assume."""

from collections.abc import Iterator

import pytest

from tests.nvml.fake import IN_USE, Mutation
from tests.nvml.state import FABRIC_COMPLETED, FABRIC_IN_PROGRESS

from .guest import Guest
from .image import DRIVER, OLD_DRIVER

FABRIC_MANAGER = "nvidia-fabricmanager.service"


@pytest.fixture(autouse=True)
def fresh_gpus(guest: Guest) -> Iterator[None]:
    guest.reset_gpus()
    yield
    guest.reset_gpus()


@pytest.fixture
def no_fabric_manager(guest: Guest) -> Iterator[None]:
    yield
    guest.remove_fabric_manager()


def test_a_background_process_does_not_delay_the_reply(guest: Guest) -> None:
    result = guest.run("sleep 60 & echo out; echo err >&2; exit 3", check=False, timeout=20)
    assert (result.returncode, result.stdout, result.stderr) == (3, "out\n", "err\n")


def test_a_driver_on_disk_breaks_nvml_until_it_is_loaded(guest: Guest) -> None:
    try:
        guest.install_driver(OLD_DRIVER)
        assert guest.run("modinfo -F version nvidia").stdout.strip() == OLD_DRIVER
        assert guest.read("/sys/module/nvidia/version").strip() == DRIVER
        assert "version mismatch" in guest.run("nvidia-smi -L", check=False).stdout

        guest.load_driver()
        assert f"  {OLD_DRIVER}  " in guest.read("/proc/driver/nvidia/version")
        assert guest.run("nvidia-smi -L").stdout.count("NVIDIA H200") == 8
    finally:
        guest.install_driver(DRIVER)
        guest.load_driver()


@pytest.mark.usefixtures("no_fabric_manager")
def test_fabric_manager_needs_the_drivers_version_and_its_own_unit(guest: Guest) -> None:
    guest.install_fabric_manager(OLD_DRIVER)
    assert guest.run(f"systemctl start {FABRIC_MANAGER}", check=False).returncode != 0
    complaint = f"version {OLD_DRIVER} don't match with driver version {DRIVER}"
    guest.wait_for(lambda: complaint in guest.run(f"journalctl -b -u {FABRIC_MANAGER}").stdout)
    assert guest.nvml.fabric(0) == (FABRIC_IN_PROGRESS, 0)

    guest.run(f"apt-get install -y nvidia-fabricmanager-575={DRIVER}-1")
    with pytest.raises(TimeoutError):
        guest.run("nvidia-fabricmanager-start.sh a.cfg a.pid b.conf b.pid", timeout=2)
    guest.run(f"systemctl start {FABRIC_MANAGER} && pidof nv-fabricmanager")
    assert guest.nvml.fabric(0) == (FABRIC_COMPLETED, 0)


@pytest.mark.parametrize("monitor", ["nvidia-dcgm", "nvsm"])
def test_a_monitor_blocks_a_reset_while_it_runs(guest: Guest, monitor: str) -> None:
    guest.run(f"systemctl start {monitor}")
    guest.run("nvidia-smi -r -i 0", check=False)
    guest.run(f"systemctl stop {monitor}")
    guest.run("nvidia-smi -r -i 0")
    assert guest.nvml.mutations() == [Mutation("reset", 0, "", IN_USE), Mutation("reset", 0, "", 0)]


def test_the_mig_manager_turns_mig_off(guest: Guest) -> None:
    guest.nvml.set_layout(5, "3g.71gb@4:2,1 1g.18gb@0")
    guest.run("systemctl start nvidia-mig-manager")
    assert (guest.nvml.mode(5), guest.nvml.layout(5)) == ((0, 0), [])


def test_a_reboot_wipes_the_gpus(guest: Guest) -> None:
    guest.nvml.set_layout(0, "3g.71gb@4 1g.18gb@0")
    guest.run("systemctl restart docker")
    assert guest.nvml_at_docker_start.layout(0) == [("1g.18gb", 0, (1,)), ("3g.71gb", 4, (3,))]

    assert guest.reboot() == "running"

    assert "MIG" not in guest.run("nvidia-smi -L").stdout
    assert guest.nvml.mode(0) == (0, 0)
    assert guest.nvml_at_docker_start.layout(0) == []
    assert guest.run("journalctl -b -1 -n 1 -q").stdout
