"""`kill -9` and a power cut at each stage of a change of the driver."""

from typing import NamedTuple

import pytest

from .driver_node import CONSENTS
from .driver_stack.versions import FINDS_NO_GPU, LACKS_FIRMWARE, NEW, OLD
from .node import DAEMON


class Stage(NamedTuple):
    stop_at: str
    version: str = NEW
    follows: str | None = None


STAGES = {
    "download": Stage("download libnvidia-compute-575*"),
    "unpack": Stage("preinst nvidia-utils-575*", follows="download"),
    "configure": Stage("postinst linux-modules-nvidia-575*", follows="unpack"),
    "proven": Stage("systemctl reboot", follows="configure"),
    "booted": Stage("scontrol update *State=[RU]*", follows="proven"),
    "back-unproven": Stage(f"preinst nvidia-utils-570-server {OLD}*", LACKS_FIRMWARE),
    "back-booted": Stage("preinst nvidia-utils-570*", FINDS_NO_GPU),
}


def reach(node, name):
    """Each stage is reached once, and saved for the other scenarios."""
    stage = STAGES[name]
    if name in node.guest.saved:
        node.guest.restore(name)
        return
    if stage.follows:
        reach(node, stage.follows)
        node.stop_at(stage.stop_at)
        node.go_on()
    else:
        node.ask_for(stage.version)
        node.stop_at(stage.stop_at)
        node.begin_apply()
    node.wait_until_stopped()
    node.guest.save(name)


def kill(node):
    """Only gpud, so apt and dpkg go on without it."""
    node.guest.run(
        f"for unit in applying {DAEMON}; do systemctl kill --kill-who=main -s KILL $unit; done",
        check=False,
    )
    node.until("! systemctl -q is-active applying")
    node.go_on()


def kill_dpkg_too(node):
    node.guest.run("systemctl kill -s KILL applying")
    node.until("! pidof dpkg apt-get")


def cut_power(node):
    node.guest.cut_power()


each_way = pytest.mark.parametrize("interrupt", [kill, cut_power])


def assert_an_apply_finishes_it(node, allow):
    node.begin_apply(allow)
    assert node.applied()[0] == 3
    node.guest.wait_through_reboots(lambda: node.guest.own_reboots)
    node.wait_until_settled()
    assert node.guest.own_reboots == 1
    node.assert_in_service_on(NEW)


@each_way
def test_in_the_download_and_again_in_the_drain(driver_node, interrupt):
    node, guest, slurm = driver_node, driver_node.guest, driver_node.slurm
    reach(node, "download")
    interrupt(node)
    if interrupt is cut_power:
        # gpud had not drained it, so this is between Slurm and the administrator.
        guest.wait_for_boot()
        slurm.wait_for("DOWN", "Node unexpectedly rebooted")
        guest.run("scontrol update NodeName=gpu01 State=RESUME")
    node.assert_works_on(OLD)

    job = slurm.start_job()
    node.begin_apply()
    node.until(f"grep -q 'waiting for Slurm job {job}' applied.log")
    interrupt(node)
    if interrupt is kill:
        assert slurm.state_of(job) == "RUNNING"
        slurm.finish()
    else:
        guest.wait_for_boot()
        # Slurm would start it again.
        node.until(f"scancel {job}")
    node.wait_until_settled()
    node.assert_works_on(OLD)
    assert_an_apply_finishes_it(node, CONSENTS)


@pytest.mark.parametrize(
    ("stage", "interrupt"),
    [
        *(
            (stage, way)
            for stage in ("unpack", "configure")
            for way in (kill, kill_dpkg_too, cut_power)
        ),
        ("proven", cut_power),
        ("booted", kill),
        ("booted", cut_power),
    ],
)
def test_on_the_way_to_the_new_driver(driver_node, stage, interrupt):
    node = driver_node
    reach(node, stage)
    interrupt(node)
    node.wait_until_settled()
    assert node.guest.own_reboots <= 1
    loaded = node.guest.read("/sys/module/nvidia/version").strip()
    assert loaded in ((NEW,) if stage == "booted" else (OLD, NEW))
    node.assert_in_service_on(loaded)


def test_killed_after_the_proof_it_stays_drained_and_asks_for_the_reboot(driver_node):
    node = driver_node
    reach(node, "proven")
    kill(node)
    node.until(f"sinfo -h -o %E | grep -q 'driver {NEW} needs its reboot'")
    assert (node.slurm.state()[0], node.guest.own_reboots) == ("IDLE+DRAIN", 0)
    assert_an_apply_finishes_it(node, "reboot")


@each_way
def test_while_going_back_from_a_failed_proof(driver_node, interrupt):
    node = driver_node
    reach(node, "back-unproven")
    interrupt(node)
    node.wait_until_settled()
    assert node.guest.own_reboots <= (interrupt is cut_power)
    node.assert_in_service_on(OLD)
    assert "gsp_ga10x.bin is missing" in node.driver()["failure"]["cause"]


@each_way
def test_while_going_back_after_the_boot(driver_node, interrupt):
    node = driver_node
    reach(node, "back-booted")
    interrupt(node)
    node.wait_until_settled()
    assert node.guest.own_reboots <= 2
    node.assert_works_on(OLD)
    state, reason = node.slurm.settled_state()
    assert ("DRAIN" in state, "finds no GPU" in reason) == (True, True)
