"""Named slices: the search stays exact, and a name never passes to someone else's instance."""

from contextlib import suppress
from itertools import permutations

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from gpud.host.errors import HostError
from gpud.sim import docker
from gpud.sim.driver import device_nodes, mig_devices
from tests.properties import mig_cases
from tests.support import brute_force
from tests.support.node import A100, H200, Crash, Node, mig
from tests.support.slices import in_list, in_spec, named, places, run_on
from tests.work.nodes import CONTAINERS, use_the_drivers_ids

NAMES = "alice", "bob", "carol"
SOME = settings().max_examples
SHAPES = "3g 2g 1g 1g", "3g 3g", "4g 2g 1g", "2g 2g 1g 1g", "1g 1g 1g", "3g 1g", "7g"


def with_names(draw, count):
    """A name or "" for each of so many instances."""
    return draw(st.permutations([*NAMES, *[""] * max(1, count - 2)]))[:count]


def computes(node):
    return {
        compute.serial: (gpu, instance, compute)
        for gpu in node.gpus
        for _, instance, compute in mig_devices(gpu)
    }


def least_harm(node, wanted):
    """The fewest (names that leave their instance, instances destroyed) that spare all work."""
    gpu, serials = node.gpus[0], in_list(node)
    owner = {serial: name for name, serial in serials.items()}
    live = {(e.profile, e.start): owner.get(e.computes[0].serial, "") for e in gpu.instances}
    used = {instance for instance, _ in mig_cases.busy(node, 0)}
    busy = [(each.profile, each.start) for each in gpu.instances if each.id in used]
    labelled = [(profile, name) for profile, name in wanted if name]
    shape = tuple((profile, (int(profile[0]),), None) for profile, _ in wanted)
    costs = []
    for layout in brute_force.layouts(gpu.model, shape):
        spots = [(profile, start) for profile, start, _ in layout]
        for chosen in permutations(spots, len(labelled)):
            if [profile for profile, _ in chosen] != [profile for profile, _ in labelled]:
                continue
            after = dict.fromkeys(spots, "") | dict(
                zip(chosen, dict(map(reversed, labelled)), strict=True)
            )
            if all(after.get(spot) in ("", live[spot]) for spot in busy):
                moved = sum(bool(name) and after.get(spot) != name for spot, name in live.items())
                costs.append((moved, len(live.keys() - after.keys())))
    return min(costs, default=None)


@st.composite
def reshapes(draw):
    """A GPU with names and jobs, and an entry that has most of those names on the same profiles."""
    node = Node(model := draw(st.sampled_from(mig_cases.MODELS)))
    plain = [name for name in brute_force.rows(model) if name.endswith("gb")]
    crowded = sorted(brute_force.plain_layouts(model), key=len, reverse=True)[:12]
    first = draw(st.sampled_from(crowded))
    first = [place for place in first if place[1] <= 4 or draw(st.integers(0, 3)) == 3]
    # A large instance would cost least where the fewest are, so that is where most names go.
    spared = draw(st.sampled_from([0, 4, 4]))
    free = [place for place in first if place[1] >= spared]
    names = dict(zip(free, with_names(draw, len(free)), strict=False))
    tables = [
        f'{{ profile = "{profile}", start = {start}' + (f', name = "{name}" }}' if name else " }")
        for profile, start in first
        for name in [names.get((profile, start))]
    ]
    node.converge(mig(f"[{', '.join(tables)}]"))
    for _ in range(draw(st.sampled_from([0, 0, 1, 2]))):
        mig_cases.start_job(draw, node, 0)
    had = {name: computes(node)[serial][1].profile for name, serial in in_list(node).items()}
    any_profile = st.sampled_from(plain)
    asked = [(had[name], name) for name in had if draw(st.integers(0, 4)) < 4]
    new = [name for name in NAMES if name not in dict(map(reversed, asked))]
    size = draw(st.sampled_from("332"))
    asked += [(draw(st.sampled_from([each for each in plain if each[0] == size] or plain)), "")]
    asked += [(draw(any_profile), name) for name in new if draw(st.integers(0, 2)) < 2]
    asked += [(profile, "") for profile, _ in first[: draw(st.sampled_from([2, 2, 1, 4]))]]
    wanted = []
    for each in asked:
        shape = tuple((profile, (int(profile[0]),), None) for profile, _ in [*wanted, each])
        if brute_force.layouts(model, shape):
            wanted.append(each)
    return node, wanted


@settings(max_examples=SOME * 6 // 10)
@given(reshapes())
def test_minimal_once_names_are_honoured(case):
    node, wanted = case
    optimum, before, work = (
        least_harm(node, wanted),
        in_list(node),
        mig_cases.work_in_progress(node),
    )
    node.forget_changes()
    left = node.apply(named(*(f"{profile}={name}" for profile, name in wanted))).remaining
    after = in_list(node)
    moved = sum(after.get(name) != serial for name, serial in before.items())
    assert (moved, len(node.changes("destroy-instance"))) == (optimum or (0, 0))
    assert (left.converged, mig_cases.work_in_progress(node)) == (optimum is not None, work)
    if optimum:
        profiles = {name: computes(node)[serial][1].profile for name, serial in after.items()}
        assert profiles == {name: profile for profile, name in wanted if name}


class Sharing(RuleBasedStateMachine):
    """Every change that gpud makes is judged at once, so each moment of a crash is covered."""

    @initialize(data=st.data())
    def rack(self, data):
        self.node = Node(H200, A100)
        docker.install(self.node.machine)
        self.people = {}
        """Whose each process is, by its pid."""
        self.meant = {}
        self.tampered = set()
        """The names whose instances someone has destroyed behind gpud's back."""
        self.body, self.wanted, self.applied = "", {}, None
        self.edit(data)
        for name in NAMES[:2]:
            self.start_container(name)

    def meanings(self):
        views = {"spec": in_spec(self.node), "list": in_list(self.node)}
        return {(view, name): serial for view in views for name, serial in views[view].items()}

    def users(self, serial):
        gpu, instance, compute = computes(self.node)[serial]
        state, nodes = self.node.state, device_nodes(gpu, instance, compute)
        on_it = (gpu.uuid, instance.id, compute.id)
        found = {
            self.people[each.pid]
            for each in state.processes
            if (each.gpu, each.instance_id, each.compute_id) == on_it
        }
        for container in state.containers:
            owner = container.name.removesuffix("-lab")
            if f"/proc/{container.pid}/root{nodes[-1]}" in container.proc:
                found |= {owner} - {name for name in self.tampered if serial not in container.holds}
        return found

    def judge(self, what):
        now = self.meanings()
        for (view, name), serial in now.items():
            if (view, name) in self.meant and self.meant[view, name] == serial:
                continue
            assert (view, name) not in self.meant, f"{what} changed what {name} means"
            # Between being given and being written to the spec, a name is its owner's already.
            if view == "list":
                assert self.users(serial) <= {name}, f"{what} gave {name} someone else's instance"
            else:
                assert serial == now["list", name] or name in self.tampered
        self.meant = now

    def run(self, act, crash_at=0, fail_at=0):
        node, work = self.node, mig_cases.work_in_progress(self.node)
        node.forget_changes()

        def after(what):
            if "ledger" not in what and "history" not in what:
                failures.extend(self.failure_of(what))
            if len(node.machine.journal) == crash_at:
                raise Crash

        failures, outcome, self.meant = [], None, self.meanings()
        node.machine.after_change = after
        node.fail_change(fail_at)
        with suppress(Crash, HostError):
            outcome = act()
        node.end_faults()
        assert failures == []
        assert mig_cases.work_in_progress(node) == work
        return outcome

    def failure_of(self, what):
        """gpud would take an exception here for the failure of its own step."""
        try:
            self.judge(what)
        except AssertionError as error:
            yield error

    def choose(self, draw):
        shapes = [draw(st.sampled_from([*SHAPES, ""])).split() for _ in self.node.gpus]
        names = with_names(draw, sum(map(len, shapes)))
        self.body, self.wanted, self.applied = "", {}, None
        for gpu, shape in enumerate(shapes):
            own = [(profile, names.pop()) for profile in shape]
            self.wanted |= {name: f"{gpu}:{profile}" for profile, name in own if name}
            self.body += named(*map("=".join, own), gpu=gpu) if own else mig(None, gpu)

    @rule(data=st.data())
    def edit(self, data):
        self.choose(data.draw)
        self.apply()

    @rule(data=st.data(), crash=st.booleans(), moment=st.integers(1, 60))
    def interrupted_edit(self, data, crash, moment):
        self.choose(data.draw)
        fault = {"crash_at" if crash else "fail_at": moment}
        self.run(lambda: self.node.apply(self.body, allow=CONTAINERS), **fault)

    @rule()
    def apply(self):
        node = self.node
        left = self.run(lambda: node.apply(self.body, allow=CONTAINERS)).remaining
        assert not left.failed
        assert None not in in_spec(node).values()
        assert in_spec(node) == in_list(node)
        if not any(each.gpu for each in node.state.processes):
            assert left.converged, left.blocked
        if left.converged:
            self.applied = places(node)
            assert {name: at.partition(".")[0] for name, at in self.applied.items()} == self.wanted
            for container in node.state.containers:
                if serial := in_spec(node).get(name := container.name.removesuffix("-lab")):
                    assert container.holds == [serial] or name in self.tampered

    @rule(name=st.sampled_from(NAMES))
    def start_container(self, name):
        if not any(each.name == f"{name}-lab" for each in self.node.state.containers):
            run_on(self.node, name)

    @rule(data=st.data())
    def start_job(self, data):
        """On a named slice it is that person's, and on any other a stranger's."""
        if seats := computes(self.node):
            serial = data.draw(st.sampled_from(sorted(seats)))
            owner = [name for name, own in in_list(self.node).items() if own == serial]
            gpu, instance, compute = seats[serial]
            job = self.node.machine.start_job(gpu, instance, compute.id)
            self.people[job.pid] = "".join(owner[:1]) or "stranger"

    @rule()
    def jobs_end(self):
        processes = self.node.state.processes
        processes[:] = [each for each in processes if not each.gpu]

    @rule(gpu=st.integers(0, 1), data=st.data())
    def drift(self, gpu, data):
        if not mig_cases.busy(self.node, gpu):
            before = in_list(self.node)
            mig_cases.arrange(data.draw, self.node, gpu)
            use_the_drivers_ids(self.node)
            self.tampered |= {
                name for name, now in in_list(self.node).items() if now != before[name]
            }

    @rule()
    def lose_the_ledger(self):
        files = self.node.state.files
        stopped = [each for each in self.node.state.containers if not each.pid]
        for path in [path for path in files if "/ledger." in path]:
            del files[path]
        self.forget(stopped)
        self.applied = None

    def forget(self, containers):
        """No one is going to start these again."""
        state = self.node.state
        state.containers[:] = [each for each in state.containers if each not in containers]

    @precondition(lambda self: self.node.store.load_ledger().records)
    @rule()
    def reboot(self):
        node = self.node
        self.forget([each for each in node.state.containers if each.pid])
        node.reboot()
        self.tampered.clear()
        assert self.run(node.restore).remaining.converged
        assert self.applied in (None, places(node))

    def teardown(self):
        if hasattr(self, "node"):
            self.jobs_end()
            self.apply()


TestSharing = Sharing.TestCase
TestSharing.settings = settings(max_examples=SOME // 8, stateful_step_count=12)
