"""A schedule switches a Slurm node, through its own daemon and the controller's.

A second node runs a GPU job throughout.
"""

import re
import time
from contextlib import contextmanager

import pytest

from gpud.system.slurm import reasons

from .node import CONFIG, DAEMON, STATUS, actions
from .two_nodes import BOTH_ALONE, NODES_CONF, SECOND_ALONE, two_nodes

pytestmark = pytest.mark.guests("debian12", "debian13")

LAYOUTS = """\
[layouts]
default = "day"
schedule = { day = "08:00", night = "20:00" }

[[mig]]
nodes = "dgx-lab"
layout = "day"
gpus = 0
instances = { "3g" = 2 }

[[mig]]
nodes = "dgx-lab"
layout = "night"
gpus = 0
enabled = false

[policy]
allow = ["drain"]
interval = "15s"
"""
CONTROLLER = f'[slurm]\ncontroller = "login1"\nnodes_conf = "{NODES_CONF}"\n'
WHOLE = "gpu:h200:2"

# Stands in for scontrol and systemctl, and kills the daemon once at each stage: after a command
# that changes something, and before the first command that follows a write of nodes.conf.
KILLER = f"""\
#!/bin/bash
die_once() {{ mkdir "/run/lab-killed/$1" 2>/dev/null && kill -9 $PPID && exit; }}
if [ -e /run/lab-nodes.conf ] && ! cmp -s /run/lab-nodes.conf {NODES_CONF}; then
    die_once written
fi
/usr/bin/${{0##*/}} "$@" || exit
stages='changing the GPUs|are changing|asks for|is setting|controller has|UNDRAIN|reconfigure'
[[ $* =~ $stages|restart ]] && die_once "$BASH_REMATCH"
exit 0
"""
# Slurm loads any Gres=. So with the night's line, this slurmctld gets a file that it cannot parse.
FUSSY_CONTROLLER = f"""\
#!/bin/bash
[ -e /opt/wrong.conf ] && grep -q {WHOLE} {NODES_CONF} && export SLURM_CONF=/opt/wrong.conf
exec -a slurmctld /opt/slurmctld "$@"
"""


class Site:
    """The cluster with both daemons, some days ago: later scenarios find no file of the future."""

    def __init__(self, guest, node, slurm):
        self.guest, self.node, self.slurm, self.login = guest, node, slurm, slurm.login
        self.bystander = slurm.start_job("gpu:h200:1", "bystander", on="gpu02")

    def start_daemons(self, body=LAYOUTS + CONTROLLER):
        for each in (self.slurm.controller, self.node) if CONTROLLER in body else (self.node,):
            each.configure(body)
            # The daemon would wait to see whether a new file is still being edited.
            each.guest.run(f"touch -d '1 hour ago' {CONFIG}")
            each.guest.write(
                f"/etc/systemd/system/{DAEMON}.d/lab.conf",
                "[Service]\nRestartSec=0\nTimeoutStartSec=15min\n"
                "Environment=PATH=/opt/lab-killer:/usr/bin\n",
            )
            each.gpud("install")
        self.slurm.until(lambda: self.slurm.has(STATUS, '"converged": true'))

    def nightfall(self):
        self.guest.run("date -s 19:59:58")

    def daybreak(self):
        self.guest.run("date -s 'tomorrow 07:59:58'")

    def wait_until_in_service(self, slices):
        """Slurm 22.05 can go on showing the old Gres=, so only a job tells what it hands out."""
        self.slurm.until(lambda: len(self.guest.nvml.layout(0)) == slices and self.slurm.is_idle())

    def devices_of_a_job(self, gres):
        run = f"srun -w gpu01 --gres={gres} printenv CUDA_VISIBLE_DEVICES"
        return sorted(self.guest.run(run, timeout=300).stdout.strip().split(","))

    def check_night(self):
        self.wait_until_in_service(slices=0)
        assert self.guest.nvml.mode(0) == (0, 0)
        assert self.devices_of_a_job(WHOLE) == ["0", "1"]

    def check_day(self):
        self.wait_until_in_service(slices=2)
        slices = sorted(re.findall(r"MIG-[\w-]+", self.guest.run("nvidia-smi -L").stdout))
        assert len(slices) == 2
        assert self.devices_of_a_job(f"gpu:{self.slurm.slice_type}:2") == slices

    def check_bystander(self):
        """A job that Slurm had killed would be requeued, and would run again."""
        self.slurm.finish("bystander")
        self.slurm.until(lambda: self.slurm.state_of(self.bystander) == "COMPLETED")
        assert " Restarts=0 " in self.guest.run(f"scontrol show job {self.bystander}").stdout
        assert self.slurm.shown("State", "gpu02") == "IDLE"

    def controller_says(self, text):
        return self.login.run(f"grep -q '{text}' {STATUS}", check=False).returncode == 0


@contextmanager
def site_by_day(guest, node, **cluster):
    guest.run("date -s '3 days ago 19:00'")
    try:
        with two_nodes(guest, **cluster) as slurm:
            site = Site(guest, node, slurm)
            try:
                yield site
                site.check_bystander()
            finally:
                # pytest shows it after a failure, when login1 is gone.
                print(site.login.run("journalctl -q -n 80", check=False).stdout)
    finally:
        guest.run(f"rm -rf /opt/lab-killer /run/lab-killed; date -s @{time.time():.0f}")


def test_at_nightfall_a_node_waits_for_its_job_and_leaves_the_shared_line(guest, node):
    with site_by_day(guest, node) as site:
        slurm = site.slurm
        late = slurm.start_job(f"gpu:{slurm.slice_type}:1")
        site.start_daemons()

        site.nightfall()
        slurm.until(lambda: slurm.has(STATUS, f"waiting for Slurm job {late}"))
        assert (slurm.state(), len(guest.nvml.layout(0))) == (("MIXED+DRAIN", reasons.REASON), 2)
        slurm.finish()
        slurm.until(lambda: slurm.state_of(late) == "COMPLETED")
        site.check_night()
        _, first, second = site.login.read(NODES_CONF).splitlines()
        assert re.fullmatch(rf"NodeName=gpu01 .* Gres={WHOLE}  # rack 1", first)
        assert re.fullmatch(rf"NodeName=gpu02 .* Gres={slurm.sliced}", second)


def test_to_night_and_back_though_each_daemon_is_killed_at_every_stage(guest, node):
    def killed(host):
        return {*host.run("ls /run/lab-killed").stdout.splitlines()}

    with site_by_day(guest, node, configless=True) as site:
        for host in (guest, site.login):
            for program in ("scontrol", "systemctl"):
                host.write(f"/opt/lab-killer/{program}", KILLER, 0o755)
        site.start_daemons()

        site.login.run(f"mkdir /run/lab-killed; cp {NODES_CONF} /run/lab-nodes.conf")
        site.nightfall()
        site.check_night()
        # Killed before it has written the file, it hands the node back, which asks again.
        stages = {"is setting", "changing the GPUs", "written", "reconfigure", "controller has"}
        assert killed(site.login) == stages | ({"restart"} if site.slurm.restarts else set())

        guest.run("mkdir /run/lab-killed")
        # That is between turning MIG on and making the second slice.
        guest.nvml.kill_after(2)
        site.daybreak()
        site.check_day()
        stages = {"changing the GPUs", "are changing", "asks for", "restart", "UNDRAIN"}
        assert (killed(guest), node.show(DAEMON, "NRestarts")) == (stages, str(len(stages) + 1))


def test_someones_edit_is_not_loaded_and_a_file_that_slurm_refuses_is_taken_back(guest, node):
    with site_by_day(guest, node, nodes_conf=BOTH_ALONE) as site:
        slurm, login, old = site.slurm, site.login, site.login.read(NODES_CONF)
        slices = f"gpu:{slurm.slice_type}"
        submit = f"sbatch --parsable --hold -o /dev/null --gres={slices}:1 --wrap true"
        pending = guest.run(submit).stdout.strip()
        login.run("mv /usr/sbin/slurmctld-wlm /opt/slurmctld; echo Wrong=1 >/opt/wrong.conf")
        login.write("/usr/sbin/slurmctld-wlm", FUSSY_CONTROLLER, 0o755)
        site.start_daemons()

        # Loading this would kill the job on gpu02.
        edited = old.replace(SECOND_ALONE, SECOND_ALONE.replace("h200:1", "h200:2"))
        login.write(NODES_CONF, edited)
        site.nightfall()
        slurm.until(lambda: site.controller_says("has not loaded"))
        assert slurm.state() == ("IDLE+DRAIN", reasons.ASKS + WHOLE)
        assert site.controller_says(f"no node will have a {slices}, so pending job {pending} ")
        if slurm.restarts:
            # After this the controller calls the file loaded, and still has the old Gres=.
            login.run("scontrol reconfigure")
            slurm.until(lambda: site.controller_says("of gpu01: the node lines may have been"))
        assert (login.read(NODES_CONF), slurm.state_of(site.bystander)) == (edited, "RUNNING")

        login.write(NODES_CONF, old)
        if slurm.restarts:
            login.run("scontrol reconfigure")
        slurm.until(lambda: slurm.state()[1] == reasons.REFUSED + WHOLE)
        assert login.read(NODES_CONF) == old
        assert "= Match" in login.run("scontrol show config | grep HASH_VAL").stdout
        slurm.until(lambda: slurm.has(STATUS, f"Slurm refused Gres={WHOLE}"))

        login.run("rm /opt/wrong.conf")
        assert "reload-controller" in actions(slurm.controller.apply())
        site.check_night()
        assert slurm.state_of(pending) == "PENDING"


def test_a_dynamic_node_registers_anew(guest, node):
    options = "-Z -N gpu01 --conf 'CPUs=4 Gres={gres}'"
    cluster = {"nodes_conf": SECOND_ALONE, "configless": True, "slurmd_options": options}
    with site_by_day(guest, node, **cluster) as site:
        site.start_daemons(LAYOUTS)
        site.nightfall()
        site.check_night()
        site.daybreak()
        site.check_day()
        assert site.login.read(NODES_CONF) == SECOND_ALONE
