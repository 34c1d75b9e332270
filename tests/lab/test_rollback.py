"""`gpud rollback` against real systemd."""

from .image import DRIVER
from .node import DAEMON, DEMO, DEMO_DROP_IN
from .slurm_cluster import AFTER, BEFORE, mig, running_cluster
from .test_fabricmanager import CONFIG_FILE, UNIT, assert_healthy
from .test_ldap import admitted, directory, section  # noqa: F401
from .test_slurm import KEEP_GRES_CONF

NEW = f"{DEMO}-new.service"
NEW_FILE = f"/etc/systemd/system/{NEW}"
EARLIER = "[fabricmanager]\n"
LATER = f"""{EARLIER}config = {{ LOG_LEVEL = 2 }}
[[file]]
path = "/etc/demo.conf"
content = "later"
mode = "0644"
group = "root"
restart = "demo"
[[unit]]
name = "demo"
override.Service = {{ Environment = "LATER=1" }}
[[file]]
path = "{NEW_FILE}"
content = "[Service]\\nExecStart=/bin/sleep 4321\\n[Install]\\nWantedBy=multi-user.target\\n"
[[unit]]
name = "{NEW}"
state = "running"
enabled = true
"""


def steps_of(result):
    return sorted((step["resource"], step["action"]) for step in result["steps"])


def test_a_rollback_leaves_the_machine_as_the_earlier_file_had_it(guest, node):
    node.add_demo()
    guest.run("printf found >/etc/demo.conf; chmod 640 /etc/demo.conf; chgrp adm /etc/demo.conf")
    guest.install_fabric_manager(DRIVER)
    try:
        node.configure(EARLIER)
        earlier = node.apply()["in_force"]
        settings = guest.read(CONFIG_FILE)

        node.configure(LATER)
        plan = node.gpud("plan --allow restart")
        assert steps_of(node.apply("restart")) == steps_of(plan)
        assert "LOG_LEVEL=2" in guest.read(CONFIG_FILE).splitlines()
        assert "LATER=1" in node.environment_of(DEMO)
        new, manager = node.show(NEW, "MainPID"), node.show(UNIT, "InvocationID")
        assert "4321" in guest.read(f"/proc/{new}/cmdline")

        assert node.gpud("rollback --yes --allow restart")["in_force"] == earlier
        assert guest.run("cat /etc/demo.conf; stat -c ' %a %G' /etc/demo.conf").stdout == (
            "found 640 adm\n"
        )
        assert ("LATER=1" in node.environment_of(DEMO), node.demo_starts()) == (False, 3)
        link = f"/etc/systemd/system/multi-user.target.wants/{NEW}"
        left = guest.run(f"ls -d {DEMO_DROP_IN} {NEW_FILE} {link} /proc/{new}", check=False)
        assert (left.stdout, node.show(NEW, "LoadState")) == ("", "not-found")
        assert guest.read(CONFIG_FILE) == settings
        assert node.show(UNIT, "InvocationID") != manager
        assert_healthy(guest, node)
    finally:
        guest.run(f"systemctl stop {NEW}", check=False)
        guest.remove_fabric_manager()


def test_a_layout_is_rolled_back_only_once_its_slurm_job_has_ended(guest, node):
    with running_cluster(guest, node) as slurm:
        node.configure(KEEP_GRES_CONF)
        node.apply("drain,restart")
        found = guest.read("/etc/slurm/gres.conf")
        node.configure(KEEP_GRES_CONF + mig(AFTER))
        node.apply("drain")
        slurm.wait_for("IDLE")
        job = slurm.start_job()

        [blocked] = node.gpud("rollback --yes", status=3)["blocked"]
        assert f"Slurm job {job} (root)" in blocked["reason"]
        assert (slurm.settled_state(), guest.nvml.layout(0)) == (("MIXED", ""), AFTER)

        guest.run(
            "systemd-run --unit applying -p RemainAfterExit=yes"
            " -p StandardError=file:/run/lab-slurm/progress gpud rollback --yes --allow drain"
        )
        slurm.until(lambda: slurm.has("/run/lab-slurm/progress", f"waiting for Slurm job {job}"))
        assert guest.nvml.layout(0) == AFTER
        slurm.finish()
        slurm.until(lambda: node.show("applying", "SubState") != "running")
        assert slurm.state_of(job) == "COMPLETED"
        assert (node.show("applying", "ExecMainStatus"), guest.nvml.layout(0)) == ("0", BEFORE)
        assert (slurm.settled_state(), guest.read("/etc/slurm/gres.conf")) == (("IDLE", ""), found)


def test_the_directory_is_left_only_with_consent(guest, node, directory):  # noqa: F811
    nsswitch = guest.read("/etc/nsswitch.conf")
    node.configure("")
    node.apply()
    node.configure(section())
    node.apply()
    guest.run("id ana")

    [blocked] = node.gpud("rollback --yes", status=3)["blocked"]
    assert blocked["fix"] == "apply with --allow restart"
    guest.run("id ana")

    node.gpud("rollback --yes --allow restart")
    guest.run("! id ana && ! test -e /etc/sssd/sssd.conf")
    assert (guest.read("/etc/nsswitch.conf"), node.show("sssd", "ActiveState")) == (
        nsswitch,
        "inactive",
    )
    assert admitted(guest) == ["local-admin", "root"]


def test_a_module_stays_loaded_and_the_daemon_does_not_list_it_again(guest, node):
    listing = "/etc/modules-load.d/gpud-nbd.conf"
    node.configure("")
    node.apply()
    node.start_daemon()
    try:
        node.configure('[[kernel_module]]\nname = "nbd"\n')
        node.apply()
        guest.run(f"test -e {listing}")

        [stays] = node.gpud("rollback --yes")["stays"]
        assert "nbd stays loaded" in str(stays)
        guest.run(f"systemctl restart {DAEMON}")
        node.wait_for_state("in sync")
        guest.run(f"! test -e {listing} && grep -q ^nbd /proc/modules")
    finally:
        guest.run("modprobe -r nbd", check=False)
