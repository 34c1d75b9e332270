"""What the daemon does outside its windows."""

from contextlib import suppress

import pytest

from gpud.host.errors import HostError
from gpud.sim import dgx_os, docker
from tests.daemon.test_metrics import metric
from tests.driver import support as drivers
from tests.layouts.support import CONFIG, DAY, ENTRIES, SCHEDULE, Server, policy
from tests.support.node import Crash
from tests.support.scenes import allocate
from tests.work.nodes import holding, join_slurm, laid_out

# It keeps the number of devices, so Slurm's controller need not be told.
SAME_COUNT = SCHEDULE + ENTRIES.replace('["7g"]', '["2g", "2g"]')


def service_file(name):
    return f'[[file]]\npath = "/etc/{name}.conf"\ncontent = "a"\nrestart = "{name}.service"\n'


def with_services(*names):
    node = laid_out(DAY)
    for name in names:
        node.machine.put_file(f"/etc/{name}.conf", "a")
        dgx_os.add_service(node.machine, f"{name}.service")
    return Server(policy("restart", "Sat 02:00") + "".join(map(service_file, names)), node=node)


def restarts(server):
    return [what for what in server.node.changes() if "restart" in what]


def test_outside_a_window_a_file_is_mended_and_its_restart_waits():
    server = with_services("web")
    server.machine.put_file("/etc/web.conf", "drift")
    server.at("13:00")
    assert (server.machine.text("/etc/web.conf"), restarts(server)) == ("a", [])
    assert "closed until 2027-01-09 02:00:00" in server.status
    assert "waits      file[/etc/web.conf]: restart it" in server.status
    assert server.passed.state.endswith("waiting for a window")
    server.at("2027-01-09 01:59:59")
    assert restarts(server) == []
    server.at("2027-01-09 02:00:00")
    assert len(restarts(server)) == 1
    assert "open until 2027-01-09 06:00:00" in server.status


def test_no_further_change_begins_in_a_pass_that_outlasts_its_window():
    server = with_services("one", "two")
    for name in ("one", "two"):
        server.machine.put_file(f"/etc/{name}.conf", "drift")
    server.at("13:00")

    def take_long(what):
        if "restart" in what:
            server.machine.clock += 120

    server.machine.after_change = take_long
    server.at("2027-01-09 05:59:00")
    assert len(restarts(server)) == 1
    assert "waits      file[/etc/two.conf]: restart it" in server.status


def test_an_edit_that_adds_a_window_holds_before_it_is_in_force():
    server = with_services("web")
    server.edit(policy("restart") + service_file("web"))
    server.command()
    server.edit(policy("restart", "Sat 02:00") + service_file("web"))
    server.machine.put_file("/etc/web.conf", "drift")
    server.at("13:00")
    assert (server.machine.text("/etc/web.conf"), restarts(server)) == ("a", [])


def draining_at_night():
    """The drain has begun in a window, which closes at 21:00."""
    node = laid_out(DAY)
    slurm = join_slurm(node, "gpu:3")
    notebook = docker.run(node.machine, "notebook", "0:0")
    server = Server(policy("drain,containers", "20:00", "1h") + SAME_COUNT, node=node)
    allocate(node.machine, holding(node, 4))
    assert (server.at("20:00"), slurm.drained) == (DAY, True)
    return server, slurm, notebook


def test_a_drain_that_outlasts_its_window_is_finished_with_all_its_consents():
    server, slurm, notebook = draining_at_night()
    started = notebook.started
    server.restart_daemon()
    assert (server.at("22:00"), slurm.drained) == (DAY, True)
    slurm.jobs.clear()
    assert server.at("23:00").count("2g") == 2
    assert (slurm.drained, notebook.started > started) == (False, True)
    assert server.machine.text(f"{server.store.folder}/begun.json") is None


def test_work_that_came_after_the_window_closed_is_not_covered():
    server, slurm, _ = draining_at_night()
    server.at("22:00")
    late = docker.run(server.machine, "late", "0:1")
    started = late.started
    slurm.jobs.clear()
    assert (server.at("23:00"), late.started, slurm.drained) == (DAY, started, False)
    assert (server.at("23:30"), slurm.drained) == (DAY, False)
    assert "waits      mig[0]" in server.status


@pytest.mark.parametrize("verb", ["destroy-instance", "create-instance", "make-device-nodes"])
def test_a_switch_that_a_crash_cut_short_is_finished_after_the_window(verb):
    node = laid_out(DAY)
    notebook = docker.run(node.machine, "notebook", "0:0")
    server = Server(policy("containers", "20:00", "1h") + SAME_COUNT, node=node)

    def crash(what):
        if what.startswith(verb):
            raise Crash

    node.machine.after_change = crash
    with suppress(Crash):
        server.at("20:30")
    node.end_faults()
    server.restart_daemon()
    assert restarts(server) == []
    assert server.at("23:00").count("2g") == 2
    assert notebook.holds[0] in {each.computes[0].serial for each in node.gpus[0].instances}


def test_a_driver_that_was_installed_as_the_window_closed_gets_its_reboot():
    site = drivers.racked()
    body = policy("drain,packages,reboot", "20:00", "1h") + drivers.BASE
    server = Server(body, node=site.node)
    allocate(site.node.machine, holding(site.node, 0))
    server.edit(body + drivers.driver())
    server.command()
    server.at("19:00")
    assert site.in_service
    for minute in range(5):
        server.at(f"20:0{minute}")
    assert not site.in_service
    site.slurm.jobs.clear()
    for minute in range(5):
        server.at(f"23:0{minute}")
        site.boot()
    assert (site.works_on(drivers.NEW), site.in_service, site.reboots) == (True, True, 1)


def test_a_process_that_came_after_the_window_closed_is_not_ended():
    node = laid_out(DAY)
    slurm = join_slurm(node, "gpu:3")
    server = Server(policy("drain,kill", "20:00", "1h") + SAME_COUNT, node=node)
    allocate(node.machine, holding(node, 4))
    early = node.run_job(0)
    assert (server.at("20:00"), slurm.drained) == (DAY, True)
    node.state.processes.remove(early)
    late = node.run_job(0)
    slurm.jobs.clear()
    assert (server.at("23:00"), late in node.state.processes) == (DAY, True)


def test_work_that_came_during_the_drain_and_inside_the_window_is_covered():
    server, slurm, _ = draining_at_night()
    docker.run(server.machine, "later", "0:1")
    server.at("20:30")
    slurm.jobs.clear()
    assert server.at("23:00").count("2g") == 2


def test_a_drain_that_someone_has_lifted_is_not_made_again_outside_a_window():
    server, slurm, _ = draining_at_night()
    server.node.host.run(["scontrol", "update", "NodeName=dgx01", "State=RESUME"], 1)
    assert (server.at("22:00"), slurm.drained) == (DAY, False)
    assert "waits      mig[0]" in server.status


def killed_in_its_window(server, verb):
    def crash(what):
        if verb in what:
            raise Crash

    server.machine.put_file("/etc/web.conf", "drift")
    server.machine.after_change = crash
    with pytest.raises(Crash):
        server.at("2027-01-09 05:00")
    server.node.end_faults()
    server.node.forget_changes()
    server.restart_daemon()


def test_a_restart_does_not_count_as_begun_because_its_file_was_written():
    server = with_services("web")
    killed_in_its_window(server, "/etc/web.conf")
    server.at("2027-01-12 12:00")
    assert (restarts(server), "waits" in server.status) == ([], True)


@pytest.mark.parametrize("way", ["apply", "report"])
def test_a_change_that_has_ended_behind_the_daemons_back_leaves_no_consent(way):
    server = with_services("web")
    killed_in_its_window(server, "restart")
    if way == "apply":
        server.command()
    else:
        text = server.machine.text(CONFIG)
        server.machine.put_file(CONFIG, text.replace("[policy]", '[policy]\nmode = "report"'))
        server.at("2027-01-10 12:00")
        server.machine.put_file(CONFIG, text)
    server.machine.put_file("/etc/web.conf", "drift")
    server.at("2027-01-12 12:00")
    assert (server.machine.text("/etc/web.conf"), restarts(server)) == ("a", [])


def test_what_is_harmless_is_mended_while_another_change_is_being_finished():
    server = with_services("web", "other")
    killed_in_its_window(server, "restart")
    server.machine.put_file("/etc/other.conf", "drift")
    server.at("2027-01-09 07:00")
    assert (server.machine.text("/etc/other.conf"), restarts(server)) == ("a", [])
    assert "waits      file[/etc/other.conf]: restart it" in server.status


def test_a_layout_that_comes_due_does_not_call_off_the_drivers_change():
    site = drivers.racked()
    both = drivers.LAYOUT + 'layout = ["day", "night"]\n[fabricmanager]\n'
    body = policy("drain,packages,reboot", "18:00", "1h") + SCHEDULE + both
    server = Server(body, node=site.node)
    allocate(site.node.machine, holding(site.node, 0))
    server.edit(body + drivers.driver())
    server.command()
    for clock in ("18:00", "18:01", "18:02", "20:00"):
        server.at(clock)
    site.slurm.jobs.clear()
    for minute in range(5):
        server.at(f"23:0{minute}")
        site.boot()
    assert (site.works_on(drivers.NEW), site.in_service, site.reboots) == (True, True, 1)


def test_the_metrics_tell_the_layout_and_a_node_that_only_waits_for_a_window():
    node = laid_out(DAY)
    docker.run(node.machine, "notebook", "0:0")
    body = policy("containers", "Sat 02:00") + 'metrics_dir = "/var/lib/textfiles"\n' + SAME_COUNT
    server = Server(body, node=node)
    server.at("20:00")
    assert [metric(server, name) for name in ("in_sync", "awaits_window")] == [0, 1]
    assert metric(server, "layout", layout="night", by="schedule") == 1
    node.run_job(4)
    server.at("21:00")
    assert [metric(server, name) for name in ("in_sync", "awaits_window")] == [0, 0]


def test_a_driver_that_a_crash_cut_short_is_put_back_whole_after_the_window():
    site = drivers.racked()
    body = policy("drain,packages,reboot", "20:00", "1h") + drivers.BASE
    server = Server(body, node=site.node)
    server.edit(body + drivers.driver())
    server.command()

    def crash(what):
        if what.startswith("uninstall"):
            raise Crash

    site.node.machine.after_change = crash
    with pytest.raises(Crash):
        server.at("20:00")
    site.node.end_faults()
    for minute in range(3):
        server.at(f"23:0{minute}")
    assert (site.works_on(drivers.OLD), site.in_service) == (True, True), server.status


def test_no_consent_is_used_where_its_beginning_cannot_be_written_down():
    server = with_services("web")
    server.machine.put_file("/etc/web.conf", "drift")

    def full(what):
        if "begun.json" in what:
            raise HostError("no space left on device", "free some")

    server.machine.before_change = full
    server.at("2027-01-09 03:00")
    assert (server.machine.text("/etc/web.conf"), restarts(server)) == ("a", [])
    assert "no space left on device" in server.status
