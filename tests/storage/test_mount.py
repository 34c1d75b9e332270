"""[[mount]] on the simulated node."""

import pytest

from gpud.host.base import FileInfo, MountUsers
from gpud.host.errors import DeadlineError, HostError
from gpud.system.systemd.probe import mount_unit as unit_name
from tests.support.node import Crash, actions, only_blocker

from .scenarios import NFS_OPTIONS, SERVER, nfs
from .world import FSTAB, StorageNode

ABSENT = nfs(extra='state = "absent"')
RAID = '[[mount]]\npath = "/raid"\nsource = "LABEL=raid"\ntype = "ext4"\n'
ANEW = ["write-fstab-line", "daemon-reload", "unmount", "mount"]


def entry(path, source, kind, options=""):
    return (
        f'[[mount]]\npath = "{path}"\nsource = "{source}"\ntype = "{kind}"\noptions = "{options}"\n'
    )


@pytest.mark.parametrize("options", NFS_OPTIONS)
def test_options_are_compared_by_meaning(node, options):
    assert actions(node.converge(nfs(options))).count("mount") == 1
    del node.state.files["/var/lib/gpud-reconcile/ledger.json"]
    assert node.plan(nfs(options)).converged


@pytest.mark.parametrize(
    "line",
    [
        f"{SERVER}:/srv/data /data nfs hard,nfsvers=4,proto=tcp",
        f"  {SERVER}:/srv/data/\t/data/  nfs4  tcp,vers=4,rw,hard,nofail 0 0  # by hand\r",
    ],
)
def test_a_line_that_means_the_same_is_adopted_unchanged(node, line):
    node.add_to_fstab(line)
    before = node.fstab
    assert actions(node.converge(nfs("vers=4,tcp,hard"))) == ["mount"]
    assert node.fstab == before
    assert actions(node.converge("", allow=["prune"])) == ["forget"]
    assert node.fstab == before


def test_foreign_bytes_stay_and_a_parent_goes_ahead_of_its_child(node):
    foreign = "# caf\udce9\r\nbroken\n\n/dev/x\t/data/inner  ext4 noauto"
    node.add_to_fstab(foreign)
    before = node.fstab
    node.converge(nfs())
    line = f"{SERVER}:/srv/data /data nfs _netdev,nofail 0 0\n"
    assert node.fstab == before.replace("/dev/x", line + "/dev/x") + "\n"
    node.converge(ABSENT)
    assert node.fstab == before + "\n"


def test_a_line_that_mount_would_skip_is_mended_and_two_lines_are_refused(node):
    node.add_to_fstab(f"{SERVER}:/srv/data /data nfs defaults # a note\n")
    node.converge(nfs())
    assert node.fstab.count("/data nfs") == 1
    node.add_to_fstab("other:/x /data/ nfs defaults\n")
    assert "lines 2 and 3 of /etc/fstab" in only_blocker(node.plan(nfs())).reason


def test_text_stays_text_in_fstab(node):
    node.converge(entry("/mnt/a b\\\\040#c", "nas:/with space", "nfs"))
    assert "nas:/with\\040space /mnt/a\\040b\\134040#c nfs" in node.fstab
    assert node.mount_at("/mnt/a b\\040#c")


def test_no_new_line_can_stop_the_boot(node):
    body = RAID + entry("/bee", "beegfs_nodev", "beegfs", "cfgFile=/etc/beegfs/a.conf")
    node.converge(body + nfs() + entry("/view", "/data", "bind"))
    assert "/bee beegfs cfgFile=/etc/beegfs/a.conf,_netdev,nofail" in node.fstab
    assert "/data /view none bind,_netdev,nofail" in node.fstab
    node.storage.disks.clear()
    node.storage.down.append(SERVER)
    node.reboot()
    assert not node.storage.emergency


def test_another_export_is_never_in_sync_and_needs_consent(node):
    node.converge(nfs(export="/v1"))
    before = node.fstab
    blocked = node.apply(nfs(export="/v2")).remaining
    assert f"{SERVER}:/v2 wanted, {SERVER}:/v1 there" in only_blocker(blocked).reason
    assert node.fstab == before
    assert actions(node.converge(nfs(export="/v2"), allow=["restart"])) == ANEW
    assert [each.source for each in node.storage.mounts] == [f"{SERVER}:/v2"]


@pytest.mark.parametrize("new", [nfs("vers=4,nonsense"), nfs(export="/gone")])
def test_a_refused_mount_puts_the_old_one_back(node, new):
    node.converge(nfs("vers=3"))
    node.storage.gone.append(f"{SERVER}:/gone")
    before = node.fstab, node.mount_at("/data").source, node.options_at("/data")
    assert "mount.nfs" in only_blocker(node.apply(new, allow=["restart"]).remaining).reason
    assert (node.fstab, node.mount_at("/data").source, node.options_at("/data")) == before


@pytest.mark.parametrize(
    ("old", "new", "gone"),
    [("soft,ro", "ro", "soft"), ("rsize=8192", "rsize=65536", "rsize=8192"), ("fsc", "", "fsc")],
)
def test_an_option_that_is_dropped_or_raised_waits_in_fstab_for_consent(node, old, new, gone):
    node.converge(nfs(old))
    node.apply(nfs(new))
    assert gone not in node.fstab
    assert "must be mounted anew" in only_blocker(node.plan(nfs(new))).reason
    node.converge(nfs(new), allow=["restart"])
    assert gone not in node.options_at("/data")


def test_flags_are_remounted_without_reaching_a_sibling(node):
    home = nfs(path="/home", export="/srv/home")
    node.converge(nfs() + home)
    assert node.mount_at("/data").device == node.mount_at("/home").device
    assert actions(node.converge(nfs("ro,noatime") + home))[-1] == "remount"
    assert node.mount_at("/data").flags == ["ro", "noatime"]
    assert node.storage.superblocks[node.mount_at("/home").device][0] == "rw"


def test_a_busy_mount_is_loosened_but_not_restricted(node):
    node.converge(nfs("noexec"))
    node.open_file("/data/set")
    assert actions(node.converge(nfs("noatime")))[-1] == "remount"
    assert "train.py" in only_blocker(node.apply(nfs("noatime,ro")).remaining).reason
    assert node.mount_at("/data").flags == ["rw", "noatime"]


def test_flags_that_the_file_never_mentioned_stay(node):
    node.mount_by_hand("tmpfs", "/dev/shm", "tmpfs", "nosuid,nodev,size=1g")
    node.machine.put_file("/dev/shm/batch", "x")
    assert actions(node.converge(entry("/dev/shm", "tmpfs", "tmpfs", "size=2G")))[-1] == "remount"
    assert {"nosuid", "nodev", "size=2097152k"} <= node.options_at("/dev/shm")
    absent = '[[mount]]\npath = "/dev/shm"\nstate = "absent"'
    assert "only in memory" in only_blocker(node.plan(absent)).reason


@pytest.mark.parametrize(
    "body",
    [
        '[[unit]]\nname = "ram.mount"\nstate = "stopped"',
        '[[mount]]\npath = "/ram"\nstate = "absent"',
        entry("/ram", "tmpfs", "tmpfs", "sync"),
    ],
    ids=["its unit is stopped", "it is absent", "it is mounted anew"],
)
def test_no_plan_unmounts_files_that_are_only_in_memory(node, body):
    node.add_to_fstab("tmpfs /ram tmpfs defaults 0 0\n")
    node.systemctl("start", "ram.mount")
    mount = node.mount_at("/ram")
    node.machine.put_file("/ram/batch", "x")
    left = node.apply(body, allow=["restart", "kill"]).remaining
    assert node.mount_at("/ram") is mount
    assert "only in memory, such as /ram/batch" in only_blocker(left).reason
    node.host.remove("/ram/batch")
    node.converge(body, allow=["restart"])
    assert node.mount_at("/ram") is not mount


@pytest.mark.parametrize(("bound", "goes_too"), [("/ram", True), ("/ram/part", False)])
def test_only_a_bind_that_stays_and_shows_them_keeps_files_in_memory(node, bound, goes_too):
    ram, view = (f'[[mount]]\npath = "{path}"\nstate = "absent"\n' for path in ("/ram", "/view"))
    node.mount_by_hand("tmpfs", "/ram", "tmpfs")
    node.machine.put_file("/ram/batch", "x")
    node.machine.put_file("/ram/part", None)
    node.mount_by_hand("/ram", "/whole", "none", "bind")
    assert actions(node.plan(ram).steps) == ["unmount"]
    node.by_hand("umount", "/whole")
    node.mount_by_hand(bound, "/view", "none", "bind")
    left = node.apply(ram + view if goes_too else ram).remaining
    assert node.mount_at("/ram")
    assert "only in memory" in only_blocker(left).reason


def test_a_filesystem_that_the_kernel_made_read_only_is_left_so(node):
    node.converge(RAID)
    node.storage.superblocks[node.mount_at("/raid").device][0] = "ro"
    plan = node.plan(RAID, allow=["restart"])
    assert (plan.steps, "turned read-only" in only_blocker(plan).reason) == ((), True)


def test_rdma_never_falls_back_silently_and_is_not_tried_for_ever(node):
    node.storage.rdma = False
    assert "no RDMA device" in only_blocker(node.plan(nfs("rdma"))).reason
    node.storage.rdma = True
    node.mount_by_hand(f"{SERVER}:/srv/home", "/home")
    left = node.apply(nfs("rdma"), allow=["restart"]).remaining
    assert "proto=rdma wanted, proto=tcp there" in only_blocker(left).reason
    assert "rpcrdma" in node.state.modules
    assert node.plan(nfs("rdma"), allow=["restart"]).steps == ()


def test_a_failed_unmount_is_not_forgotten(node):
    node.converge(nfs())
    approved = node.plan(ABSENT)
    node.open_file("/data/x")
    node.host.mount_users = lambda path: MountUsers()
    assert "busy" in only_blocker(node.apply(ABSENT, approved=approved).remaining).reason
    assert actions(node.plan(ABSENT).steps) == ["unmount", "remove-fstab-line", "daemon-reload"]


def test_a_symlink_in_the_path_converges(node):
    node.machine.put_file("/raid/data/set", None, 0o755)
    node.machine.put_link("/data", "raid/data")
    node.mount_by_hand(f"{SERVER}:/srv/data", "/raid/data/set")
    node.add_to_fstab(f"{SERVER}:/srv/data /data/set/ nfs defaults\n")
    assert node.plan(nfs(path="/data/set/")).converged
    node.machine.put_file("/tmp", None, 0o1777)
    node.machine.put_link("/tmp/planted", "/etc")
    assert "others can write" in only_blocker(node.plan(nfs(path="/tmp/planted"))).reason


def test_a_hung_mount_is_reported_and_holds_up_nothing_else(node):
    node.converge(nfs())
    node.storage.down.append(SERVER)
    node.forget_changes()
    for body in (nfs(), ABSENT, nfs(export="/v2")):
        left = node.apply(body + RAID, allow=["restart", "kill"]).remaining
        assert (only_blocker(left).waiting, "hung" in only_blocker(left).reason) == (True, True)
    assert node.changes("mount", "unmount") == ["mount /raid"]


def test_a_dead_server_is_waited_for_without_a_step(node):
    node.storage.down.append(SERVER)
    plan = node.plan(nfs())
    assert (plan.steps, only_blocker(plan).waiting) == ((), True)


def test_a_stale_mount_is_repaired_only_when_idle(node):
    node.converge(nfs())
    node.mount_at("/data").stale = True
    user = node.open_file("/data/x")
    assert f"used by train.py (pid {user.pid}" in only_blocker(node.plan(nfs())).reason
    job = node.machine.spawn("slurmstepd")
    job.slurm_job = True
    assert "jobs keep their mounts" in only_blocker(node.plan(nfs(), allow=["kill"])).reason
    job.slurm_job, job.volumes = False, ["/data"]
    assert "a container has it" in only_blocker(node.plan(nfs(), allow=["kill"])).reason
    node.state.processes.remove(job)
    assert actions(node.converge(nfs(), allow=["kill"])) == ["kill-process", "unmount", "mount"]


def test_systemd_is_reloaded_before_a_mount_also_after_a_crash_or_an_edit_by_hand(node):
    node.machine.put_file(FSTAB, node.fstab + "LABEL=raid /raid ext4 defaults\n")
    assert actions(node.converge(RAID)) == ["daemon-reload", "mount"]

    def crash(what):
        if what == f"write {FSTAB}":
            raise Crash

    node.machine.after_change = crash
    with pytest.raises(Crash):
        node.apply(RAID + nfs(extra='state = "present"'))
    node.end_faults()
    assert actions(node.converge(RAID + nfs(extra='state = "present"'))) == ["daemon-reload"]
    assert node.mount_at("/data") is None


def test_a_private_mount_namespace_is_an_error(node):
    node.converge(nfs())
    stat = node.host.stat
    node.host.stat = lambda path: (
        FileInfo("symlink", 0, 0, 0, 0, path) if path.endswith("/ns/mnt") else stat(path)
    )
    assert node.plan(nfs()).failed


def test_files_and_mounts_are_not_hidden_silently(node):
    node.machine.put_file("/data/empty/folder", None)
    assert node.plan(nfs()).blocked == ()
    node.machine.put_file("/data/run/checkpoint", "x")
    assert "/data/run/checkpoint" in only_blocker(node.plan(nfs())).reason
    node.converge(nfs(extra="hide_files = true"))
    node.converge(ABSENT)
    node.mount_by_hand("tmpfs", "/data/run", "tmpfs")
    assert "hide the mount" in only_blocker(node.plan(nfs(extra="hide_files = true"))).reason


def test_parents_come_first_and_go_last_and_files_wait_for_their_mount(node):
    note = '[[file]]\npath = "/raid/sets/note"\ncontent = "x"\n'
    inner = nfs(path="/raid/sets")
    assert (
        "/raid is not mounted" in only_blocker(node.plan(note + inner + RAID, only=["file"])).reason
    )
    node.converge(note + inner + RAID)
    assert [each for each in node.changes("mount", "write") if "/raid" in each] == [
        *("mount /raid", "mount /raid/sets", "write /raid/sets/note")
    ]
    gone = 'state = "absent"\n'
    assert "mounted within it" in only_blocker(node.plan(inner + RAID + gone)).reason
    node.converge(inner + gone + RAID + gone)
    assert node.changes("unmount") == ["unmount /raid/sets", "unmount /raid"]


def test_only_what_gpud_added_is_pruned_and_absent_spares_another_source(node):
    node.converge(nfs() + RAID)
    node.machine.put_file(FSTAB, node.fstab.replace("ext4 nofail", "ext4 nofail,discard"))
    assert len(node.apply("").remaining.orphans) == 2
    node.converge("", allow=["prune"])
    assert [each.path for each in node.storage.mounts] == ["/raid"]
    assert "/data" not in node.fstab
    other = nfs(path="/raid", extra='state = "absent"')
    assert "it has /dev/md1 mounted" in only_blocker(node.plan(other)).reason


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (nfs(), "install nfs-common"),
        (entry("/x", "UUID=nowhere", "xfs"), "there is no device"),
        (entry("/x", "LABEL=raid", "xfs"), "holds ext4, not xfs"),
        (entry("/x", "/nowhere", "bind"), "there is no folder"),
        (entry("/etc/fstab", "tmpfs", "tmpfs"), "not a folder"),
        (entry("/bee", "beegfs_nodev", "beegfs"), "beegfs-mounts.conf mounts it too"),
    ],
)
def test_what_cannot_work_is_blocked_before_any_step(node, body, said):
    node.storage.uninstalled.append("mount.nfs")
    node.machine.put_file("/etc/beegfs/beegfs-mounts.conf", "/bee /etc/beegfs/client.conf\n")
    plan = node.plan(body)
    assert (plan.steps, said in f"{only_blocker(plan)}") == ((), True)


def test_a_password_in_an_old_line_is_not_shown():
    node = StorageNode()
    node.add_to_fstab("//nas/x /x cifs user=a,password=hunter2\n")
    plan = node.plan(entry("/x", "//nas/x", "cifs", "credentials=/etc/x") + 'state = "present"')
    node.converge(entry("/x", "//nas/x", "cifs", "credentials=/etc/x") + 'state = "present"')
    assert "-//nas/x /x cifs user=a,password=***\n" in plan.steps[0].edits[0].diff
    assert not [each for each in node.machine.journal if "hunter2" in each]
    assert "hunter2" not in str([step.remember for step in plan.steps] + [plan])


def test_a_mount_that_times_out_puts_the_old_one_back(node):
    node.converge(nfs())
    before, run = node.fstab, node.host.run

    def slow(argv, deadline):
        if "fg,retry=0" in argv:
            raise DeadlineError("mount did not finish")
        return run(argv, deadline)

    node.host.run = lambda argv, deadline, **_: slow(argv, deadline)
    assert node.apply(nfs("rdma"), allow=["restart"]).remaining.failed
    assert (node.fstab, "proto=tcp" in node.options_at("/data")) == (before, True)


def test_a_bind_follows_its_source_to_another_export(node):
    view = entry("/view", "/data", "bind")
    node.converge(nfs(export="/v1") + view)
    node.by_hand("umount", "/data")
    assert "anew" in only_blocker(node.apply(nfs(export="/v2") + view).remaining).reason
    node.converge(nfs(export="/v2") + view, allow=["restart"])
    assert node.mount_at("/view").source == f"{SERVER}:/v2"


def test_restricting_a_parent_ends_no_user_of_its_child(node):
    node.converge(RAID + nfs(path="/raid/sets"))
    user = node.open_file("/raid/sets/x")
    node.converge(RAID + 'options = "nosuid"\n' + nfs(path="/raid/sets"), allow=["kill"])
    assert user in node.state.processes


def test_a_child_of_a_symlinked_parent_is_checked_like_any(node):
    node.machine.put_file("/mnt/real", None, 0o755)
    node.machine.put_link("/raid", "/mnt/real")
    node.converge(RAID)
    node.machine.put_file("/mnt/real/sets/file", "x")
    assert "would hide" in only_blocker(node.plan(RAID + nfs(path="/raid/sets"))).reason


def test_files_written_while_a_repair_fails_are_not_hidden(node):
    node.machine.put_file("/data/old", "x")
    node.converge(nfs(extra="hide_files = true"))
    node.mount_at("/data").stale = True
    node.storage.gone.append(f"{SERVER}:/srv/data")
    assert node.apply(nfs()).remaining.failed
    node.storage.gone.clear()
    assert node.plan(nfs()).blocked == ()
    node.machine.put_file("/data/checkpoint", "x")
    assert "/data/checkpoint" in only_blocker(node.plan(nfs())).reason


def test_binds_of_a_network_mount_cannot_tangle_the_boot(node):
    node.add_to_fstab("/data /view none bind\n")
    node.converge(nfs("fsc") + entry("/view", "/data", "bind") + "[cachefilesd]")
    assert "/view none bind,_netdev,nofail" in node.fstab
    assert "x-systemd.after" not in node.fstab


def test_prune_leaves_what_someone_else_mounted_there(node):
    node.converge(nfs())
    node.by_hand("umount", "/data")
    node.mount_by_hand("other:/x", "/data")
    assert "other:/x" in only_blocker(node.apply("", allow=["prune"]).remaining).reason
    assert node.mount_at("/data")


def test_units_are_named_as_systemd_names_them():
    assert unit_name("/m/auto-x") == "m-auto\\x2dx.mount"
    assert unit_name("/.a b/é") == "\\x2ea\\x20b-\\xc3\\xa9.mount"


def test_a_line_alone_hides_no_files_at_the_next_boot(node):
    node.machine.put_file("/data/alice/thesis", "x")
    before = node.fstab
    left = node.apply(nfs(extra='state = "present"')).remaining
    assert "/data/alice/thesis" in only_blocker(left).reason
    assert node.fstab == before
    node.converge(nfs(extra='state = "present"\nhide_files = true'))
    assert node.plan(nfs(extra='state = "present"')).converged


def test_a_line_hides_nothing_that_is_mounted_there_or_below(node):
    for path, mounted in (("/data", "/data"), ("/outer", "/outer/inner")):
        node.mount_by_hand("tmpfs", mounted, "tmpfs")
        node.machine.put_file(f"{mounted}/file", "x")
        steps = node.converge(nfs(path=path, extra='state = "present"'))
        assert "write-fstab-line" in actions(steps)


def test_a_line_waits_to_see_what_the_mount_above_it_holds(node):
    def fill(what):
        if node.mount_at("/raid") and "/raid/sets/file" not in node.state.files:
            node.machine.put_file("/raid/sets/file", "x")

    node.machine.after_change = fill
    left = node.apply(RAID + nfs(path="/raid/sets", extra='state = "present"')).remaining
    assert "/raid/sets/file" in only_blocker(left).reason
    assert "/raid/sets" not in node.fstab


@pytest.mark.parametrize("depth", [9, 20])
def test_nested_mounts_converge_in_one_apply(node, depth):
    paths = ["/n" * level for level in range(1, depth + 1)]
    body = "".join(entry(path, "tmpfs", "tmpfs") for path in reversed(paths))
    mounted = [step.resource for step in node.converge(body) if step.action == "mount"]
    assert mounted == [f"mount[{path}]" for path in paths]


def test_credentials_that_others_can_write_are_not_given_to_mount(node):
    body = entry("/mnt/x", "tmpfs", "tmpfs", "credentials=/etc/smb.cred")
    node.machine.put_file("/etc/smb.cred", "password=x", 0o600)
    planned = node.plan(body).steps[-1]
    node.state.files["/etc/smb.cred"].uid = 1000
    assert only_blocker(node.plan(body)).reason == "others can write /etc/smb.cred"
    with pytest.raises(HostError, match="others can write"):
        planned.effect.run(node.host)
