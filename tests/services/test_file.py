"""[[file]] and [[kernel_module]]."""

import json
import os

import pytest

from gpud.host.errors import DeadlineError
from gpud.sim import dgx_os
from tests.config.test_file import only_error
from tests.support.node import Node, actions, only_blocker

DEFAULTS = "/etc/default/demo"


def file(path, content=None, **keys):
    keys = {"path": str(path), **({} if content is None else {"content": content}), **keys}
    return "[[file]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


@pytest.fixture
def node():
    node = Node()
    dgx_os.add_service(node.machine, "demo.service")
    return node


def test_on_a_real_disk_without_nvml_or_systemd(gpud, tmp_path):
    del gpud.env["LD_LIBRARY_PATH"]
    old, new = tmp_path / "old", tmp_path / "a/b/new"
    old.write_bytes(b"caf\xe9\n")
    old.chmod(0o604)
    gpud.write(
        file(new, "100% $x\n", mode="0600", owner=os.getuid())
        + file(tmp_path / "a", state="directory", mode="750")
        + file(old, "tea\n")
    )
    assert "-caf\\udce9\n    +tea" in gpud.run("apply", "--yes").stdout
    assert (new.read_text(), old.read_text()) == ("100% $x\n", "tea\n")
    assert [path.stat().st_mode & 0o777 for path in (new, tmp_path / "a", old)] == [
        0o600,
        0o750,
        0o604,
    ]
    assert (gpud.state / f"backups{old}.first").read_bytes() == b"caf\xe9\n"
    gpud.run("plan", "--check")

    old.unlink()
    old.symlink_to(new)
    assert "is a symlink" in gpud.run("apply", "--yes", status=3).stdout
    assert new.read_text() == "100% $x\n"


def test_the_content_of_a_private_file_reaches_no_plan_history_or_ledger(gpud, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("old-word")
    secret.chmod(0o600)
    gpud.write(file(secret, "new-word"))
    printed = gpud.run("apply", "--yes")
    stored = [(gpud.state / name).read_text() for name in ("ledger.json", "history.jsonl")]
    assert "-word" not in printed.stdout + printed.stderr + "".join(stored)
    assert {
        path.stat().st_mode & 0o777
        for path in (gpud.state / "cluster.toml", gpud.state / f"backups{secret}.first")
    } == {0o600}


def test_two_files_restart_their_unit_once_and_a_mode_change_never(node):
    body = file(DEFAULTS, "A=1", restart="demo") + file("/etc/demo.conf", "b", restart=["demo"])
    assert actions(node.converge(body, allow=["restart"])) == [
        "write-file",
        "write-file",
        "restart-unit",
    ]
    assert actions(node.converge(body + 'mode = "0600"\nowner = "mlops"')) == ["set-attributes"]
    assert (node.state.files["/etc/demo.conf"].uid, node.state.files["/etc/demo.conf"].mode) == (
        1001,
        0o600,
    )


def test_an_owed_restart_outlives_its_entry(node):
    assert node.apply(file(DEFAULTS, "A=1", restart="demo")).remaining.blocked
    assert actions(node.converge("", allow=["restart"])) == ["restart-unit"]


def test_a_file_that_breaks_its_unit_is_put_back(node):
    node.machine.put_file(DEFAULTS, "good")
    assert node.apply(file(DEFAULTS, "crash\n", restart="demo"), allow=["restart"]).remaining.failed
    assert (node.machine.text(DEFAULTS), node.state.units["demo.service"].active) == (
        "good",
        "active",
    )


def test_a_unit_written_as_a_file_can_be_started_by_the_same_apply(node):
    body = file("/etc/systemd/system/new.service", "[Service]\nExecStart=/bin/new\n")
    steps = node.converge('[[unit]]\nname = "new"\nstate = "running"\n' + body)
    assert actions(steps) == ["write-file", "daemon-reload", "start-unit"]


def test_prune_removes_only_what_gpud_created_and_no_one_has_added_to(node):
    node.machine.put_file("/etc/adopted", "theirs")
    paths = "/srv/a/ours", "/srv/b/ours", "/etc/adopted", "/etc/edited"
    node.converge(
        "".join(file(path, "x") for path in paths)
        + file("/srv/a", state="directory")
        + file("/srv/b", state="directory")
    )
    node.machine.put_file("/srv/b/data", "theirs")
    node.machine.put_file("/etc/edited", "theirs")
    assert len(node.apply("").remaining.orphans) == 6
    node.converge("", allow=["prune"])
    assert node.changes("remove") == ["remove /srv/a/ours", "remove /srv/a", "remove /srv/b/ours"]
    assert not node.store.load_ledger().records


def test_absent_keeps_a_backup_and_never_empties_a_folder(node):
    node.machine.put_file("/srv/a/x", "data")
    assert "not empty" in only_blocker(node.apply(file("/srv/a", state="absent")).remaining).reason
    node.converge(file("/srv/a", state="absent") + file("/srv/a/x", state="absent"))
    assert node.host.listdir("/srv") == []
    assert node.machine.text(f"{node.store.folder}/backups/srv/a/x.first") == "data"


def test_a_dead_filesystem_or_an_unknown_owner_blocks_only_its_files(node, monkeypatch):
    def isolated(subject, deadline, work):
        if subject.endswith("/my nas"):
            raise DeadlineError(f"{subject} did not answer")
        return work()

    mountinfo = b"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:9 / /my\\040nas rw - nfs4 nas:/ rw\n"
    read = node.host.read
    monkeypatch.setattr(
        node.host,
        "read",
        lambda path, *limit: mountinfo if "mountinfo" in path else read(path, *limit),
    )
    monkeypatch.setattr(node.host, "isolated", isolated)
    left = node.apply(
        file("/my nas/x", "") + file("/my nast", "") + file("/etc/y", "", owner="bob")
    ).remaining
    assert [why.reason for _, why in left.blocked] == [
        "there is no user bob",
        "the filesystem at /my nas did not answer",
    ]
    assert node.changes() == ["write /my nast"]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (file("etc/x", ""), "not an absolute path"),
        (file("/etc/../x", ""), "without `..`"),
        (file("/proc/sys/vm/swappiness", "1"), "sysctl.d"),
        (file("/etc/x"), "content: it is missing"),
        (file("/etc/x", "", mode=644), 'write it like "0644"'),
        (file("/etc/x", "", owner="root:root"), "owner and group apart"),
        (file("/etc/x/", "") + file("/etc//x", state="absent"), "both claim /etc/x"),
        ('[[kernel_module]]\nname = "a b=1"', "not a module name"),
    ],
)
def test_bad_entries(body, said):
    assert said in only_error(body)[1]


def test_a_module_is_loaded_now_and_at_boot_and_never_unloaded(node):
    body = '[[kernel_module]]\nname = "nvidia-peermem"\n'
    assert actions(node.converge(body)) == ["load-module", "write-file"]
    node.reboot()
    assert node.converge(body) == []
    node.converge("", allow=["prune"])
    assert "nvidia_peermem" in node.state.modules
    node.reboot()
    assert "nvidia_peermem" not in node.state.modules


def test_modules_that_are_built_in_listed_elsewhere_or_missing(node):
    node.machine.put_file("/etc/modules-load.d/rdma.conf", "# ours\nib_umad\n")
    left = node.apply(
        "".join(f'[[kernel_module]]\nname = "{n}"\n' for n in ("ext4", "ib_umad", "nope"))
    ).remaining
    assert only_blocker(left).reason == "the running kernel has no module nope"
    assert node.changes() == ["load-module ib_umad"]
