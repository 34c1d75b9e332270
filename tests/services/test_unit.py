"""[[unit]], on the simulated systemd."""

from contextlib import suppress

import pytest

from gpud.sim import dgx_os
from gpud.system.systemd import dropins
from tests.config.test_file import only_error
from tests.support.node import Crash, Node, actions, mig, only_blocker

NAME = "demo.service"
DROP_IN = f"/etc/systemd/system/{NAME}.d/90-gpud.conf"
RESTART = ["restart"]


def unit(keys="", override=None, name="demo"):
    table = f"override.Service = {{ {override} }}\n" if override else ""
    return f'[[unit]]\nname = "{name}"\n{keys}\n{table}'


@pytest.fixture
def node():
    node = Node()
    dgx_os.add_service(node.machine, NAME)
    return node


def running_with(node, key):
    assert node.state.units[NAME].active == "active"
    return node.state.units[NAME].started_with.get(key)


def test_commands_replace_the_vendors_and_other_lists_add_to_them(node):
    override = 'ExecStart = "/bin/other %i", Environment = ["A=1", "B=2"], CPUQuota = "50%"'
    node.converge(unit(override=override), allow=RESTART)
    assert node.machine.text(DROP_IN).splitlines()[1:] == [
        *("[Service]", "CPUQuota=50%", "Environment=A=1", "Environment=B=2"),
        *("ExecStart=", "ExecStart=/bin/other %%i"),
    ]
    assert running_with(node, "ExecStart") == ["/bin/other %i"]
    assert running_with(node, "Environment") == ["VENDOR=1", "A=1", "B=2"]
    node.converge(unit(override='Environment = ["", "A=1"]'), allow=RESTART)
    assert running_with(node, "Environment") == ["A=1"]


def test_several_units_share_one_reload_and_enabling_needs_none(node):
    dgx_os.add_service(node.machine, "other.service", running=False)
    node.converge(unit("enabled = true", name="other"))
    assert node.changes() == ["enable other.service"]
    node.converge(
        unit(override="Nice = 1") + unit('state = "running"', "Nice = 2", "other"), allow=RESTART
    )
    assert node.changes("daemon-reload", "restart", "start") == [
        "daemon-reload",
        f"restart {NAME}",
        "start other.service",
    ]


def test_settings_that_systemd_itself_acts_on_need_no_restart(node):
    node.converge(unit('override.Unit = { Description = "x" }', 'Restart = "always"'))
    assert node.changes("restart") == []


def test_without_consent_the_restart_stays_owed_until_someone_makes_it(node):
    body = unit(override="Nice = 5")
    for _ in range(2):
        assert "--allow restart" in only_blocker(node.apply(body).remaining).fix
    assert (node.changes("daemon-reload", "restart"), running_with(node, "Nice")) == (
        ["daemon-reload"],
        None,
    )
    node.systemctl("restart", NAME)
    assert node.converge(body, allow=RESTART) == []
    assert node.store.load_ledger().pending == {}


def test_a_unit_that_restarted_before_the_reload_is_restarted_again(node):
    def crash(what):
        if what == "daemon-reload":
            raise Crash

    node.machine.before_change = crash
    with suppress(Crash):
        node.apply(unit(override="Nice = 5"), allow=RESTART)
    node.end_faults()
    node.systemctl("restart", NAME)
    node.converge(unit(override="Nice = 5"), allow=RESTART)
    assert running_with(node, "Nice") == ["5"]


def test_a_deleted_drop_in_is_put_back_without_a_restart(node):
    node.converge(unit(override="Nice = 5"), allow=RESTART)
    del node.state.files[DROP_IN]
    assert actions(node.converge(unit(override="Nice = 5"))) == [
        "check-drop-in",
        "write-drop-in",
        "daemon-reload",
        "check-unit",
    ]


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("Nicee = 1", "Unknown key 'Nicee'"),
        ('ExecStart = ["/bin/a", "/bin/b"]', "more than one ExecStart"),
        ('ExecStart = "/bin/false"', "could not restart it"),
    ],
)
def test_a_refused_drop_in_leaves_the_old_one_in_force(node, override, said):
    node.converge(unit(override="Nice = 5"), allow=RESTART)
    before = node.machine.text(DROP_IN)
    assert said in only_blocker(node.apply(unit(override=override), allow=RESTART).remaining).reason
    assert (node.machine.text(DROP_IN), running_with(node, "Nice")) == (before, ["5"])
    assert node.converge(unit(override="Nice = 5")) == []


def test_without_systemd_analyze_the_load_state_catches_it_before_any_restart(node):
    node.host.has_program = lambda name: name == "systemctl"
    left = node.apply(unit(override='ExecStart = ["/bin/a", "/bin/b"]'), allow=RESTART).remaining
    assert "bad-setting" in only_blocker(left).reason
    assert (node.machine.text(DROP_IN), node.changes("restart")) == (None, [])
    assert node.state.units[NAME].settings["ExecStart"] == ["/usr/bin/demo"]


@pytest.mark.parametrize(
    ("later", "defeated"),
    [
        ("Nice=9", True),
        ("Nice=5", False),
        ("Environment=", True),
        ("Environment=A=2", True),
        ("Environment=Z=2", False),
    ],
)
def test_a_later_drop_in_is_reported_if_it_defeats_ours(node, later, defeated):
    node.machine.put_file(f"/etc/systemd/system/{NAME}.d/override.conf", f"[Service]\n{later}\n")
    node.systemctl("daemon-reload")
    left = node.apply(unit(override='Nice = 5, Environment = "A=1"'), allow=RESTART).remaining
    assert ["override.conf" in why.reason for _, why in left.blocked] == [True] * defeated


def test_a_mask_is_a_veto(node):
    node.systemctl("stop", NAME)
    node.state.masked.append(NAME)
    assert "is masked" in only_blocker(node.apply(unit('state = "running"')).remaining).reason
    assert node.plan(unit('state = "stopped"\nenabled = false')).converged
    assert node.changes() == []


def test_what_cannot_be_done_blocks_only_that_unit(node):
    node.machine.put_file("/lib/systemd/system/static.service", "[Service]\nExecStart=/bin/a\n")
    body = (
        unit("enabled = true", name="static")
        + unit("enabled = true", name="none")
        + unit("enabled = false")
    )
    assert [why.reason for _, why in node.apply(body).remaining.blocked] == [
        "there is no unit none.service",
        "static.service is static, so it cannot be enabled",
    ]
    assert node.changes() == [f"disable {NAME}"]


def test_stopping_needs_consent(node):
    assert node.apply(unit('state = "stopped"')).remaining.blocked
    assert actions(node.converge(unit('state = "stopped"'), allow=RESTART)) == ["stop-unit"]


def test_a_stop_that_is_called_off_leaves_the_restart_owed(node):
    assert node.apply(unit('state = "stopped"', "Nice = 5")).remaining.blocked
    assert actions(node.converge(unit(override="Nice = 5"), allow=RESTART)) == ["restart-unit"]
    assert running_with(node, "Nice") == ["5"]


def test_a_stop_takes_the_place_of_the_restart(node):
    done = actions(node.converge(unit('state = "stopped"', "Nice = 5"), allow=RESTART))
    assert (done[-1], "restart-unit" in done) == ("stop-unit", False)
    assert node.store.load_ledger().pending == {}


def test_an_orphans_drop_in_goes_only_with_prune_and_the_unit_keeps_running(node):
    node.converge(unit('state = "running"', "Nice = 5"), allow=RESTART)
    assert [each.resource for each in node.apply("").remaining.orphans] == [f"unit[{NAME}]"]
    assert node.machine.text(DROP_IN)
    node.converge("", allow=["prune", "restart"])
    assert (node.machine.text(DROP_IN), running_with(node, "Nice")) == (None, None)
    assert not node.store.load_ledger().records


def test_without_systemd_units_fail_and_files_and_mig_still_work(node):
    node.state.systemd = False
    body = unit() + '[[file]]\npath = "/etc/x"\ncontent = ""\nrestart = "demo"\n' + mig('"7g"')
    assert only_blocker(node.apply(body).remaining).reason == "systemd is not running here"
    assert (node.machine.text("/etc/x"), node.layout()) == ("", "7g.141gb@0")


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (unit(override='Nice = "1\\nUser=root"'), "line break"),
        (unit(override="Nice = '1\\'"), "backslash"),
        (unit(override='"Nice\\nUser" = 1'), "not spelt as systemd's keys are"),
        (unit("override = { Nice = 1 }"), "keys belong to a section"),
        (unit('override.Unit = { After = "" }'), "can only add to After"),
        (unit('override.Install = { WantedBy = "x" }'), "cannot set [Install]"),
        (unit(name="../x"), "not a unit name"),
        (unit(name="getty@.service"), "is a template"),
        (unit(name="nvidia-fabricmanager"), "[fabricmanager]"),
        (unit() + unit(name=NAME), f"both claim {NAME}"),
        (unit() + f'[[file]]\npath = "{DROP_IN}"\ncontent = ""', f"both claim {DROP_IN}"),
    ],
)
def test_bad_entries(body, said):
    assert said in only_error(body)[1]


def test_a_restart_names_the_units_that_go_with_it(node):
    dgx_os.add_service(node.machine, "b.service", requires=NAME)
    approved = node.plan(unit(override="Nice = 5"), allow=RESTART)
    assert approved.steps[-1].reason.endswith("systemd also stops b.service")
    dgx_os.add_service(node.machine, "c.service", requires="b.service")
    left = node.apply(unit(override="Nice = 5"), allow=RESTART, approved=approved).remaining
    assert only_blocker(left).reason.endswith("did not show that this disrupts c.service")


def test_limits_on_a_slice_need_no_restart():
    assert dropins.process_settings("[Slice]\nMemoryMax=90%") == dropins.process_settings(None)


def test_a_restart_consented_to_later_still_falls_back_on_the_working_drop_in(node):
    node.converge(unit(override="Nice = 5"), allow=RESTART)
    node.apply(unit(override="Nice = 6"), trigger="daemon")
    broken = unit(override='ExecStart = "/bin/false"')
    node.apply(broken, trigger="daemon")
    assert node.apply(broken, allow=RESTART).remaining.failed
    assert running_with(node, "Nice") == ["5"]


def test_the_daemon_does_not_keep_bouncing_a_unit_for_a_change_it_had_to_undo(node):
    for _ in range(30):
        left = node.apply(
            unit(override='ExecStart = "/bin/false"'), allow=RESTART, trigger="daemon"
        ).remaining
        node.host.sleep(3600)
    assert len(node.changes("restart")) == 1
    assert "not trying again unattended" in only_blocker(left).reason


def test_a_unit_that_a_package_upgrade_has_stopped_is_left_until_that_is_over(node):
    node.systemctl("stop", NAME)
    node.state.locks["/var/lib/dpkg/lock"] = 7
    assert only_blocker(node.apply(unit('state = "running"')).remaining).waiting
    assert node.changes() == []
