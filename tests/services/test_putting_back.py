"""What `prune` and a rollback put back of files, units, modules, sssd and Fabric Manager."""

import pytest

from gpud.core.context import Rollback
from gpud.sim import dgx_os, ldap
from gpud.sim.units import FABRIC_CONFIG, FABRIC_MANAGER
from tests.properties import ldap_cases
from tests.properties.rolling_back import apply_as_shown, there_and_back
from tests.services.test_fabricmanager import assert_healthy, board
from tests.services.test_file import file
from tests.services.test_unit import DROP_IN, NAME, RESTART, running_with, unit
from tests.services.test_whole_plan import STARTED, TEXT, UNITS
from tests.support import scenes
from tests.support.node import Node, actions, mig, only_blocker
from tests.work.nodes import held_devices, join_slurm

BACK = Rollback()
GOOD = "[fabricmanager]\n"
BAD = GOOD + "config = { FABRIC_MODE = 1, NEW_KEY = 2 }\n"


@pytest.fixture
def node():
    node = Node()
    dgx_os.add_service(node.machine, NAME)
    node.machine.put_file("/etc/old", "found", 0o640, 1000, 1000)
    return node


def as_it_is(node, path):
    found = node.state.files[path]
    return found.content, found.mode, found.uid, found.gid


def stays(plan):
    return " ".join(what for _, what in plan.stays)


class TestFiles:
    @pytest.mark.parametrize("earlier", ["", file("/etc/old", "found")])
    def test_text_mode_and_owner_come_back_after_several_revisions(self, node, earlier):
        node.converge(earlier)
        for number in range(3):
            node.converge(file("/etc/old", f"text {number}", mode="0644", owner=number, group=0))
        assert apply_as_shown(node, earlier, rollback=BACK).stays == ()
        assert as_it_is(node, "/etc/old") == ("found", 0o640, 1000, 1000)

    def test_a_new_file_goes_with_the_folders_made_for_it(self, node):
        there_and_back(node, "", file("/srv/a/b/new", "x"))
        assert node.host.stat("/srv/a") is None

    def test_so_does_such_a_folder_that_an_entry_has_named_since(self, node):
        node.converge(file("/srv/a/new", "x"))
        node.converge(file("/srv/a/new", "x") + file("/srv/a", state="directory", mode="0700"))
        apply_as_shown(node, "", rollback=BACK)
        assert node.host.stat("/srv/a") is None

    def test_a_hand_edit_and_a_strangers_data_stay_and_the_plan_says_so(self, node):
        node.machine.put_file("/srv", None, 0o755)
        node.converge(file("/etc/old", "ours") + file("/srv/new", state="directory"))
        node.machine.put_file("/etc/old", "by hand")
        node.machine.put_file("/srv/new/data", "theirs")
        plan = apply_as_shown(node, "", rollback=BACK)
        assert [resource for resource, _ in plan.stays] == ["file[/etc/old]", "file[/srv/new]"]
        assert node.changes() == []

    def test_a_lost_backup_is_told(self, node):
        node.converge(file("/etc/old", "ours"))
        node.host.remove(f"{node.store.folder}/backups/etc/old.first")
        assert "no backup has it" in stays(apply_as_shown(node, "", rollback=BACK))
        assert node.machine.text("/etc/old") == "ours"

    def test_the_restart_of_a_deleted_entry_needs_consent(self, node):
        node.machine.put_file("/etc/default/demo", "X=0")
        node.converge(file("/etc/default/demo", "X=1", restart="demo"), allow=RESTART)
        assert "--allow restart" in only_blocker(node.apply("", rollback=BACK).remaining).fix
        assert running_with(node, "/etc/default/demo") == ["X=1"]
        node.converge("", rollback=BACK, allow=RESTART)
        assert running_with(node, "/etc/default/demo") == ["X=0"]


class TestUnits:
    def test_one_that_was_stopped_and_disabled_runs_again(self, node):
        there_and_back(node, "", unit('state = "stopped"\nenabled = false'), RESTART)
        assert (node.state.units[NAME].active, NAME in node.state.enabled) == ("active", True)

    def test_a_drop_in_that_was_found_comes_back(self, node):
        node.machine.put_file(DROP_IN, "[Service]\nNice=19\n", 0o640)
        there_and_back(node, "", unit(override="Nice = 1"), RESTART)
        assert as_it_is(node, DROP_IN) == ("[Service]\nNice=19\n", 0o640, 0, 0)
        assert running_with(node, "Nice") == ["19"]

    def test_a_new_one_keeps_its_file_until_there_is_consent_to_stop_it(self, node):
        node.converge(file(f"{UNITS}/new.service", TEXT) + STARTED)
        node.forget_changes()
        assert node.apply("", rollback=BACK).remaining.blocked
        assert node.changes() == []
        done = actions(apply_as_shown(node, "", allow=RESTART, rollback=BACK).steps)
        assert done[:2] == ["stop-unit", "disable-unit"]
        assert not [
            path for path in node.state.files if path.endswith(("new.service", "gpud.conf"))
        ]

    def test_a_restart_for_a_file_waits_until_systemd_has_the_drop_in_back(self, node):
        earlier = unit(override="Nice = 1") + file("/etc/default/demo", "X=1", restart="demo")
        node.converge(earlier, allow=RESTART)
        node.apply(unit(override="Nice = 2") + file("/etc/default/demo", "X=2", restart="demo"))
        node.converge(earlier, allow=RESTART, rollback=BACK)
        assert running_with(node, "Nice") == ["1"]


def test_a_module_stays_loaded_only_until_the_next_boot(node):
    _, plan = there_and_back(node, "", '[[kernel_module]]\nname = "nvidia_peermem"\n')
    assert "nvidia_peermem stays loaded" in stays(plan)
    node.reboot()
    assert "nvidia_peermem" not in node.state.modules


def test_the_directory_is_left_only_with_consent():
    node = ldap_cases.equip(Node())
    nsswitch = node.machine.text(ldap.NSSWITCH)
    node.converge(ldap_cases.Wanted().body)
    assert "--allow restart" in only_blocker(node.apply("", rollback=BACK).remaining).fix
    assert ldap_cases.admitted(node) == {"ana"}
    apply_as_shown(node, "", allow=RESTART, rollback=BACK)
    assert (node.machine.text(ldap.NSSWITCH), node.machine.text(ldap.CONF)) == (nsswitch, None)
    assert ldap.SSSD not in node.state.enabled


class TestFabricManager:
    @pytest.fixture
    def node(self):
        node = board()
        node.converge(GOOD)
        node.converge(BAD, allow=RESTART)
        return node

    def test_keys_that_the_file_has_dropped_are_orphans(self, node):
        assert node.converge(GOOD, allow=RESTART) == []
        assert {each.resource: each.orphan for each in node.plan(GOOD).orphans} == {
            "fabricmanager[FABRIC_MODE]": "gpud set FABRIC_MODE=1, where it found FABRIC_MODE=0",
            "fabricmanager[NEW_KEY]": "gpud set NEW_KEY=2, where it found no such line",
        }

    @pytest.mark.parametrize("body", [GOOD, ""])
    @pytest.mark.parametrize(
        "options", [{"allow": ["prune", "restart"]}, {"allow": RESTART, "rollback": BACK}]
    )
    def test_prune_and_rollback_put_them_back(self, node, body, options):
        apply_as_shown(node, body, **options)
        found = board().machine.text(FABRIC_CONFIG)
        assert node.machine.text(FABRIC_CONFIG) == found
        assert node.state.units[FABRIC_MANAGER].started_with[FABRIC_CONFIG] == [found]
        assert_healthy(node)
        assert node.plan(body).orphans == ()

    def test_a_job_holds_up_the_restart_and_a_later_apply_makes_it(self, node):
        job = node.run_job()
        node.forget_changes()
        left = node.apply(GOOD, allow=RESTART, rollback=BACK).remaining
        assert f"pid {job.pid}" in only_blocker(left).reason
        assert node.changes() == [f"write {FABRIC_CONFIG}"]
        node.state.processes.remove(job)
        assert "reset-gpus" in actions(node.converge(GOOD, allow=RESTART))

    def test_a_value_that_someone_has_changed_since_is_theirs(self, node):
        text = node.machine.text(FABRIC_CONFIG).replace("FABRIC_MODE=1", "FABRIC_MODE=2")
        node.machine.put_file(FABRIC_CONFIG, text)
        node.converge(GOOD, allow=["prune", "restart"])
        assert node.machine.text(FABRIC_CONFIG) == text.replace("NEW_KEY=2\n", "")

    def test_the_package_stays_and_the_hold_goes(self):
        node = board(version="570.133.20")
        _, plan = there_and_back(node, "", GOOD + "hold = true", ["packages", "restart"])
        assert "575.57.08 stays installed, where gpud found 570.133.20" in stays(plan)
        assert node.state.held == []

    def test_a_reset_for_a_rollback_says_that_the_instances_are_new(self):
        node, layout = board(), mig('["3g"]')
        node.converge(GOOD + layout)
        node.converge(BAD + layout, allow=RESTART)
        assert "UUIDs" in stays(node.plan(GOOD + layout, allow=RESTART, rollback=BACK))


def test_the_directory_is_not_left_under_a_slurm_job():
    node = ldap_cases.equip(Node())
    join_slurm(node, "gpu:1")
    node.converge(ldap_cases.Wanted().body)
    scenes.allocate(node.machine, [*held_devices(node)])
    left = node.apply("", allow=RESTART, rollback=BACK).remaining
    assert "jobs keep their users' names" in only_blocker(left).reason
    assert ldap_cases.admitted(node) == {"ana"}


def test_it_is_said_that_a_unit_which_a_boot_has_started_keeps_running(node):
    node.systemctl("disable", NAME)
    node.converge(unit("enabled = true"))
    node.reboot()
    assert "it stays running" in stays(apply_as_shown(node, "", rollback=BACK))


class TestWhatCameBeforeTheEarlierRevision:
    """An entry that stops naming a setting leaves it as it is, and so must a rollback to it."""

    OTHER = file("/etc/other", "x")

    def test_a_unit_keeps_running_until_a_rollback_goes_further_back(self, node):
        node.systemctl("stop", NAME)
        node.converge(unit('state = "running"'))
        there_and_back(node, unit(), unit() + self.OTHER, RESTART)
        assert node.state.units[NAME].active == "active"
        apply_as_shown(node, "", allow=RESTART, rollback=BACK)
        assert node.state.units[NAME].active == "inactive"

    def test_so_does_one_whose_entry_went_while_its_restart_was_pending(self, node):
        node.apply(unit(override="Nice = 1"))
        back = Rollback(node.apply("").remaining.spared)
        assert "remove-drop-in" not in actions(node.plan("", allow=RESTART, rollback=back).steps)

    @pytest.mark.parametrize("mode", [{}, {"mode": "0666"}])
    def test_a_file_has_the_mode_that_it_had_then(self, node, mode):
        node.converge(file("/etc/old", "found", mode="0600"))
        there_and_back(node, file("/etc/old", "found"), file("/etc/old", "new", **mode))
        assert as_it_is(node, "/etc/old") == ("found", 0o600, 1000, 1000)

    def test_fabric_manager_keeps_its_hold_and_gets_no_retired_copy_back(self):
        node, copy = board(), f"{UNITS}/{FABRIC_MANAGER}"
        node.machine.put_file(copy, node.machine.text(f"/lib/systemd/system/{FABRIC_MANAGER}"))
        node.systemctl("daemon-reload")
        consents = ["packages", "restart"]
        node.converge(GOOD + "hold = true\nretire_unit_copy = true\n", allow=consents)
        _, plan = there_and_back(node, GOOD, GOOD + self.OTHER, consents)
        assert [step.resource for step in plan.steps] == ["file[/etc/other]"]
