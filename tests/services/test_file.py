"""[[file]] and [[kernel_module]]."""

import json
import os

import pytest

from gpud.host.errors import DeadlineError
from gpud.sim import dgx_os
from gpud.system.writing import digest
from tests.config.test_file import only_error
from tests.storage.scenarios import TCP_TARGET, nfs
from tests.support.node import Node, actions, only_blocker, parse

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
    gpud.run("apply", "--yes")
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


def test_a_symlink_to_a_full_folder_stays_and_any_other_is_backed_up(gpud, tmp_path):
    (tmp_path / "usr-lib").mkdir()
    (tmp_path / "usr-lib/libc.so").write_text("")
    link = tmp_path / "lib"
    link.symlink_to("usr-lib")
    gpud.write(file(f"{link}/", state="absent"))
    assert "a folder that is not empty" in gpud.run("apply", "--yes", status=3).stdout
    assert link.is_symlink()

    link.unlink()
    link.symlink_to("usr-lib/libc.so")
    assert "a symlink to usr-lib/libc.so" in gpud.run("apply", "--yes").stdout
    assert (link.is_symlink(), (tmp_path / "usr-lib/libc.so").exists()) == (False, True)
    assert (gpud.state / f"backups{link}.symlink.first").read_text() == "usr-lib/libc.so"


def test_a_removal_names_the_mode_and_owner_that_no_backup_holds(node):
    node.machine.put_file("/etc/x", "", 0o640, 1000, 1001)
    [step] = node.converge(file("/etc/x", state="absent"))
    assert "mode 0640, owner 1000:1001" in step.reason


def test_the_removal_of_a_symlink_can_be_put_back(node):
    node.machine.put_link(DEFAULTS, "demo.site")
    [step] = node.converge(file(DEFAULTS, state="absent"))
    step.undo.run(node.host)
    assert node.host.stat(DEFAULTS).target == "demo.site"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any group")
@pytest.mark.parametrize("content", ["as it is", "new"])
def test_setuid_outlasts_a_change_of_group_unless_a_user_set_it(gpud, tmp_path, content):
    roots, users = tmp_path / "roots", tmp_path / "users"
    for path, uid in ((roots, 0), (users, 4242)):
        path.write_text("as it is")
        os.chown(path, uid, 0)
        path.chmod(0o6755)
    gpud.write(file(roots, content, group=4243) + file(users, content, owner=0))
    gpud.run("apply", "--yes")
    found = [(path.stat().st_mode & 0o7777, path.stat().st_gid) for path in (roots, users)]
    assert found == [(0o6755, 4243), (0o755, 0)]


def test_new_folders_do_not_depend_on_the_umask(gpud, tmp_path):
    gpud.write(
        file(tmp_path / "a/b", state="directory")
        + file(tmp_path / "c/file", "")
        + file(tmp_path / "d", state="directory", mode="0770")
    )
    process = gpud.start("apply", "--yes", umask=0o077)
    process.communicate(timeout=120)
    modes = [(tmp_path / name).stat().st_mode & 0o777 for name in ("a", "a/b", "c", "c/file", "d")]
    assert (process.returncode, modes) == (0, [0o755, 0o755, 0o755, 0o644, 0o770])


def test_a_guess_cannot_be_tried_against_the_ledger():
    records = []
    for node in (Node(), Node()):
        node.converge(file("/etc/pin", "4711", mode="0600"))
        records.append(node.store.load_ledger().records["file[/etc/pin]"])
        public = [each.content or "" for each in node.state.files.values() if each.mode & 0o044]
        assert digest("4711") not in "".join(public)
        assert node.machine.text(f"{node.store.folder}/digest.key") not in "".join(public)
    assert records[0] != records[1]


def test_plain_digests_still_prove_a_file_and_go_with_the_next_apply(node):
    paths = "/etc/declared", "/etc/orphan", "/etc/edited"
    for path in paths:
        node.machine.put_file(path, "theirs" if "edited" in path else "4711", 0o600)
    records = {f"file[{path}]": {"created": True, "digest": digest("4711")} for path in paths}
    ledger = f"{node.store.folder}/ledger.json"
    stored = {"format": 1, "records": records, "debts": [], "strikes": {}}
    node.machine.put_file(ledger, json.dumps(stored))
    body = file("/etc/declared", "4711")
    assert actions(node.plan(body, allow=["prune"]).steps) == ["forget", "remove-file"]
    assert node.apply(body).results == ()
    public = [each.content or "" for each in node.state.files.values() if each.mode & 0o044]
    assert digest("4711") not in "".join(public)
    node.converge("", allow=["prune"])
    assert node.changes("remove") == ["remove /etc/declared", "remove /etc/orphan"]


def test_without_its_key_gpud_removes_nothing(node):
    node.converge(file("/etc/x", "x"))
    del node.state.files[f"{node.store.folder}/digest.key"]
    assert actions(node.converge("", allow=["prune"])) == ["forget"]


@pytest.mark.parametrize(
    ("other", "path"),
    [
        (nfs() + nfs(path="/more"), "/etc/fstab"),
        (nfs(extra='state = "absent"'), "/etc/fstab"),
        (
            f'[[iscsi]]\nname = "a"\ntarget = "{TCP_TARGET}"\nportals = "192.0.2.1"\n',
            f"/etc/iscsi/nodes/{TCP_TARGET}/192.0.2.1,3260",
        ),
        ('[[conda]]\nprefix = "/opt/e"\npython = "3.10"\n', "/opt/.e.gpud/previous"),
        (
            '[cachefilesd]\ndir = "/raid/c"\n',
            "/etc/systemd/system/cachefilesd.service.d/80-gpud-cache.conf",
        ),
        ('[policy]\nmetrics_dir = "/var/lib/prom"\n', "/var/lib/prom/gpud_reconcile.prom"),
    ],
)
def test_a_file_that_another_entry_writes_is_a_conflict(other, path):
    assert f"both claim {path} " in only_error(other + file(path, ""))[1]
    assert parse(file(path, "")).entry_count == 1


@pytest.mark.parametrize(
    "path",
    [
        "/var/lib/gpud-reconcile",
        "/var/lib/gpud-reconcile/ledger.json",
        "/run/gpud-reconcile/lock",
        "/etc/systemd/system/gpud-reconcile.service",
        "/etc/systemd/system/multi-user.target.wants/gpud-restore.service",
    ],
)
def test_gpuds_own_files_cannot_be_claimed(path):
    assert f"claims {path}, but " in only_error(file(path, state="absent"))[1]


def test_nor_can_the_file_itself_or_a_chosen_state_folder(gpud):
    gpud.write(file(gpud.config, ""))
    assert "this very file" in gpud.run("apply", "--yes", status=2).stderr
    gpud.write(file(gpud.state / "ledger.json", ""))
    assert "gpud's state folder" in gpud.run("apply", "--yes", status=3).stdout


def test_a_drop_in_for_gpuds_unit_is_no_conflict():
    assert parse(file("/etc/systemd/system/gpud-reconcile.service.d/proxy.conf", "")).entry_count
