"""The first release's daemon is upgraded in the middle of its work."""

import json
import os
import subprocess

import pytest

from gpud import __version__
from gpud.core.ledger import FORMAT
from gpud.core.store import SYSTEM_FOLDER, SYSTEM_LOCK
from gpud.system.slurm.reasons import REASON
from tests.conda.artefacts import Channel
from tests.conda.support import entry

from .node import CONFIG, DAEMON, DEMO, STATUS
from .slurm_cluster import AFTER, BEFORE, mig, running_cluster
from .tools import CHECKOUT

RELEASED = "a65db99"
CHANNEL = "/opt/lab/channel"
PREFIX = "/opt/envs/tools"
PACKAGE = "$(echo /opt/gpud/lib/python3*/site-packages)/gpud"
NEW_PACKAGE = "/opt/lab/new-gpud"
UPGRADE = f"rm -rf {PACKAGE} && mv {NEW_PACKAGE} {PACKAGE}"
LAST_PASS = "/run/lab-slurm/last-pass.json"
HOLD_LOCK = (
    f'import fcntl, time; lock = open("{SYSTEM_LOCK}", "a"); fcntl.lockf(lock, fcntl.LOCK_EX);'
    ' open("/run/lab-slurm/held", "w"); time.sleep(3600)'
)
WANTED = (
    '[slurm]\ngres_conf = "/etc/slurm/gres.conf"\n'
    f'[[file]]\npath = "/etc/demo.conf"\ncontent = "new"\nrestart = "{DEMO}"\n'
    + entry(PREFIX, python="3.11", channels=CHANNEL, packages="tool")
    + mig(AFTER)
)


def policy(*allow):
    return f'[policy]\ninterval = "1h"\nallow = {json.dumps(allow)}\n'


@pytest.fixture
def slurm(guest, node):
    with running_cluster(guest, node) as cluster:
        yield cluster


@pytest.fixture
def channel(guest, tmp_path):
    made = Channel(tmp_path, python="3.11")
    made.add_python("/usr/bin/python3")
    made.add_project("tool", "1.0")
    for path in tmp_path.glob("[ln]*/*"):
        guest.write(f"{CHANNEL}/{path.relative_to(tmp_path)}", path.read_bytes())
    yield
    guest.run(f"rm -rf {CHANNEL} {os.path.dirname(PREFIX)}")


@pytest.fixture
def released_gpud(guest, slurm):
    """In place of the checkout's, which is set aside: to install that again would take long."""
    archive = subprocess.run(
        ["git", "-C", CHECKOUT, "archive", RELEASED, "gpud", "systemd"], capture_output=True
    )
    if archive.returncode:
        pytest.fail(
            f"This scenario needs commit {RELEASED}: run it in a full clone, or after "
            f"`git fetch --unshallow`. git said: {archive.stderr.decode()}",
            pytrace=False,
        )
    guest.write("/tmp/released.tar", archive.stdout)
    try:
        guest.run(
            f"mv {PACKAGE} {NEW_PACKAGE} && cd $(dirname {PACKAGE})"
            " && tar -xf /tmp/released.tar && mv systemd gpud/units"
        )
        yield
    finally:
        guest.run(f"systemctl stop meddler {DAEMON}; rm /tmp/released.tar", timeout=400)
        guest.run(f"if [ -e {NEW_PACKAGE} ]; then {UPGRADE}; fi")


@pytest.mark.usefixtures("channel", "released_gpud")
def test_the_new_daemon_finishes_a_drain_and_a_restart_and_keeps_the_env(guest, node, slurm):
    def stored(name):
        return guest.read(f"{SYSTEM_FOLDER}/{name}")

    def steps_done():
        return [json.loads(line)["action"] for line in stored("history.jsonl").split("\n") if line]

    def env():
        return guest.run(f"stat -L -c '%i %z' {PREFIX}/bin; readlink {PREFIX}").stdout

    def assert_nothing_has_moved():
        assert (slurm.settled_state(), slurm.state_of(job)) == (("MIXED+DRAIN", REASON), "RUNNING")
        assert (guest.nvml.layout(0), node.demo_starts()) == (BEFORE, 1)
        assert steps_done() == done_before

    node.add_demo()
    job = slurm.start_job()
    waiting = f"waiting for Slurm job {job}"
    node.configure(policy("drain") + WANTED)
    guest.write(
        f"/etc/systemd/system/{DAEMON}.d/lab.conf",
        "[Service]\nRestartSec=0\nTimeoutStartSec=15min\nWatchdogSec=0\n"
        f"ExecStopPost=cp -p {STATUS} {LAST_PASS}\n",
    )
    guest.run(
        f"touch -d yesterday {CONFIG} && gpud install --no-start && systemctl start {DAEMON}",
        timeout=900,
    )
    slurm.until(lambda: slurm.has(f"{SYSTEM_FOLDER}/history.jsonl", "switch-env"))

    # It looks for an upgrade before it asks for the lock. Held there, it makes one more whole
    # pass, on the new files.
    guest.run(f"systemd-run --unit meddler python3 -Sc '{HOLD_LOCK}'")
    old_daemon = node.show(DAEMON, "MainPID")
    guest.wait_for(
        f"test -e /run/lab-slurm/held && ls -l /proc/{old_daemon}/fd | grep {SYSTEM_LOCK}", 600
    )
    ledger, done_before, built = json.loads(stored("ledger.json")), steps_done(), env()
    assert ledger["format"] == 1
    assert {"undrain", "restart"} <= {each["action"].split()[0] for each in ledger["debts"]}
    assert_nothing_has_moved()

    node.mark_journal()
    guest.run(f"{UPGRADE} && rm {STATUS} && systemctl stop meddler")
    guest.wait_for(f"test {STATUS} -nt {LAST_PASS} -a -e {LAST_PASS}", 900)
    assert waiting in guest.read(LAST_PASS)
    assert waiting in guest.read(STATUS)
    journal = node.journal()
    assert "stopped: gpud has been upgraded" in journal
    assert __version__ in journal
    assert "Traceback" not in journal
    assert_nothing_has_moved()

    node.configure(policy("drain", "restart") + WANTED)
    slurm.finish()
    guest.run(f"systemctl reload {DAEMON}", timeout=400)
    slurm.until(lambda: slurm.has(STATUS, '"converged": true'))
    assert (slurm.settled_state(), slurm.state_of(job)) == (("IDLE", ""), "COMPLETED")
    assert (guest.nvml.layout(0), node.demo_starts(), env()) == (AFTER, 2, built)
    for action in ("drain-node", "undrain-node", "restart-unit", "build-env"):
        assert steps_done().count(action) == 1, action
    assert (json.loads(stored("ledger.json"))["format"], node.show(DAEMON, "NRestarts")) == (
        FORMAT,
        "1",
    )
    assert node.gpud("install --no-start")["done"] == [
        "wrote /etc/systemd/system/gpud-restore.service"
    ]
