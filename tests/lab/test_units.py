"""[[unit]], [[file]] and [[kernel_module]] against real systemd."""

import pytest

from .node import DEMO, DEMO_DROP_IN, actions

pytestmark = pytest.mark.guests("debian12", "debian13")

ENTRY = '[[unit]]\nname = "demo"\nstate = "running"\n'


def test_overrides_take_effect_as_written_with_one_reload(guest, node):
    node.add_demo()
    guest.run(f"systemd-run --unit meddler -p Requires={DEMO} sleep infinity")
    node.configure(
        ENTRY + "enabled = true\n"
        'override.Service = { ExecStart = "/bin/sleep 12345", '
        'Environment = ["A=%h", "B=5%"], CPUQuota = "50%" }\n'
        '[[unit]]\nname = "nvsm"\noverride.Unit = { Description = "Other" }\n'
        '[[file]]\npath = "/etc/demo/demo.conf"\ncontent = "x"\nmode = "0640"\n'
        'group = "adm"\nrestart = "demo"\n'
        '[[kernel_module]]\nname = "dummy"'
    )
    node.mark_journal()
    try:
        result = node.apply("restart")
        assert node.reloads() == 1
        assert (node.demo_starts(), actions(result).count("restart-unit")) == (2, 1)
        assert "systemd also stops meddler.service" in str(result["steps"])
        assert {"VENDOR=1", "A=%h", "B=5%"} <= set(node.environment_of(DEMO))
        assert "sleep 12345" in node.show(DEMO, "ExecStart")
        assert node.show(DEMO, "CPUQuotaPerSecUSec") == "500ms"
        assert guest.run("stat -c '%a %G' /etc/demo/demo.conf").stdout == "640 adm\n"
        guest.run(f"systemctl is-enabled {DEMO} && grep ^dummy /proc/modules /etc/modules-load.d/*")
        assert node.apply()["steps"] == []

        node.configure("")
        node.apply("prune,restart")
        assert "A=%h" not in node.environment_of(DEMO)
        guest.run("! ls /etc/systemd/system/*.d/90-gpud.conf && ! test -e /etc/demo/demo.conf")
    finally:
        guest.run("rm -rf /etc/systemd/system/nvsm.service.d; modprobe -r dummy")


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ('Restrat = "always"', "Unknown key"),
        ('ExecStart = ["/bin/true", "/bin/true"]', "more than one ExecStart"),
        ('User = "no-such-user"', "could not restart it"),
    ],
)
def test_a_refused_override_leaves_the_unit_running_as_it_was(guest, node, override, said):
    node.add_demo()
    node.configure(ENTRY + f"override.Service = {{ {override} }}")
    assert said in node.apply("restart", status=1)["blocked"][0]["reason"]
    guest.run(f"! test -e {DEMO_DROP_IN}")
    assert (node.show(DEMO, "ActiveState"), node.show(DEMO, "DropInPaths")) == ("active", "")


def test_a_oneshot_runs_once_commands_are_appended_and_a_late_death_is_put_back(guest, node):
    node.add_demo()
    job = "/etc/systemd/system/demo.service-job.service"
    guest.write(job, "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo ran >>/etc/demo-runs'\n")
    node.configure(ENTRY + 'override.Service = { ExecStartPre = "/bin/true" }')
    assert "this drops ExecStartPre=/bin/sh -c 'echo started" in str(node.gpud("plan"))

    def configure(script):
        node.configure(
            ENTRY + 'append.Service = { ExecStartPre = "/bin/touch /etc/demo-appended" }\n'
            'override.Service = { ExecStart = "/bin/sh /etc/demo.sh", Restart = "always" }\n'
            f'[[file]]\npath = "/etc/demo.sh"\ncontent = "{script}"\nrestart = "demo"\n'
            '[[unit]]\nname = "demo.service-job"\nstate = "running"\n'
        )

    configure("exec sleep infinity")
    assert node.apply("restart")["converged"]
    assert node.demo_starts() == 2
    guest.run("test -e /etc/demo-appended")

    configure("sleep 3; exit 1")
    assert "did not stay up" in node.apply("restart", status=1)["blocked"][0]["reason"]
    assert guest.read("/etc/demo.sh") == "exec sleep infinity"
    assert "infinity" in guest.read(f"/proc/{node.show(DEMO, 'MainPID')}/cmdline")
    assert guest.read("/etc/demo-runs") == "ran\n"


def test_a_mask_is_respected_and_a_later_drop_in_is_reported(guest, node):
    node.add_demo()
    guest.write(f"/etc/systemd/system/{DEMO}.d/override.conf", "[Service]\nRestart=no\n")
    guest.run("systemctl daemon-reload")
    node.configure(ENTRY + 'override.Service = { Restart = "always" }')
    assert (
        "override.conf is read later, and overrides Restart"
        in node.apply(status=3)["blocked"][0]["reason"]
    )
    assert (node.show(DEMO, "Restart"), node.demo_starts()) == ("no", 1)

    guest.run(f"systemctl mask --now {DEMO}")
    result = node.apply("restart", status=3)
    assert (result["steps"], result["blocked"][0]["reason"]) == ([], f"{DEMO} is masked")


@pytest.mark.parametrize(
    ("verb", "fatal"),
    [("daemon-reload", "kill -9 $PPID"), ("restart", '"$@"; kill -9 $PPID')],
    ids=["before the reload", "after the restart"],
)
def test_killed_around_the_restart_it_still_restarts_exactly_once(guest, node, verb, fatal):
    node.add_demo()
    node.configure(ENTRY + 'override.Service = { Environment = "NEW=1" }')
    trap = f'#!/bin/sh\nset -- /bin/systemctl "$@"\n[ "$2" = {verb} ] || exec "$@"\n{fatal}\n'
    guest.write("/tmp/systemctl", trap, mode=0o755)
    assert guest.run("PATH=/tmp:$PATH gpud apply --yes --allow restart; echo $?").stdout.endswith(
        "137\n"
    )
    guest.run(f"rm /tmp/systemctl; test -e {DEMO_DROP_IN}")
    assert node.apply("restart")["converged"]
    assert (node.demo_starts(), "NEW=1" in node.environment_of(DEMO)) == (2, True)
