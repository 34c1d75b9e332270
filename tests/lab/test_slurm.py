"""A MIG change on a node of a real Slurm cluster, whose controller runs in the guest too."""

import pytest

from gpud.system.slurm.reasons import REASON

from .node import DAEMON, STATUS, actions
from .slurm_cluster import AFTER, BEFORE, mig, running_cluster

pytestmark = pytest.mark.guests("debian12", "debian13")

UNATTENDED = '[policy]\nallow = ["drain"]\n'
KEEP_GRES_CONF = '[slurm]\ngres_conf = "/etc/slurm/gres.conf"\n'


@pytest.fixture
def slurm(guest, node):
    with running_cluster(guest, node) as cluster:
        yield cluster


def test_a_job_without_a_gpu_process_finishes_untouched_though_the_daemon_is_killed(
    guest, node, slurm
):
    job = slurm.start_job()
    node.configure(UNATTENDED + KEEP_GRES_CONF + mig(AFTER))
    [blocked] = node.apply(status=3)["blocked"]
    assert f"Slurm job {job} (root)" in blocked["reason"]
    assert (blocked["fix"], slurm.settled_state()) == ("apply with --allow drain", ("MIXED", ""))

    # Each of these commands kills the daemon the first time that it has done its work.
    for program, words in (("scontrol", "State=DRAIN|State=UNDRAIN"), ("systemctl", "restart")):
        guest.write(
            f"/opt/lab-slurm/{program}",
            f'#!/bin/sh\n/usr/bin/{program} "$@" || exit\nword=$(echo "$*" | grep -Eo "{words}")\n'
            '[ "$word" ] && mkdir "/run/lab-slurm/killed/$word" && kill -9 $PPID\nexit 0\n',
            0o755,
        )
    guest.run("mkdir /run/lab-slurm/killed")
    guest.write(
        f"/etc/systemd/system/{DAEMON}.d/lab.conf",
        "[Service]\nRestartSec=0\nTimeoutStartSec=15min\nEnvironment=PATH=/opt/lab-slurm:/usr/bin\n",
    )
    node.gpud("install")
    slurm.wait_for("MIXED+DRAIN", REASON)
    slurm.until(lambda: slurm.has(STATUS, f"waiting for Slurm job {job}"))
    assert guest.nvml.layout(0) == BEFORE

    slurm.finish()
    slurm.until(lambda: slurm.state() == ("IDLE", "") and slurm.has(STATUS, '"converged": true'))
    assert guest.nvml.layout(0) == AFTER
    assert guest.run("ls /run/lab-slurm/killed").stdout.split() == [
        "State=DRAIN",
        "State=UNDRAIN",
        "restart",
    ]
    shown = node.gpud("show gres")
    assert sorted(guest.read("/etc/slurm/gres.conf").splitlines()) == sorted(shown["gres_conf"])
    slurm.start_job()


def test_apply_waits_and_an_administrators_drain_made_meanwhile_stays(guest, node, slurm):
    guest.run("cd /etc/slurm && mv gres.conf gres.site && ln -s gres.site gres.conf")
    job = slurm.start_job()
    node.configure(KEEP_GRES_CONF + mig(AFTER))
    guest.run(
        "systemd-run --unit applying -p RemainAfterExit=yes"
        " -p StandardError=file:/run/lab-slurm/progress gpud apply --yes --allow drain"
    )
    slurm.until(lambda: slurm.has("/run/lab-slurm/progress", f"waiting for Slurm job {job}"))
    guest.run("scontrol update NodeName=gpu01 State=DRAIN Reason='fan 3 is failing'")

    slurm.finish()
    slurm.until(lambda: node.show("applying", "SubState") != "running")
    assert slurm.state_of(job) == "COMPLETED"
    assert (node.show("applying", "ExecMainStatus"), guest.nvml.layout(0)) == ("0", AFTER)
    assert slurm.settled_state() == ("IDLE+DRAIN", "fan 3 is failing")
    written = guest.read("/etc/slurm/gres.site").splitlines()
    assert sorted(written) == sorted(node.gpud("show gres")["gres_conf"])


def test_the_node_stays_drained_until_the_controller_has_the_line_that_the_plan_gave(
    guest, node, slurm
):
    gres = "gpu:h200:1,gpu:7g.141gb:1"
    body = mig([("7g.141gb", 0, None)]) + KEEP_GRES_CONF
    node.configure(body)
    assert f"`NodeName=gpu01 Gres={gres}`" in node.gpud("plan")["warnings"][0]
    result = node.apply("drain", status=3)
    assert "restart-slurmd" not in actions(result)
    assert f"Gres={gres}" in result["blocked"][0]["fix"]
    assert slurm.settled_state() == ("IDLE+DRAIN", REASON)

    slurm.configure(gres)
    assert actions(node.apply(status=3)) == []
    slurm.reload_as_told(result["blocked"][0]["fix"])
    assert actions(node.apply()) == ["restart-slurmd", "undrain-node"]
    assert slurm.settled_state() == ("IDLE", "")
