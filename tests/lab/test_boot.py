"""MIG across real reboots."""

from .node import CONFIG, DAEMON, actions

LAYOUT = '[[mig]]\ngpus = "0-1"\ninstances = ["1g", { profile = "3g", compute = [2, 1] }]\n'
RESTORE = "gpud-restore.service"


def test_the_same_placements_exist_before_docker_starts(guest, node):
    # Not where gpud would put them on an empty GPU.
    guest.nvml.set_layout(0, "3g.71gb@0:2,1 1g.18gb@5")
    node.configure(LAYOUT)
    node.apply()
    node.gpud("install")
    before = [guest.nvml.layout(gpu) for gpu in range(3)]
    assert before[0] == [("3g.71gb", 0, (2, 1)), ("1g.18gb", 5, (1,))]

    assert guest.reboot() == "running"
    assert [guest.nvml_at_docker_start.layout(gpu) for gpu in range(3)] == before
    node.wait_for_state("in sync")

    guest.write(CONFIG, guest.read(CONFIG)[:-30])
    assert guest.reboot() == "running"
    assert [guest.nvml_at_docker_start.layout(gpu) for gpu in range(3)] == before
    assert "going by what was last applied" in guest.run(f"journalctl -b -u {RESTORE}").stdout
    node.wait_for_state("in sync")
    assert "the last good one" in node.gpud("status")["last_pass"]["warnings"][0]

    node.gpud("uninstall")
    assert (node.show(DAEMON, "LoadState"), node.show(RESTORE, "LoadState")) == ("not-found",) * 2
    assert [guest.nvml.layout(gpu) for gpu in range(3)] == before


def test_with_a_hung_driver_the_boot_finishes_and_the_daemon_catches_up(guest, node):
    node.configure('[policy]\ninterval = "5s"\n' + LAYOUT)
    node.apply()
    node.gpud("install --no-start")
    for unit in (RESTORE, DAEMON):
        shorter = "[Service]\nEnvironment=GPUD_NVML_DEADLINE=10\n"
        guest.write(f"/etc/systemd/system/{unit}.d/lab.conf", shorter)
    guest.nvml.hang("nvmlInit", ignore_sigterm=True, seconds=600)

    assert guest.reboot() == "degraded"
    assert (node.show("docker", "ActiveState"), node.show(RESTORE, "Result")) == (
        "active",
        "exit-code",
    )
    assert "the NVIDIA driver is hung" in guest.run(f"journalctl -b -u {RESTORE}").stdout

    node.wait_for_state("not in sync")
    guest.nvml.clear_faults()
    node.wait_for_state("in sync")
    assert len(guest.nvml.layout(1)) == 2


def test_monitors_are_paused_around_an_ampere_mode_change(guest, node):
    guest.reset_gpus(["A100-40GB"])
    # Without NVSwitches, so that no Fabric Manager is needed.
    guest.load_driver(switches=0)
    try:
        guest.run("systemctl start nvidia-dcgm nvsm")
        node.configure('[[mig]]\ngpus = 0\ninstances = ["7g"]')
        assert actions(node.apply()) == [
            *("stop-unit", "stop-unit", "enable-mig", "create-instance", "make-device-nodes"),
            *("start-unit", "start-unit"),
        ]
        assert guest.nvml.layout(0) == [("7g.40gb", 0, (7,))]
        assert guest.run("systemctl is-active nvidia-dcgm nvsm").stdout.split() == ["active"] * 2
    finally:
        guest.load_driver()


def test_an_enabled_mig_manager_blocks_mig(guest, node):
    guest.run("systemctl enable nvidia-mig-manager")
    node.configure(LAYOUT)
    assert "nvidia-mig-manager.service is enabled" in node.apply(status=3)["blocked"][0]["reason"]
    node.configure(LAYOUT + '[[unit]]\nname = "nvidia-mig-manager"\nenabled = false')
    assert actions(node.apply())[:2] == ["disable-unit", "enable-mig"]
