"""The real tools' edges: rattler, archives, jobs and /proc."""

import os
import subprocess

import pytest

from gpud.host.errors import HostError
from gpud.host.local import LocalHost
from gpud.kinds.conda.inventory import python_of, record_digest
from tests.conda import artefacts
from tests.conda.artefacts import PLACEHOLDER, PYTHON
from tests.conda.support import serving
from tests.support.node import only_blocker


def test_a_failing_post_link_script_fails_the_build(scratch):
    scratch.channel.add("tool", "1.0", {"bin/.tool-post-link.sh": "exit 1\n"})
    why = only_blocker(scratch.apply(packages=["tool"]))
    assert "the post-link script of tool failed" in why.reason
    assert scratch.generations() == []


def test_a_lock_is_fetched_checked_and_built_at_its_permanent_path(scratch):
    line = scratch.channel.add("tool", "1.0", {"bin/tool": f"#!/bin/sh\necho {PLACEHOLDER}\n"})
    lock = scratch.folder / "explicit.txt"
    with serving(scratch.channel.folder) as server:
        line = line.replace(scratch.channel.url, server.url)
        lock.write_text(f"@EXPLICIT\n{line}\n")
        env = scratch.converge(lock=lock)
        assert subprocess.check_output([scratch.prefix / "bin/tool"], text=True) == f"{env}\n"
        lock.write_text(f"@EXPLICIT\n{line[:-32]}{'0' * 32}\n")
        why = only_blocker(scratch.apply(lock=lock))
    assert "does not have the hash that the lock file gives" in why.reason
    assert scratch.prefix.resolve() == env


def test_verify_is_text_sees_the_activated_env_and_has_a_deadline(scratch, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/left/by/the/shell")
    scratch.channel.add("sdk", "1.0", {"etc/conda/activate.d/sdk.sh": "export SDK=on\n"})
    code = (
        "import os, sys # '; exit 0; $(exit 0)\n"
        "assert (os.environ['SDK'], os.environ['CONDA_PREFIX']) == ('on', sys.prefix)\n"
        "assert 'PYTHONPATH' not in os.environ and sys.flags.no_user_site\n"
    )
    env = scratch.converge(python=PYTHON, packages=["sdk"], verify=code)
    script = f"PATH=/before; source {scratch.prefix}/activate.sh; echo $PATH $SDK"
    assert subprocess.check_output(["bash", "-c", script], text=True) == f"{env}/bin:/before on\n"
    left = scratch.apply(
        python=PYTHON, verify="import signal; signal.pause()", verify_timeout="1ms"
    )
    assert "did not finish within 0.001 s" in only_blocker(left).reason


def test_a_wheel_is_known_by_its_contents(tmp_path):
    def read(**changes):
        return LocalHost().envs.read_wheel(
            str(artefacts.wheel(tmp_path, artefacts.TORCH, **changes))
        )

    assert read() == read(packed=(2025, 2, 2, 0, 0, 0))
    assert read().fingerprint != read(code="patched = True").fingerprint
    os.truncate(tmp_path / artefacts.TORCH, 100)
    with pytest.raises(HostError, match="is not a whole wheel"):
        LocalHost().envs.read_wheel(str(tmp_path / artefacts.TORCH))


def test_a_record_compares_equal_to_its_installed_copy():
    packed = "a/x.py,sha256=1,2\na-1.data/purelib/b.py,sha256=3,4\na-1.data/scripts/c,sha256=5,6\n"
    installed = (
        "../../../bin/c,sha256=7,8\r\na-1.dist-info/INSTALLER,sha256=9,4\r\n"
        "a/__pycache__/x.cpython-310.pyc,,\r\nb.py,sha256=3,4\r\na/x.py,sha256=1,2\r\n"
    )
    assert record_digest(packed) == record_digest(installed)
    assert record_digest(packed) != record_digest(installed.replace("=3", "=0"))


@pytest.mark.parametrize(
    ("name", "python"),
    [
        ("python-3.10.22-h267e890_0_cpython.json", "3.10"),
        ("python-3.13.1-h9a34b6e_2_cp313t.conda", "3.13t"),
        ("python-dateutil-2.9.0-pyhff2d567_1.json", None),
    ],
)
def test_the_envs_python_comes_from_its_record(name, python):
    assert python_of(name) == python


@pytest.mark.parametrize("trace", ["cwd", "env"])
def test_a_process_is_found_by_its_folder_or_its_activation(tmp_path, trace):
    (tmp_path / "1-abcd").mkdir()
    how = {"cwd": tmp_path / "1-abcd", "env": {"CONDA_PREFIX": f"{tmp_path}/1-abcd"}}
    with subprocess.Popen(
        ["/bin/cat"], stdin=-1, stdout=-1, bufsize=0, **{trace: how[trace]}
    ) as job:
        job.stdin.write(b"running\n")
        job.stdout.readline()
        [(name, [user])] = LocalHost().envs.users(str(tmp_path)).items()
    assert (name, user.pid) == ("1-abcd", job.pid)
