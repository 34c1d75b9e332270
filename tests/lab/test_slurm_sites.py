"""Real Slurm as sites run it: on AutoDetect, with several jobs, installed elsewhere, configless."""

import re

import pytest

from gpud.system.slurm.reasons import REASON

from .node import actions
from .slurm_cluster import AFTER, BEFORE, mig, running_cluster

pytestmark = pytest.mark.guests("debian12", "debian13")


def test_jobs_are_seen_on_their_devices_and_one_without_a_gpu_outlives_a_new_gres(guest, node):
    large = {"debian12": "3g.70gb", "debian13": "3g.71gb"}[guest.release.name]
    with running_cluster(guest, node, f"gpu:h200:1,gpu:{large}:1,gpu:1g.1:1") as slurm:
        on_slice = slurm.start_job(f"gpu:{large}:1", "slice")
        on_whole = slurm.start_job("gpu:h200:1", "whole")
        without = slurm.start_job("none", "cpu")

        split, whole = node.gpud("show gpus")["gpus"]
        held = {
            device["uuid"]: [user["job"] for user in device["users"]]
            for instance in split["instances"]
            for device in instance["devices"]
            if device["users"]
        }
        assert held == {guest.read("/run/lab-slurm/slice").split()[-1]: [on_slice]}
        assert [(user["job"], user["user"]) for user in whole["users"]] == [(on_whole, "root")]

        body = mig([("3g.71gb", 0, None), ("1g.18gb", 4, None), ("1g.18gb", 5, None)])
        node.configure(body + '[slurm]\nnode_name = "gpu02"\n')
        refused = node.gpud("apply --yes --allow drain --no-wait", status=1)["blocked"]
        assert "gpu02 is another node: Slurm calls this host gpu01" in str(refused)
        assert "DRAIN" not in guest.run("scontrol show node gpu02").stdout

        node.configure(body)
        slurm.finish("slice")
        slurm.until(lambda: slurm.state_of(on_slice) == "COMPLETED")
        waiting = node.gpud("apply --yes --allow drain --no-wait", status=3)["blocked"][0]["reason"]
        assert f"waiting for Slurm job {on_whole} (root) on GPU 1 to end" in waiting
        assert guest.nvml.layout(0) == BEFORE

        slurm.finish("whole")
        slurm.until(lambda: slurm.state_of(on_whole) == "COMPLETED")
        cure = node.apply(status=3)["blocked"][0]["fix"]
        slurm.configure(re.search(r"`NodeName=gpu01 Gres=(.*?)`", cure)[1])
        slurm.reload_as_told(cure)
        assert actions(node.apply()) == ["restart-slurmd", "undrain-node"]
        assert (len(guest.nvml.layout(0)), slurm.settled_state()) == (3, ("MIXED", ""))

        assert slurm.state_of(without) == "RUNNING"
        slurm.finish("cpu")
        slurm.until(lambda: slurm.state_of(without) == "COMPLETED")


def test_a_drain_is_known_when_slurm_is_elsewhere_configless_or_to_reboot(guest, node):
    def waits_for(job):
        blocked = node.gpud("apply --yes --allow drain --no-wait", status=3)["blocked"]
        return f"waiting for Slurm job {job} (root)" in blocked[0]["reason"]

    with running_cluster(guest, node) as slurm:
        job = slurm.start_job()
        node.configure(mig(AFTER))
        elsewhere = "/opt/lab-slurm"
        try:
            # No unit tells of it, and nothing of it is on PATH or in /etc.
            guest.run(
                f"systemctl stop slurmd && mkdir -p {elsewhere}/{{bin,sbin,site}}"
                f" && mv /usr/bin/{{scontrol,squeue}} {elsewhere}/bin"
                f" && cp -L /usr/sbin/slurmd {elsewhere}/sbin"
                f" && mv /etc/slurm/{{slurm,gres}}.conf {elsewhere}/site"
                f" && systemd-run --unit elsewhere -p KillMode=process -p Delegate=yes"
                f" -E SLURM_CONF={elsewhere}/site/slurm.conf {elsewhere}/sbin/slurmd -D"
            )
            assert waits_for(job)
        finally:
            guest.run(f"systemctl stop elsewhere; mv {elsewhere}/bin/* /usr/bin", check=False)

        try:
            guest.write("/etc/default/slurmd", 'SLURMD_OPTIONS="--conf-server 198.51.100.1"\n')
            guest.write(
                "/run/systemd/system/slurmd.service.d/a.conf", "[Unit]\nConditionPathExists=\n"
            )
            guest.run("systemctl daemon-reload && systemctl start slurmd")
            guest.wait_for("test -e /run/slurm/conf/gres.conf", timeout=300)
            assert waits_for(job)
            guest.run("systemctl stop slurmd; rm -f /run/slurm/conf")
            left = node.gpud("apply --yes --allow drain --no-wait", status=1)["blocked"]
            assert ("finds no slurm.conf" in str(left), guest.nvml.layout(0)) == (True, BEFORE)
            guest.run("systemctl start slurmd")
            guest.wait_for("test -e /run/slurm/conf/gres.conf", timeout=300)

            # The edit is taken back, so nothing but the reboot keeps the node drained.
            guest.run("scontrol reboot ASAP gpu01")
            node.configure(mig(BEFORE))
            assert "to reboot it" in node.apply(status=3)["blocked"][0]["reason"]
            assert slurm.settled_state() == ("MIXED+DRAIN+REBOOT_REQUESTED", REASON)
            guest.run("scontrol cancel_reboot gpu01")
            node.apply()
            assert (slurm.settled_state(), slurm.state_of(job)) == (("MIXED", ""), "RUNNING")
            slurm.finish()
        finally:
            guest.run(
                "rm -rf /etc/default/slurmd /run/systemd/system/slurmd.service.d;"
                " systemctl daemon-reload"
            )
