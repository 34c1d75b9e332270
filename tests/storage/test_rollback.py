"""Going back: what comes back, what stays, and what is never harmed for it."""

import pytest

from gpud.core import summary
from gpud.core.context import Rollback
from gpud.core.edits import diff_of
from gpud.core.steps import RefusedError
from gpud.sim import cachefilesd as simulated
from gpud.system import cachefilesd
from tests.properties.rolling_back import apply_as_shown
from tests.services.test_file import file
from tests.support.node import actions, only_blocker

from .scenarios import SECRET, SERVER, TCP_TARGET, nfs, whole_node
from .test_cachefilesd import RAID, daemon
from .test_diffs import edits_of
from .test_iscsi import GONE, TARGET, addresses, login, lun

BACK = {"rollback": Rollback()}
RESTART = ["restart"]
GOOD = RAID + '[cachefilesd]\ndir = "/raid/cache"\n'
BAD = GOOD + "brun = 95\n"


def brun(node):
    return cachefilesd.parse(node.machine.text(simulated.CONFIG)).get("brun")


def stored(node):
    """What anyone can read."""
    files = node.state.files.items()
    return str([file.content for path, file in files if "gpud-rec" in path and file.mode & 4])


@pytest.mark.parametrize(
    "way", [{"allow": ["prune", "restart"]}, {"allow": RESTART, **BACK}], ids=["prune", "rollback"]
)
def test_a_cache_setting_that_the_file_drops_is_an_orphan_until_it_is_put_back(node, way):
    node.converge(GOOD)
    found = node.machine.text(simulated.CONFIG)
    node.converge(BAD, allow=RESTART)
    [orphan] = node.apply(GOOD, allow=RESTART).remaining.orphans
    assert (orphan.resource, brun(node)) == ("cachefilesd[brun]", "95%")
    assert orphan.orphan == "it stays 95%; gpud found it 10%"
    running = daemon(node)
    assert "-brun 95%\n+brun 10%\n" in diff_of(edits_of(node.plan(GOOD, **way)))
    node.converge(GOOD, **way)
    assert (node.machine.text(simulated.CONFIG), node.plan(GOOD).orphans) == (found, ())
    assert daemon(node) not in (running, None)


def test_the_cache_is_restarted_for_a_rollback_only_with_consent(node):
    node.converge(GOOD)
    node.converge(BAD, allow=RESTART)
    running = daemon(node)
    assert "--allow restart" in only_blocker(node.apply(GOOD, **BACK).remaining).fix
    assert daemon(node) is running
    node.converge(GOOD, allow=RESTART, **BACK)
    assert (brun(node), daemon(node) is running) == ("10%", False)


def test_a_cache_setting_that_someone_has_changed_since_is_theirs(node):
    node.converge(BAD)
    text = node.machine.text(simulated.CONFIG)
    node.machine.put_file(simulated.CONFIG, text.replace("95%", "40%"))
    assert node.plan(GOOD).orphans == ()
    node.converge(GOOD, allow=RESTART, **BACK)
    assert brun(node) == "40%"


def test_what_was_found_of_the_cache_outlasts_a_start_that_is_refused(node):
    def refuse(what):
        if what == f"start {simulated.UNIT}":
            raise RefusedError("it did not start", "see the journal")

    found, node.machine.before_change = node.machine.text(simulated.SWITCH), refuse
    assert "it did not start" in node.apply(BAD).failures["cachefilesd"].reason
    node.end_faults()
    node.converge(GOOD)
    node.converge(RAID, allow=RESTART, **BACK)
    assert node.machine.text(simulated.SWITCH) == found
    assert (daemon(node), node.machine.text(cachefilesd.DROP_IN)) == (None, None)


def test_a_cache_moves_back_before_its_later_disk_is_unmounted(node):
    node.machine.put_file(simulated.SWITCH, "RUN=yes\n")
    node.systemctl("restart", simulated.UNIT)
    found = daemon(node).paths
    node.converge(GOOD, allow=RESTART)
    node.converge("", allow=RESTART, **BACK)
    assert (daemon(node).paths, node.mount_at("/raid")) == (found, None)


@pytest.mark.parametrize("edit", [GONE, 'options = "noatime"'])
def test_a_line_that_the_earlier_file_adopted_comes_back_as_it_was_written(node, edit):
    node.add_to_fstab("LABEL=raid\t/raid\text4\tdefaults\t0 2\n")
    found = node.fstab
    node.converge(RAID)
    node.converge(RAID + edit)
    node.converge(RAID, **BACK)
    assert (node.fstab, "noatime" in node.options_at("/raid")) == (found, False)
    node.converge("", allow=["prune"])
    assert node.fstab == found


def test_a_blank_node_is_blank_again_and_its_data_is_kept(node):
    paths = "/etc/fstab", simulated.CONFIG, simulated.SWITCH, cachefilesd.DROP_IN
    found = [*map(node.machine.text, paths)]
    node.converge(whole_node())
    node.machine.put_file("/scratch/result", "precious")
    outcome = node.apply("", allow=RESTART, **BACK)
    assert outcome.remaining.converged
    assert [*map(node.machine.text, paths)] == found
    assert (node.storage.mounts, node.storage.sessions, daemon(node)) == ([], [], None)
    stays = {each["resource"]: each["reason"] for each in summary.of_outcome(outcome)["stays"]}
    assert "whatever was written" in stays["mount[/scratch]"]
    node.converge(whole_node())
    assert node.machine.text("/scratch/result") == "precious"


def test_a_busy_mount_keeps_its_line_and_its_login(node):
    node.converge(login() + lun())
    job = node.open_file("/scratch/checkpoint")
    node.forget_changes()
    left = node.apply("", allow=RESTART, **BACK).remaining
    assert "train.py" in dict(left.blocked)["mount[/scratch]"].reason
    assert (node.changes(), job in node.state.processes) == ([], True)
    node.converge("", allow=["kill"], **BACK)
    assert (addresses(node), "/scratch" in node.fstab) == ([], False)


def test_a_tmpfs_that_holds_files_stays_whatever_is_allowed(node):
    node.converge('[[mount]]\npath = "/mnt/shm"\nsource = "tmpfs"\ntype = "tmpfs"\n')
    node.machine.put_file("/mnt/shm/result", "precious")
    assert node.apply("", allow=["kill", "restart", "prune"], **BACK).remaining.blocked
    assert node.machine.text("/mnt/shm/result") == "precious"


def test_a_mount_that_was_taken_over_comes_back_only_with_consent(node):
    node.add_to_fstab(f"{SERVER}:/srv/home\t/data  nfs  vers=3  0 0 # ours\n")
    node.machine.put_file("/data", None)
    node.by_hand("mount", "--target", "/data")
    found, volume = node.fstab, node.mount_at("/data").volume
    node.converge(nfs("vers=4.2"), allow=RESTART)
    node.forget_changes()
    assert "--allow restart" in only_blocker(node.apply("", **BACK).remaining).fix
    assert node.changes() == []
    node.converge("", allow=RESTART, **BACK)
    assert (node.fstab, node.mount_at("/data").volume) == (found, volume)


def test_a_line_that_someone_has_edited_since_stays_with_its_mount(node):
    node.converge(nfs())
    node.machine.put_file("/etc/fstab", edited := node.fstab.replace("nofail", "nofail,noatime"))
    outcome = node.apply("", allow=RESTART, **BACK)
    assert "someone has edited" in dict(outcome.approved.stays)["mount[/data]"]
    assert (node.fstab, bool(node.mount_at("/data"))) == (edited, True)


def test_a_line_with_a_password_comes_back_and_is_never_shown_or_readable(node):
    node.add_to_fstab("//nas/x /data cifs password=hunter2,noauto 0 0\n")
    found = node.fstab
    node.converge(nfs())
    assert "hunter2" not in stored(node)
    assert "password=***,noauto" in diff_of(edits_of(node.plan("", **BACK)))
    node.converge("", **BACK)
    assert (node.fstab, node.mount_at("/data")) == (found, None)


def test_a_login_that_a_later_revision_removed_comes_back(node):
    node.log_in_by_hand(TARGET, f"{SERVER}:3260", automatic=True)
    record = f"/etc/iscsi/nodes/{TARGET}/{SERVER},3260"
    found = node.machine.text(record)
    node.converge(login(extra=GONE))
    assert (addresses(node), node.machine.text(record)) == ([], None)
    node.converge("", **BACK)
    assert addresses(node) == [SERVER]
    assert sorted(node.machine.text(record).split("\n")) == sorted(found.split("\n"))


def test_chap_settings_that_the_file_drops_are_an_orphan_and_pruned_without_a_logout(node):
    plain = f'[[iscsi]]\nname = "a"\ntarget = "{TCP_TARGET}"\nportals = "{SERVER}"\n'
    node.converge(plain + 'chap = { user = "dgx", secret_file = "/etc/gpud/scratch.secret" }\n')
    record, [session] = f"/etc/iscsi/nodes/{TCP_TARGET}/{SERVER},3260", node.storage.sessions
    assert [each.resource for each in node.apply(plain).remaining.orphans] == ["iscsi[a:settings]"]
    assert SECRET in node.machine.text(record)
    assert SECRET not in diff_of(edits_of(node.plan(plain, allow=["prune"]))) + stored(node)
    node.converge(plain, allow=["prune"])
    assert (SECRET in node.machine.text(record), node.storage.sessions) == (False, [session])


def test_the_plan_shows_the_module_of_a_mount_under_one_that_is_still_to_come(node):
    body = RAID + nfs("rdma", "/raid/fast")
    assert "load-module" in actions(apply_as_shown(node, body).steps)


def test_the_plan_of_a_prune_shows_that_a_target_is_forgotten(node):
    node.converge(login())
    assert actions(apply_as_shown(node, "", allow=["prune"]).steps)[-1] == "forget"


def test_the_plan_shows_the_mode_of_a_folder_that_a_mount_is_about_to_cover(node):
    node.converge(nfs() + file("/data", state="directory", mode="0770"))
    node.by_hand("umount", "/data")
    apply_as_shown(node, nfs() + file("/data", state="directory", mode="0755"))
    assert node.host.stat("/data").mode == 0o755


class TestFilesOnAMount:
    REMOVED = file("/data/theirs", state="absent")

    @pytest.fixture
    def node(self, node):
        node.converge(nfs())
        node.host.write_text("/data/theirs", "found")
        return node

    def test_one_is_put_back_before_the_unmount_and_not_again_beneath_it(self, node):
        node.converge(nfs() + self.REMOVED)
        outcome = node.apply("", **BACK)
        assert (outcome.remaining.converged, outcome.remaining.stays) == (True, ())
        assert node.host.listdir("/data") == []
        node.converge(nfs())
        assert node.host.read_text("/data/theirs") == "found"

    def test_nothing_is_written_beneath_a_mount_that_is_away(self, node):
        node.converge(nfs() + self.REMOVED + file("/data/new", "x"))
        node.by_hand("umount", "/data")
        stays = dict(apply_as_shown(node, "", **BACK).stays)
        assert [*stays] == ["file[/data/new]", "file[/data/theirs]"]
        assert node.host.listdir("/data") == []

    def test_a_folder_that_has_become_a_mount_point_stays(self, node):
        folder = file("/mnt/new", state="directory")
        node.converge(folder)
        node.converge(folder + '[[mount]]\npath = "/mnt/new"\nsource = "tmpfs"\ntype = "tmpfs"\n')
        assert "file[/mnt/new]" in dict(apply_as_shown(node, "", **BACK).stays)
