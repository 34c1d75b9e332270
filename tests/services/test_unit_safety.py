"""Units that take the node down, services that die, oneshots, and what a drop-in takes away."""

from contextlib import suppress
from itertools import count

import pytest

from gpud.host.errors import HostError
from gpud.sim import dgx_os
from gpud.system.systemd import dropins
from tests.config.test_file import only_error
from tests.services.test_unit import DROP_IN, NAME, RESTART, running_with, unit
from tests.support.node import Crash, Node, actions, mig, only_blocker, parse

RUNNING, STOPPED = 'state = "running"', 'state = "stopped"'
WAYS_DOWN = [
    *(f"{name}.target" for name in ("reboot", "poweroff", "halt", "kexec", "soft-reboot", "exit")),
    *(f"{name}.target" for name in ("suspend", "hibernate", "hybrid-sleep", "sleep", "rescue")),
    *(f"{name}.target" for name in ("emergency", "shutdown", "final", "umount", "ctrl-alt-del")),
    *("runlevel0.target", "runlevel1.target", "runlevel6.target", "reboot.TARGET", "emergency"),
    *("systemd-reboot", "systemd-poweroff.service", "systemd-suspend-then-hibernate"),
]


@pytest.fixture
def node():
    node = Node()
    dgx_os.add_service(node.machine, NAME)
    return node


def file(content, restart="demo"):
    return (
        f'[[file]]\npath = "/etc/default/{restart}"\ncontent = "{content}"\nrestart = "{restart}"\n'
    )


@pytest.mark.parametrize("name", WAYS_DOWN)
def test_a_way_down_may_be_kept_off_but_not_started(name):
    for keys in RUNNING, "enabled = true":
        assert "takes the node down" in only_error(unit(keys, name=name))[1]
    parse(unit(f"{STOPPED}\nenabled = false", name=name))


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (unit(STOPPED, name="user.slice"), "ends every process"),
        (unit(STOPPED, name="dbus"), "cannot work without"),
        (unit(STOPPED, name="dbus.socket"), "cannot work without"),
        (unit(STOPPED, name="sysinit.target"), "cannot work without"),
        (unit("gpu_monitor = true", name="dbus"), "cannot work without"),
        (file("", "dbus"), "cannot work without"),
        (file("", "systemd-reboot"), "takes the node down"),
        (unit('override.Unit.Wants = "a.service reboot.target"'), "remove Wants=reboot.target"),
        (unit('append.Unit.OnFailure = ["a.service", "halt.target"]'), "OnFailure=halt.target"),
        (unit('override.Timer.Unit = "poweroff.target"', name="a.timer"), "Unit=poweroff.target"),
        (unit('append.Unit.Conflicts = "basic.target"'), "cannot work without"),
        (unit('override.Unit.SuccessAction = "exit"'), "remove SuccessAction=exit"),
        (unit(override='StartLimitAction = "reboot-force"'), "StartLimitAction=reboot-force"),
        (unit('override.Unit.OnFailureJobMode = "isolate"'), "stop every other unit"),
        ('[fabricmanager]\noverride.Unit.FailureAction = "reboot"', "FailureAction=reboot"),
        (unit('append.Service.Restart = "always"'), "set it in `override`"),
        (unit('append.Service.ExecStartPre = ["", "/a"]'), "to clear it, use `override`"),
        (unit('append.service.ExecStop = "/a"', 'ExecStop = "/b"'), "in `override` too"),
        (unit('state = "absent"\nappend.Service.ExecStop = "/a"'), "removes the drop-in"),
        (
            '[[fabricmanager]]\nappend.Service.ExecStop = "/a"\n'
            '[[fabricmanager]]\noverride.Service.ExecStop = "/b"',
            "in `override` too",
        ),
    ],
)
def test_refused(body, said):
    assert said in only_error(body)[1]


@pytest.mark.parametrize(
    "body",
    [
        unit('override.Unit = { Conflicts = "shutdown.target", Before = "reboot.target" }'),
        unit('override.Unit = { FailureAction = "none", OnFailure = "reboot-notice.service" }'),
        unit('override.Unit.JobTimeoutAction = "reboot-force"', name="reboot.target"),
        unit('override.Slice.MemoryMax = "90%"', name="user.slice"),
        unit(f"{RUNNING}\nenabled = true", name="dbus"),
        unit(STOPPED, name="graphical.target"),
        unit(RUNNING, name="nvidia-suspend"),
    ],
)
def test_harmless_neighbours_stay_valid(body):
    assert len(parse(body).desired("dgx01").entries) == 1


@pytest.mark.parametrize("edge", ["Wants=reboot.target", "SuccessAction=reboot-force"])
def test_a_vendors_dependency_that_leads_to_a_reboot_blocks_the_start(node, edge):
    node.machine.put_file("/lib/systemd/system/reboot.target", "[Unit]\n")
    dgx_os.add_service(node.machine, "b.service", running=False, edges=edge)
    dgx_os.add_service(node.machine, "a.service", running=False, requires="b.service")
    left = node.apply(unit(RUNNING, name="a"), allow=RESTART).remaining
    assert "would also start reboot.target" in only_blocker(left).reason
    assert node.changes() == []


def test_new_settings_for_dbus_are_written_and_wait_for_a_reboot(node):
    dgx_os.add_service(node.machine, "dbus.service")
    body = unit(override="Nice = 1", name="dbus")
    assert "reboot once" in only_blocker(node.apply(body, allow=RESTART).remaining).fix
    assert node.changes("restart", "daemon-reload") == ["daemon-reload"]
    node.reboot()
    assert node.converge(body) == []


@pytest.mark.parametrize("policy", ["no", "always"])
@pytest.mark.parametrize("status", [0, 1])
def test_a_service_that_dies_after_its_restart_gets_its_old_file_back(node, policy, status):
    own = unit(override=f'Restart = "{policy}"')
    node.converge(own + file("good"), allow=RESTART)
    outcome = node.apply(own + file(f"sleep 3; exit {status}"), allow=RESTART)
    assert outcome.approved.steps[-1].reason.endswith("it must then stay up for 5 s")
    assert "did not stay up" in only_blocker(outcome.remaining).reason
    assert [(each.step.action, bool(each.error)) for each in outcome.results] == [
        ("write-file", False),
        ("restart-unit", True),
    ]
    assert node.machine.text("/etc/default/demo") == "good"
    assert running_with(node, "/etc/default/demo") == ["good"]


def test_every_service_that_one_file_broke_is_brought_back(node):
    dgx_os.add_service(node.machine, "b.service", running=False)
    node.machine.put_file(
        "/etc/systemd/system/b.service.d/site.conf",
        "[Service]\nEnvironmentFile=/etc/default/demo\n",
    )
    node.converge(file("good"), allow=RESTART)
    node.systemctl("daemon-reload")
    node.systemctl("start", "b.service")
    bad = file("sleep 3; exit 1").replace('restart = "demo"', 'restart = ["demo", "b"]')
    assert sum(bool(each.error) for each in node.apply(bad, allow=RESTART).results) == 2
    node.host.sleep(10)
    assert [node.state.units[name].active for name in (NAME, "b.service")] == ["active"] * 2
    assert node.converge(file("good")) == []


def running(command):
    return unit(override=f'ExecStart = "{command}"')


@pytest.mark.parametrize(
    ("body", "command"),
    [
        (file, "crash\\n"),
        (file, "sleep 3; exit 1"),
        (running, "/bin/false"),
        (running, "/bin/sh -c 'sleep 3; exit 1'"),
    ],
)
def test_killed_at_any_change_it_never_calls_the_service_that_it_broke_in_sync(body, command):
    found_dead = 0
    for moment in count(1):
        node = Node()
        dgx_os.add_service(node.machine, NAME)
        node.converge(body("/bin/good"), allow=RESTART)
        node.crash_after(moment)
        with suppress(Crash):
            node.apply(body(command), allow=RESTART)
            break
        node.host.sleep(10)
        if node.systemctl("show", "-p", "ActiveState", NAME).stdout == "ActiveState=failed\n":
            found_dead += 1
            for text in (body(command), body("/bin/good")):
                left = node.apply(text, allow=RESTART).remaining
                assert "has failed to start since" in only_blocker(left).reason
            node.systemctl("start", NAME)
            node.converge(body("/bin/good"), allow=RESTART)
    assert found_dead > 1


def test_a_service_that_dies_after_its_start_loses_the_new_drop_in(node):
    node.systemctl("stop", NAME)
    left = node.apply(unit(RUNNING, "ExecStart = \"/bin/sh -c 'sleep 3; exit 1'\"")).remaining
    assert "did not stay up: it has failed (exit-code)" in only_blocker(left).reason
    assert node.machine.text(DROP_IN) is None


def test_many_restarts_share_one_wait_and_only_the_one_that_died_is_put_back(node):
    names = [f"s{number}" for number in range(6)]
    for name in names:
        dgx_os.add_service(node.machine, f"{name}.service")
    body = "".join(file("sleep 3; exit 1" if name == "s2" else "new", name) for name in names)
    began = node.host.now()
    outcome = node.apply(body, allow=RESTART)
    assert 5 <= node.host.now() - began < 6
    assert [*outcome.failures] == ["file[/etc/default/s2]"]
    kept = [name for name in names if node.machine.text(f"/etc/default/{name}")]
    assert kept == ["s0", "s1", "s3", "s4", "s5"]


@pytest.mark.parametrize("hours", [-8, 8])
def test_setting_the_clock_does_not_cut_the_wait_short(node, hours):
    def set_the_clock(what):
        if what == f"restart {NAME}":
            node.machine.clock_error = hours * 3600

    dgx_os.add_service(node.machine, "a.service")
    node.machine.after_change = set_the_clock
    began = node.host.monotonic()
    waits, sleep = [], node.host.sleep
    node.host.sleep = lambda seconds: (waits.append(seconds), sleep(seconds))
    node.apply(file("new", "a") + file("new"), allow=RESTART)
    assert waits[0] == pytest.approx(5, abs=1)
    assert node.host.monotonic() - began < 6


def test_a_later_step_that_restarts_it_again_is_not_taken_for_its_death(node):
    dgx_os.add_service(node.machine, "a.service", requires=NAME)
    node.converge(file("new", "a") + file("new"), allow=RESTART)
    assert node.changes("restart") == ["restart a.service", f"restart {NAME}"]


def test_a_monitor_that_resumes_is_not_watched(node):
    dgx_os.add_monitors(node.machine)
    done = node.converge(unit(RUNNING, name="nvidia-dcgm") + mig('"7g"'))
    watches = {step.resource: step.watch for step in done if step.action == "start-unit"}
    assert watches["unit[nvidia-dcgm.service]"] is None


def add_job(node, command="/bin/job", more=""):
    text = f"[Service]\nType=oneshot\nExecStart={command}\n{more}\n"
    node.machine.put_file(
        "/lib/systemd/system/job.service", f"{text}[Install]\nWantedBy=multi-user.target\n"
    )
    return unit(RUNNING, name="job")


@pytest.mark.parametrize("command", ["/bin/job", "/bin/sh -c 'sleep 600; exit 0'"])
def test_a_oneshot_runs_once_in_each_boot(node, command):
    body = add_job(node, command)
    for boot in 1, 2:
        for _ in range(4):
            left = node.apply(body, trigger="daemon").remaining
            assert not left.failed
            node.host.sleep(400)
        assert left.converged
        assert node.changes("start") == ["start job.service"] * boot
        node.reboot()


def test_a_oneshot_that_the_boot_ran_is_not_run_again(node):
    body = add_job(node)
    node.systemctl("enable", "job.service")
    node.reboot()
    assert node.converge(body) == []


def test_a_oneshot_that_failed_is_not_taken_for_done(node):
    body = add_job(node, "/bin/false")
    assert node.apply(body).remaining.failed
    node.systemctl("reset-failed", "job.service")
    assert actions(node.plan(body).steps) == ["start-unit"]


def test_a_oneshot_that_remains_is_started_again_after_a_stop(node):
    body = add_job(node, more="RemainAfterExit=yes")
    node.converge(body)
    node.systemctl("stop", "job.service")
    assert actions(node.converge(body)) == ["start-unit"]


@pytest.fixture
def site_drop_in(node):
    path = f"/etc/systemd/system/{NAME}.d/10-site.conf"
    text = (
        'ExecStartPre=/gone\nExecStartPre=\nExecStartPre=/a\nExecStartPre=/b\nEnvironment="K=a b"'
    )
    node.machine.put_file(path, f"[Service]\n{text}\n")
    node.systemctl("daemon-reload")
    return path


def test_the_plan_names_what_an_override_drops_but_no_secret(node, site_drop_in):
    body = unit(override='ExecStartPre = ["/b", "/c"], Environment = ["", "A=1"], ExecStop = "/d"')
    [write] = [step for step in node.plan(body).steps if step.action == "write-drop-in"]
    assert write.reason.partition("; this drops ")[2].split(", ") == [
        f"Environment=VENDOR of /lib/systemd/system/{NAME}",
        f"Environment=K of {site_drop_in}",
        f"ExecStartPre=/a of {site_drop_in}",
    ]


def test_append_keeps_the_other_commands(node, site_drop_in):
    done = node.converge(unit('append.Service.ExecStartPre = "/c"', "Nice = 1"), allow=RESTART)
    assert running_with(node, "ExecStartPre") == ["/a", "/b", "/c"]
    assert not any("drops" in step.reason for step in done)


def test_an_appended_conflict_is_named_before_systemd_has_read_it(node):
    dgx_os.add_service(node.machine, "a.service", running=False)
    body = unit(f'{RUNNING}\nappend.Unit.Conflicts = "{NAME}"', name="a")
    assert node.plan(body, allow=RESTART).steps[-1].reason.endswith(f"also stops {NAME}")


def test_export_tells_appended_commands_from_replaced_ones():
    body = unit('append.Service.ExecStartPre = "/a"', 'ExecStart = "/b", ExecStop = "", Nice = 1')
    [entry] = parse(body).desired("dgx01").entries
    assert dropins.as_tables(entry.dropin) == {
        "append": {"Service": {"ExecStartPre": ["/a"]}},
        "override": {"Service": {"ExecStart": ["/b"], "ExecStop": [""], "Nice": ["1"]}},
    }


@pytest.mark.parametrize(("override", "nice"), [("", None), ("Nice = 2", ["2"])])
def test_a_restart_that_came_before_the_reload_does_not_count(node, override, nice):
    def refuse_the_reload(what):
        if what == "daemon-reload":
            raise HostError("injected refusal", "none")

    node.converge(unit(override="Nice = 1") + file("old"), allow=RESTART)
    body = unit(override=override) + file("new")
    node.machine.before_change = refuse_the_reload
    node.apply(body, allow=RESTART)
    node.end_faults()
    node.converge(body, allow=RESTART)
    assert node.state.units[NAME].started_with.get("Nice") == nice
