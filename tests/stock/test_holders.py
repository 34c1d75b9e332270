"""What has the GPUs open on a node as it comes: nvidia_drm, and the monitors."""

from contextlib import suppress

import pytest

from gpud.config.problems import ConfigError
from gpud.host.errors import HostError
from gpud.sim import dgx_os, docker
from tests.adopt.shell import gpud
from tests.support.node import A100, H200, Crash, Node, mig, only_blocker, parse

DEEPOPS = "docker.dcgm-exporter.service"
EXPORTER = "/usr/bin/dcgm-exporter"
IN_DOCKER = "/usr/bin/docker run --rm --gpus all --name %n dcgm-exporter"
MONITORS = {
    "nvidia-dcgm.service": "",
    "dcgm.service": "",
    "cuda-dcgm.service": "",
    "nvidia-dcgm-exporter.service": EXPORTER,
    "dcgm-exporter.service": EXPORTER,
    DEEPOPS: IN_DOCKER,
}
OURS = '[[unit]]\nname = "watch"\ngpu_monitor = true\n'
WHOLE = mig('["7g"]')
RESTART = "[fabricmanager]\nconfig = { LOG_LEVEL = 1 }"


def with_drm(*, modeset):
    node = Node(A100, nvswitches=6)
    node.state.modules.append("nvidia_drm")
    node.state.drm_modeset = modeset
    return node


def watched(name, command, model=A100):
    node = Node(model, model, nvswitches=6)
    dgx_os.add_service(node.machine, name, command=command)
    assert node.state.processes[-1].unit == name
    return node


def runs(node, name):
    return any(process.unit == name for process in node.state.processes)


@pytest.mark.parametrize("file", [WHOLE, RESTART], ids=["mode", "fabric"])
class TestDrm:
    def test_without_modeset_it_is_not_in_the_way(self, file):
        with_drm(modeset=False).converge(file, allow=["restart"])

    @pytest.mark.parametrize("driver", ["575.57.08", "595.45.04"])
    def test_with_modeset_it_blocks_on_any_driver(self, file, driver):
        node = with_drm(modeset=True)
        node.state.driver = node.state.driver_on_disk = driver
        node.state.packages = dict.fromkeys(node.state.packages, f"{driver}-1")
        blocker = only_blocker(node.apply(file, allow=["restart"]).remaining)
        assert "nvidia_drm has open" in blocker.reason
        assert blocker.fix.startswith("once no one uses a display")
        assert node.changes("stop", "reset", "set-mig-mode") == []

    @pytest.mark.parametrize("answer", [HostError("Permission denied", "run as root"), None, b""])
    def test_a_modeset_that_cannot_be_read_is_not_taken_for_off(self, file, answer):
        node = with_drm(modeset=False)
        read = node.host.read

        def unreadable(path, limit=-1):
            if not path.endswith("/modeset"):
                return read(path, limit)
            if isinstance(answer, HostError):
                raise answer
            return answer

        node.host.read = unreadable
        assert "may have open" in only_blocker(node.plan(file, allow=["restart"])).reason


@pytest.mark.parametrize(("name", "command"), MONITORS.items())
@pytest.mark.parametrize("file", [WHOLE, RESTART], ids=["mode", "fabric"])
def test_each_known_monitor_is_paused_by_its_unit_and_brought_back(name, command, file):
    node = watched(name, command)
    node.converge(file, allow=["restart"] if file == RESTART else [])
    assert [what for what in node.changes() if name in what] == [f"stop {name}", f"start {name}"]
    assert runs(node, name)


def test_an_exporter_stops_before_dcgm_and_starts_after_it():
    exporter, dcgm = "nvidia-dcgm-exporter.service", "nvidia-dcgm.service"
    node = watched(dcgm, "")
    dgx_os.add_service(node.machine, exporter, command=EXPORTER)
    node.converge(WHOLE)
    order = [f"stop {exporter}", f"stop {dcgm}", f"start {dcgm}", f"start {exporter}"]
    assert node.changes("stop", "start") == order


def test_an_alias_is_paused_once_under_the_real_name():
    node = watched("nvidia-dcgm.service", "")
    run = node.host.run

    def with_alias(argv, *args, **options):
        words = ["nvidia-dcgm.service" if word == "dcgm.service" else word for word in argv]
        return run(words, *args, **options)

    node.host.run = with_alias
    paused = [step.resource for step in node.converge(WHOLE) if step.action == "stop-unit"]
    assert paused == ["unit[nvidia-dcgm.service]"]


@pytest.mark.parametrize("reboots", [False, True])
def test_the_exporters_container_comes_back_after_a_crash_at_any_point(reboots):
    for moment in range(1, 25):
        node = watched(DEEPOPS, IN_DOCKER)
        node.state.enabled.remove(DEEPOPS)
        node.crash_after(moment)
        with suppress(Crash):
            node.apply(WHOLE)
        node.end_faults()
        if reboots and not runs(node, DEEPOPS):
            node.reboot()
            node.restore()
        else:
            node.converge(WHOLE)
        assert [each.name for each in node.state.containers if each.pid] == [DEEPOPS], moment


def test_a_monitor_that_does_not_start_again_takes_nothing_back_and_is_tried_again():
    node = watched(DEEPOPS, IN_DOCKER, H200)
    node.machine.put_file("/etc/default/docker.dcgm-exporter", "crash\n")
    node.set_layout("3g.71gb@0")
    assert node.apply(mig("{}")).remaining.failed
    assert node.layout() == ""
    node.machine.put_file("/etc/default/docker.dcgm-exporter", "")
    node.converge(mig("{}"))
    assert runs(node, DEEPOPS)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (IN_DOCKER, "dcgm-exporter"),
        (EXPORTER, DEEPOPS),
        (IN_DOCKER.replace("%n", "other"), DEEPOPS),
        (IN_DOCKER.replace("%n", "other"), "other"),
    ],
    ids=["a similar name", "no client", "another client", "not the unit's name"],
)
def test_no_other_container_is_taken_for_the_monitors(command, name):
    node = watched(DEEPOPS, command, H200)
    if name != "other":
        docker.run(node.machine, name, "all").auto_remove = True
    left = node.apply(WHOLE, allow=["containers"]).remaining
    reasons = [blocker.reason for _, blocker in left.blocked]
    assert any(f"container {name} (device=all) has --rm" in reason for reason in reasons)
    assert node.changes() == []


@pytest.mark.parametrize("name", ["nvidia-dcgm.service", DEEPOPS])
def test_a_monitor_that_computes_on_another_gpu_is_not_paused(name):
    node = watched(name, MONITORS[name])
    load_test = node.run_job(gpu=1)
    if name == DEEPOPS:
        docker.adopt(node.state.containers[0], load_test)
    else:
        load_test.unit = name
    assert node.apply(WHOLE, allow=["containers"]).remaining.blocked
    assert node.changes() == []


@pytest.mark.parametrize("command", [EXPORTER, IN_DOCKER])
def test_a_site_names_a_monitor_of_its_own(command):
    node = watched("watch.service", command)
    assert node.plan(WHOLE).blocked
    node.converge(WHOLE + OURS + 'state = "running"')
    assert node.changes("stop", "start") == ["stop watch.service", "start watch.service"]


def test_the_blocker_names_an_unknown_service_and_the_key_but_not_for_one_that_runs_work():
    blocker = only_blocker(watched("watch.service", EXPORTER).plan(WHOLE))
    assert "root) of watch.service" in blocker.reason
    assert "if watch.service only watches the GPUs" in blocker.fix
    assert "gpu_monitor = true" in blocker.fix
    assert "ends everything that runs in that unit" in blocker.fix
    assert "gpu_monitor" not in only_blocker(watched("cron.service", EXPORTER).plan(WHOLE)).fix


def test_restore_pauses_the_sites_monitor_even_if_the_file_has_broken_since(tmp_path):
    node, file = watched("watch.service", EXPORTER, H200), tmp_path / "cluster.toml"
    file.write_text(f"version = 1\n{WHOLE}{OURS}")
    gpud(node, "apply", "--yes", "-c", file)
    for _ in range(2):
        node.reboot()
        node.forget_changes()
        gpud(node, "restore", "-c", file)
        paused = ["stop watch.service", "start watch.service --no-block"]
        assert (node.changes("stop", "start"), node.layout()) == (paused, "7g.141gb@0")
        file.write_text("broken")


@pytest.mark.parametrize("name", ["docker", "slurmd.service", "a.timer", "nvidia-mig-manager"])
def test_what_is_no_monitor_cannot_be_named_as_one(name):
    with pytest.raises(ConfigError, match=r"remove `gpu_monitor`|only a service"):
        parse(OURS.replace("watch", name))


@pytest.mark.parametrize(
    "name",
    ["jupyterhub", "jupyter-alice", "slurmd@n1", "user@1000", "snap.docker.dockerd", "rke2-agent"],
)
def test_what_runs_work_is_known_under_its_other_names(name):
    assert "gpu_monitor" not in only_blocker(watched(f"{name}.service", EXPORTER).plan(WHOLE)).fix
    with pytest.raises(ConfigError, match="runs other people's work"):
        parse(OURS.replace("watch", f"{name}.service"))


@pytest.mark.parametrize("name", [DEEPOPS, "snap.dcgm.dcgm-exporter.service", "watch@docker"])
def test_a_monitor_with_a_similar_name_is_still_taken(name):
    parse(OURS.replace("watch", name))
