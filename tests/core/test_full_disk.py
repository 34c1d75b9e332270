"""The real command, with its state folder on a small filesystem that another process fills."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from gpud.host.local import LocalHost
from tests.support.node import mig

OLD, NEW = mig('["3g", "3g"]'), mig('["7g"]')
MOUNT = 'mount -t tmpfs -o size=2m tmpfs "$0"'


@pytest.fixture
def fill(gpud):
    """Moves gpud into a mount namespace of its own. The function takes every free block."""
    gpud.state.mkdir()
    argv = ["unshare", "-rm", "sh", "-c", f"{MOUNT} && echo mounted && exec cat", gpud.state]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("it takes a mount namespace")
        gpud.program[:0] = ["nsenter", f"-t{holder.pid}", "-U", "-m", "--preserve-credentials"]
        filler = Path(f"/proc/{holder.pid}/root{gpud.state}/filler")

        def fill():
            with filler.open("ab", buffering=0) as file, suppress(OSError):
                for _ in range(4096):
                    file.write(bytes(4096))
            assert shutil.disk_usage(filler).free == 0
            return filler

        yield fill


def test_an_apply_destroys_nothing_and_restore_and_pause_work(gpud, nvml, fill):
    gpud.write(OLD)
    gpud.run("apply", "--yes")
    before = nvml.layout(0)
    filler = fill()
    nvml.clear_mutations()
    gpud.write(NEW)
    # With --only, gpud keeps no copy of the file, which would be the first thing to fail.
    [blocked] = gpud.json("apply", "--yes", "--only", "mig", status=1)["blocked"]
    assert "No space left" in blocked["reason"]
    assert nvml.mutations() == []

    nvml.set_layout(0, "")
    gpud.run("restore")
    assert nvml.layout(0) == before

    assert "until `gpud resume`" in gpud.run("pause", "--for", "1h").stderr
    assert gpud.json("status")["pause"]
    filler.unlink()
    gpud.run("resume")
    assert gpud.json("status")["pause"] is None


def test_the_room_that_an_apply_took_serves_to_finish_it(gpud, nvml, fill):
    nvml.set_layout(0, "3g.71gb@0 3g.71gb@4")
    gpud.write(NEW)
    nvml.kill_after(2)
    gpud.run("apply", "--yes", status=-signal.SIGKILL)
    fill()
    assert "the ledger is whole" in gpud.json("apply", "--yes")["warnings"][0]
    nvml.set_layout(0, "")
    gpud.run("restore")
    assert nvml.layout(0) == [("7g.141gb", 0, (7,))]


def test_a_trial_write_leaves_the_file_and_its_folder_as_they_were(tmp_path):
    path = tmp_path / "gres.conf"
    path.write_text("old")
    LocalHost().try_writing(str(path), 4096)
    assert ([*tmp_path.iterdir()], path.read_text()) == ([path], "old")


def test_a_trial_write_that_does_not_fit_says_so_and_frees_what_it_took(gpud, fill):
    filler = fill()
    os.truncate(filler, filler.stat().st_size - 8192)
    code = "import sys, gpud.host.files as files; files.try_writing(sys.argv[1], 1 << 20)"
    nsenter = gpud.program[: gpud.program.index(sys.executable)]
    argv = [*nsenter, sys.executable, "-c", code, gpud.state / "gres.conf"]
    assert "No space left" in subprocess.run(argv, capture_output=True, text=True).stderr
    assert ([*filler.parent.iterdir()], shutil.disk_usage(filler).free) == ([filler], 8192)
