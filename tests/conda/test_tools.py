"""The real tools' edges: archives, records and /proc."""

import os
import subprocess

import pytest

from gpud.host.errors import HostError
from gpud.host.local import LocalHost
from gpud.kinds.data.conda.inventory import python_of, record_digest
from tests.conda import artefacts
from tests.support.node import only_blocker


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
        [(name, [user])] = LocalHost().envs.users(str(tmp_path), "/nonesuch").items()
    assert (name, user.pid) == ("1-abcd", job.pid)


@pytest.mark.parametrize("how", ["conda activate", "container"])
def test_an_env_is_in_use_under_whichever_name_a_job_knows_it(scratch, how):
    scratch.channel.add("tool", "1.0", {"bin/tool": ""})
    scratch.converge(packages=["tool"])
    argv, variables = ["/bin/cat"], {"CONDA_PREFIX": str(scratch.prefix)}
    if how == "container":
        inside = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" "$1" && exec cat']
        argv, variables = [*inside, scratch.prefix, scratch.channel.folder], None
        if subprocess.run(argv, input=b"", capture_output=True, check=False).returncode:
            pytest.skip("it takes a mount namespace")
    with subprocess.Popen(argv, stdin=-1, stdout=-1, bufsize=0, env=variables) as job:
        job.stdin.write(b"running\n")
        job.stdout.readline()
        assert f"pid {job.pid}," in only_blocker(scratch.plan(state="absent")).reason


def test_a_lock_file_from_another_platform_does_not_replace_the_env(scratch):
    lock = scratch.folder / "explicit.txt"
    lock.write_text("@EXPLICIT\n" + scratch.channel.add("tool", "1.0", {"bin/tool": ""}))
    working = scratch.converge(lock=lock)
    line = scratch.channel.add("tool", "2.0", {"bin/tool": ""}, platform="osx-arm64")
    lock.write_text(f"@EXPLICIT\n{line}")
    assert "is for osx-arm64" in only_blocker(scratch.apply(lock=lock)).reason
    assert scratch.prefix.resolve() == working
