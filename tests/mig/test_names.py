"""Named slices: the file, the names' instances, the CDI spec and the containers."""

import json

import pytest

from gpud.cli.main import main
from gpud.config.problems import ConfigError
from gpud.core import summary
from gpud.core.context import Rollback
from gpud.kinds.gpu.mig import engine_checks
from gpud.kinds.gpu.mig.export import export
from gpud.sim import dgx_os, docker
from gpud.sim.driver import mig_devices
from gpud.system.containers.engines import parse_container
from tests.support.node import H200, Node, actions, mig, only_blocker, parse
from tests.support.scenes import allocate, run_pod
from tests.support.slices import LIST, SPEC, in_list, in_spec, named, places, run_on
from tests.work import nodes
from tests.work.nodes import CONTAINERS, compute_in

DAY = named("3g=alice", "2g=bob", "1g", "1g")
NIGHT = mig(None)
MOVED = named("4g", "2g=alice", "1g=bob")


def shared(body=DAY, **options):
    node = Node(H200, H200, **options)
    docker.install(node.machine)
    node.converge(body)
    node.forget_changes()
    return node


def has_its_slice(node, container):
    return container.holds == [in_spec(node)[container.name.removesuffix("-lab")]]


@pytest.mark.parametrize(
    ("body", "line", "said"),
    [
        (named("3g=al ice"), 4, '"al ice" cannot name a slice'),
        (named("3g=alice-"), 4, "a letter or a digit at each end"),
        (named("3g=älice"), 4, "cannot name a slice"),
        (mig('[{ profile = "3g", name = 7 }]'), 4, "7 cannot name a slice"),
        (named("3g=alice", "1g=alice"), 4, '"alice" is given twice'),
        (named("3g=alice") + named("1g=alice", gpu=1), 5, 'both claim the slice name "alice"'),
        (named("3g=alice", gpu='"0-1"'), 3, "this entry is for several GPUs"),
        (named("3g=alice", gpu='"all!3"'), 3, "this entry is for several GPUs"),
        (mig('[{ profile = "1g", name = "a", count = 2 }]'), 4, "`name` is for one instance"),
        (mig('[{ profile = "3g", name = "a", compute = [1, 2] }]'), 4, "`name` is for one device"),
    ],
)
def test_a_bad_name_is_refused_where_it_stands(body, line, said):
    with pytest.raises(ConfigError) as raised:
        parse(body)
    [problem] = raised.value.problems
    assert said in problem.message
    assert problem.line == line


def test_the_spec_has_nvidias_edits_in_a_form_that_old_engines_read():
    node = shared()
    spec = json.loads(node.machine.text(SPEC))
    assert (spec["cdiVersion"], spec["kind"]) == ("0.5.0", "gpud.local/mig")
    assert sorted(spec["containerEdits"]) == ["deviceNodes", "env", "hooks", "mounts"]
    assert places(node) == {"alice": "0:3g.71gb@4", "bob": "0:2g.35gb@0"}
    assert in_list(node) == in_spec(node)


def test_a_converged_pass_starts_no_more_processes_than_without_names(monkeypatch):
    def started(body):
        node, commands = shared(body), []
        run = node.host.run
        monkeypatch.setattr(
            node.host, "run", lambda a, *r, **k: commands.append(a) or run(a, *r, **k)
        )
        assert node.converge(body, trigger="daemon") == []
        return commands

    assert started(DAY) == started(named("3g", "2g", "1g", "1g"))


@pytest.mark.parametrize("harm", ["removed", "damaged", "swapped", "driver", "uvm"])
def test_the_spec_is_written_anew(harm):
    node = shared()
    before, text = in_spec(node), node.machine.text(SPEC)
    if harm == "removed":
        del node.state.files[SPEC]
    elif harm == "driver":
        node.state.driver = node.state.driver_on_disk = "580.95.05"
    elif harm == "uvm":
        node.machine.put_file("/dev/nvidia-uvm", "")
    else:
        swapped = text.replace("alice", "x").replace("bob", "alice").replace('"x"', '"bob"')
        node.machine.put_file(SPEC, swapped if harm == "swapped" else "[")
    assert actions(node.converge(DAY)) == ["write-cdi"]
    assert in_spec(node) == before
    assert f"libcuda.so.{node.state.driver}" in node.machine.text(SPEC)


def test_nothing_is_left_of_the_last_name():
    node = shared()
    assert actions(node.converge(named("3g", "2g", "1g", "1g"))) == ["withdraw-name"] * 2
    assert (node.machine.text(SPEC), node.machine.text(LIST)) == (None, None)
    assert list(node.store.load_ledger().records) == ["mig[0]"]


def test_an_orphan_keeps_its_names_until_it_is_pruned():
    node = shared()
    node.converge("")
    assert sorted(in_spec(node)) == ["alice", "bob"]
    node.converge("", allow=["prune"])
    assert (in_spec(node), in_list(node), node.store.load_ledger().records) == ({}, {}, {})


def test_a_boot_brings_the_names_back_from_the_ledger_alone():
    node = shared(named("1g=zoe"))
    node.converge(named("1g=zoe", "1g=amy", "1g"))
    before = places(node)
    node.reboot()
    assert in_spec(node) == {}
    assert node.restore().remaining.converged
    assert places(node) == before


def test_a_lost_ledger_costs_no_busy_slice_its_name():
    node = shared()
    before = in_spec(node)
    node.run_job(4)
    for path in [path for path in node.state.files if "/ledger." in path]:
        del node.state.files[path]
    assert node.converge(DAY) == []
    assert in_spec(node) == before


def test_a_name_pins_its_instance_at_the_cost_of_unnamed_ones():
    places_of = [f'{{ profile = "1g", start = {start} }}' for start in range(4)]
    node = shared(mig(f'[{{ profile = "1g", name = "alice", start = 4 }}, {", ".join(places_of)}]'))
    node.converge(named("3g", "1g=alice", "1g", "1g"))
    assert places(node) == {"alice": "0:1g.18gb@4"}
    assert len(node.changes("destroy-instance")) == 4


def test_the_plan_says_that_a_name_moves_and_draws_it():
    plan = summary.of_plan(shared().plan(MOVED))
    said = {step["summary"]: step["reason"] for step in plan["steps"]}
    assert said["withdraw the name alice"].startswith("it moves from 3g.71gb at slot 4 to 2g.35gb")
    assert "destroy 3g.71gb at slots 4-7, which is alice" in said
    assert f"write {SPEC}" in said
    rows = [row.split() for row in plan["pictures"]["mig[0]"].splitlines()]
    assert ["bob", "alice"] in rows
    assert ["alice", "bob"] in rows


def test_idle_instances_are_named_and_renamed_in_place():
    node = shared(named("3g", "2g"))
    node.converge(named("3g=alice", "2g=bob"))
    node.converge(named("3g=bob", "2g=alice"))
    assert places(node) == {"bob": "0:3g.71gb@4", "alice": "0:2g.35gb@0"}
    assert node.changes("destroy-compute", "create-compute") == []


def by_process(node):
    node.run_job(4)


def by_container(node):
    docker.run(node.machine, "other", "0:0")


def by_job(node):
    nodes.join_slurm(node, "gpu:3g.71gb:1,gpu:h200:1")
    allocate(node.machine, nodes.holding(node, 4))


def by_pod(node):
    nodes.join_kubernetes(node)
    uuid = mig_devices(node.gpus[0])[0][0].uuid
    run_pod(node.machine, "lab/train", [uuid], "nvidia.com/mig-3g.71gb")


@pytest.mark.parametrize("use", [by_process, by_container, by_job, by_pod])
@pytest.mark.parametrize("before", ["3g", "3g=bob"])
def test_no_consent_gives_a_name_to_an_instance_in_use(use, before):
    node = shared(named(before))
    had = in_spec(node)
    use(node)
    node.forget_changes()
    left = node.apply(named("3g=alice"), allow=["kill", "containers", "drain"]).remaining
    assert "a name never passes to an instance that is in use" in only_blocker(left).reason
    assert (in_spec(node), node.changes()) == (had, [])


def test_a_name_takes_the_idle_one_of_two():
    node = shared(named("3g", "3g"))
    node.run_job(0)
    node.converge(named("3g=alice", "3g"))
    assert places(node) == {"alice": "0:3g.71gb@4"}


def test_work_that_starts_after_the_plan_keeps_the_name_off():
    node = shared(named("3g", "2g"))
    node.machine.after_change = lambda what: LIST in what and node.run_job(4)
    left = node.apply(named("3g=bob", "2g=alice")).remaining
    assert "has begun to use it" in left.blocked[0][1].reason
    assert sorted(in_list(node)) == ["alice"]


def test_a_name_returns_to_the_busy_container_that_asks_for_it():
    node = shared()
    before, lab = in_spec(node), run_on(node, "alice")
    compute_in(node, lab, 4)
    outcome = node.apply(named("3g", "2g=bob", "1g", "1g"))
    assert any("cannot start again until there is a slice alice" in w for w in outcome.warnings)
    node.converge(DAY)
    assert in_spec(node) == before
    assert node.changes("stop-container", "restart-container") == []


def test_a_name_is_withdrawn_from_what_someone_made_in_its_place_even_while_blocked():
    node = shared()
    node.set_layout("4g.71gb@0 2g.35gb@4")
    nodes.use_the_drivers_ids(node)
    node.run_job(0)
    assert node.apply(DAY).remaining.blocked
    assert (in_spec(node), in_list(node)) == ({}, {})


def test_a_refused_change_gives_the_name_back():
    node = shared()
    before, lab = places(node), run_on(node, "alice")
    node.instance(4).pinned = True
    assert node.apply(NIGHT, allow=CONTAINERS).remaining.failed
    assert places(node) == before
    assert has_its_slice(node, lab)


@pytest.mark.parametrize(
    "after",
    [MOVED, named("3g=bob", "2g=alice", "1g", "1g"), NIGHT + named("3g=alice", "1g=bob", gpu=1)],
    ids=["remade", "swapped", "on another GPU"],
)
def test_containers_follow_their_names_only_with_consent(after):
    node = shared()
    labs = [run_on(node, "alice"), run_on(node, "bob")]
    assert "container alice-lab loses its slice" in node.plan(after).blocked[0][1].reason
    shown = node.plan(after, allow=CONTAINERS)
    ran = node.converge(after, allow=CONTAINERS, approved=shown)
    assert {step.id for step in ran} <= {step.id for step in shown.steps}
    assert all(has_its_slice(node, lab) for lab in labs)
    assert not node.store.load_ledger().pending


def test_a_container_that_is_started_again_after_its_stop_keeps_its_slice_from_passing_on():
    node = shared()
    before, lab = in_spec(node), run_on(node, "alice")
    node.machine.after_change = lambda what: "stop-c" in what and docker.start(node.machine, lab)
    left = node.apply(DAY.replace("alice", "carol"), allow=CONTAINERS).remaining
    assert "has started meanwhile" in only_blocker(left).reason
    assert (in_spec(node), has_its_slice(node, lab)) == (before, True)


def test_a_container_that_starts_just_before_the_withdrawal_keeps_its_slice():
    node, labs = shared(), []
    before = in_spec(node)

    def start(what):
        if SPEC in what and not labs:
            labs.append(run_on(node, "alice"))

    node.machine.before_change = start
    assert "has started meanwhile" in node.apply(NIGHT).failures["mig[0]"].reason
    assert (in_spec(node), has_its_slice(node, labs[0])) == (before, True)


def test_a_container_whose_slice_stays_is_left_alone():
    node = shared()
    lab = run_on(node, "alice")
    started = lab.started
    node.converge(named("3g=alice", "4g"))
    assert (lab.started, has_its_slice(node, lab)) == (started, True)


@pytest.mark.parametrize("reboots", [False, True])
def test_a_container_is_stopped_for_the_night_and_needs_no_consent_to_come_back(reboots):
    node = shared()
    lab = run_on(node, "alice")
    [stop] = [s for s in node.converge(NIGHT, allow=CONTAINERS) if s.action == "stop-container"]
    assert "once there is a slice alice again" in stop.reason
    assert lab.pid == 0
    if reboots:
        node.reboot()
        node.restore()
    assert "container alice-lab" in node.plan(NIGHT).warnings[0]
    assert "start-container" in actions(node.plan(DAY).steps)
    node.converge(DAY)
    assert has_its_slice(node, lab)


def test_after_a_boot_gpud_starts_what_dockers_restart_policy_could_not():
    node = shared()
    node.state.docker_version = "26.1.5"
    node.machine.put_file(docker.DAEMON_JSON, '{"features": {"cdi": true}}')
    alice, bob = run_on(node, "alice"), run_on(node, "bob")
    alice.restart_always = True
    node.reboot()
    node.systemctl("stop", docker.UNIT)
    node.restore()
    assert node.converge(DAY) == []
    node.systemctl("start", docker.UNIT)
    assert alice.pid == 0
    assert [step.resource for step in node.converge(DAY)] == ["container[alice-lab]"]
    assert (has_its_slice(node, alice), bob.pid) == (True, 0)
    assert not node.store.load_ledger().pending


def test_a_container_that_found_no_name_at_boot_is_started_with_the_name():
    node = shared()
    lab = run_on(node, "alice")
    lab.restart_always = True
    node.reboot()
    shown = node.plan(DAY)
    assert (lab.pid, actions(shown.steps).count("start-container")) == (0, 1)
    node.converge(DAY, approved=shown)
    assert has_its_slice(node, lab)
    assert not node.store.load_ledger().pending


def test_a_container_that_was_removed_overnight_is_forgotten():
    node = shared()
    lab = run_on(node, "alice")
    node.converge(NIGHT, allow=CONTAINERS)
    node.state.containers.remove(lab)
    assert node.converge(NIGHT) == []
    assert not node.store.load_ledger().pending


def test_a_stopped_container_waits_for_its_engine():
    node = shared()
    lab = run_on(node, "alice")
    node.converge(NIGHT, allow=CONTAINERS)
    node.systemctl("stop", docker.UNIT)
    assert only_blocker(node.apply(DAY).remaining).waiting
    node.systemctl("start", docker.UNIT)
    node.converge(DAY)
    assert has_its_slice(node, lab)


def test_a_container_is_not_restarted_onto_someones_slice_by_its_index():
    node = shared(named("2g"))
    other = docker.run(node.machine, "other", "0:0")
    left = node.apply(named("7g=alice"), allow=CONTAINERS).remaining
    assert only_blocker(left).reason == "0:0 now means the slice alice"
    assert other.holds != [in_spec(node)["alice"]]


def test_under_slurm_a_container_runs_until_the_drain_is_over():
    node = shared()
    controller = nodes.join_slurm(node, "gpu:5")
    lab, allow = run_on(node, "alice"), ["drain", "containers"]
    allocate(node.machine, nodes.holding(node, 2))
    after = named("4g", "1g=alice", "1g=bob", "1g")
    waiting = node.apply(after, allow=allow)
    assert waiting.remaining.awaited
    assert has_its_slice(node, lab)
    controller.jobs.clear()
    node.converge(after, allow=allow, approved=waiting.approved)
    assert has_its_slice(node, lab)
    assert ("1g.18gb" in places(node)["alice"], controller.drained) == (True, False)


def test_a_rollback_takes_the_names_with_the_layout():
    node = shared()
    node.converge("", rollback=Rollback())
    assert (node.gpus[0].mig, in_spec(node), node.store.load_ledger().records) == (False, {}, {})


def test_podman_tells_the_name_of_a_container_made_through_its_socket_only_by_the_variable():
    edits = json.loads(shared().machine.text(SPEC))["devices"][0]["containerEdits"]
    shown = {
        "Id": "1f",
        "Name": "lab",
        "State": {},
        "Config": {"CreateCommand": None, "Env": ["NVIDIA_VISIBLE_DEVICES=void", *edits["env"]]},
        "HostConfig": {"Devices": [{"PathOnHost": each["path"]} for each in edits["deviceNodes"]]},
    }
    assert parse_container("podman", shown, hook_for_all=True).asks_for == ("gpud.local/mig=alice",)


def test_a_container_with_rm_is_never_stopped():
    node = shared()
    run_on(node, "alice").auto_remove = True
    assert "stopping it would delete it" in only_blocker(node.plan(NIGHT, allow=CONTAINERS)).reason


def test_a_slice_destroyed_by_hand_comes_back_and_its_container_waits_for_consent():
    node = shared()
    lab = run_on(node, "alice")
    node.gpus[0].instances.remove(node.instance(4))
    [(resource, _)] = node.apply(DAY).remaining.blocked
    assert (resource, places(node)["alice"]) == ("container[alice-lab]", "0:3g.71gb@4")
    assert actions(node.converge(DAY, allow=CONTAINERS)) == ["restart-container"]
    assert has_its_slice(node, lab)


def test_a_container_that_lost_its_slice_by_hand_does_not_keep_the_nodes_of_the_next():
    node = shared(named("3g=alice"))
    lab = run_on(node, "alice")
    node.gpus[0].instances.clear()
    assert "may reach a new one of someone else's" in node.plan(named("3g=bob")).warnings[0]
    node.converge(named("3g=bob"), allow=CONTAINERS)
    assert node.changes("stop-container", "create-instance")[0] == "stop-container alice-lab"
    node.converge(named("3g=bob", "3g=alice"))
    assert has_its_slice(node, lab)


def test_a_restart_of_fabric_manager_withdraws_the_names_before_its_reset():
    body = f"{DAY}[fabricmanager]\n"
    node = shared(body, nvswitches=4)
    before, lab, seen = places(node), run_on(node, "alice"), []
    node.machine.before_change = lambda what: what[:6] == "reset " and seen.append(in_spec(node))
    node.converge(f"{body}config = {{ LOG_LEVEL = 3 }}\n", allow=["restart", "containers"])
    assert seen == [{}]
    assert (places(node), has_its_slice(node, lab)) == (before, True)


@pytest.mark.parametrize(
    ("version", "settings", "codes"),
    [
        ("20.10.24+dfsg1", "{}", ["cdi-engine-too-old"]),
        ("26.1.5+dfsg1", "{}", ["cdi-off"]),
        ("26.1.5+dfsg1", '{"features": {"cdi": true}}', []),
    ],
)
def test_doctor_says_when_docker_cannot_resolve_a_name(version, settings, codes):
    node = Node()
    node.state.docker_version = version
    node.machine.put_file(docker.DAEMON_JSON, settings)
    docker.install(node.machine)
    node.converge(DAY)
    assert list(nodes.faults(node, engine_checks.CHECKS, DAY)) == codes
    assert (run_on(node, "alice") is None) == bool(codes)
    assert nodes.faults(node, engine_checks.CHECKS, NIGHT) == {}


def test_doctor_says_when_one_absent_name_would_fail_all_of_podmans_boot():
    node, unit = shared(), "podman-restart.service"
    dgx_os.add_service(node.machine, unit)
    node.systemctl("disable", unit)
    assert nodes.faults(node, engine_checks.CHECKS, DAY) == {}
    node.systemctl("enable", unit)
    assert list(nodes.faults(node, engine_checks.CHECKS, DAY)) == ["podman-restart-fragile"]
    cure = "[Service]\nSuccessExitStatus=125\n"
    node.machine.put_file(f"/etc/systemd/system/{unit}.d/override.conf", cure)
    node.systemctl("daemon-reload")
    assert nodes.faults(node, engine_checks.CHECKS, DAY) == {}


def test_names_work_without_the_toolkit_and_say_what_that_costs(monkeypatch):
    node = shared(named("3g"))
    has = node.host.has_program
    monkeypatch.setattr(node.host, "has_program", lambda name: name != "nvidia-ctk" and has(name))
    outcome = node.apply(DAY)
    assert outcome.remaining.converged
    assert "without nvidia-ctk" in outcome.warnings[0]
    assert (sorted(in_list(node)), in_spec(node)) == (["alice", "bob"], {})
    assert list(nodes.faults(node, engine_checks.CHECKS, DAY)) == ["cdi-toolkit-missing"]


def test_export_has_the_names():
    node = shared(named("3g=alice", "1g", "1g"))
    draft = next(iter(export(node.host, nodes.context(), ())))
    assert (draft.keys["gpus"], draft.keys["instances"]) == (
        0,
        [{"profile": "3g.71gb", "name": "alice"}, {"profile": "1g.18gb", "count": 2}],
    )


def test_show_device_prints_the_uuid_alone(tmp_path, capsys):
    def gpud(*words, status=0):
        places = "--config", str(tmp_path / "cluster.toml"), "--state-dir", str(tmp_path / "state")
        assert main([*places, "--simulate", "dgx-h200", *words]) == status
        return capsys.readouterr()

    handover = '[[unit]]\nname = "nvidia-mig-manager"\nenabled = false\n'
    (tmp_path / "cluster.toml").write_text(f"version = 1\n{DAY}{handover}")
    gpud("apply", "--yes")
    instances = json.loads(gpud("show", "gpus", "--json").out)["gpus"][0]["instances"]
    [device] = next(each["devices"] for each in instances if each["profile"] == "3g.71gb")
    assert (device["slice"], device["cdi"]) == ("alice", "gpud.local/mig=alice")
    assert gpud("show", "device", "alice").out == f"{device['uuid']}\n"
    assert json.loads(gpud("show", "device", "alice", "--json").out)["uuid"] == device["uuid"]
    assert "named alice: --device gpud.local/mig=alice" in gpud("show", "gpus").out
    missing = gpud("show", "device", "carol", status=1)
    assert missing.out == ""
    assert 'no slice named "carol" now; it has alice, bob' in " ".join(missing.err.split())
