"""The tests see nothing of the machine's own work."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from gpud.host.local import LocalHost
from tests.support.command import eventually


@pytest.fixture
def stranger(tmp_path):
    """A process that is no descendant of the tests', and has a file open."""
    (tmp_path / "not-a-test").symlink_to(shutil.which("sleep"))
    script = '"$0/not-a-test" 600 >"$0/held" 2>&1 & echo $!'
    pid = int(subprocess.check_output(["sh", "-c", script, tmp_path]))
    eventually(lambda: psutil.Process(pid).name() == "not-a-test")
    yield pid
    os.kill(pid, signal.SIGKILL)


def test_only_the_tests_own_processes_are_found(stranger, tmp_path):
    host = LocalHost()
    with subprocess.Popen([tmp_path / "not-a-test", "600"]) as own:
        try:
            assert [each.pid for each in host.processes_named({"not-a-test"})] == [own.pid]
        finally:
            own.kill()
    assert host.holders(str(tmp_path / "held")) == []
    assert host.read(f"/proc/{stranger}/environ") is None


def test_the_machines_files_and_programs_are_not_found():
    host = LocalHost()
    assert (host.stat("/etc/passwd"), host.read("/etc/passwd")) == (None, None)
    assert host.listdir("/sys/class") == []
    assert " /proc " not in host.read_text("/proc/self/mountinfo")
    assert not host.has_program("ls")


def test_the_command_is_confined_too(gpud):
    gpud.env["GPUD_CONFIG"] = "/etc/passwd"
    assert "root:" not in (said := gpud.run("validate", status=2).stderr)
    assert "no such file" in said.lower()


def test_the_machines_variables_are_dropped(tmp_path):
    script = (
        "import os; from tests.support import confined_gpud as it; it.enter('.');"
        "print(*(name for name in os.environ if os.environ[name] == 'set'))"
    )
    names = "SLURM_CONF", "SLURM_JOB_ID", "DOCKER_HOST", "GPUD_CONFIG", "GPUD_TEST_SHRINK"
    env = {**os.environ, **dict.fromkeys(names, "set"), "PYTHONPATH": os.pathsep.join(sys.path)}
    kept = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert kept.split() == ["GPUD_TEST_SHRINK"]
