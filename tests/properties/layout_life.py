"""A shared server's life: a schedule, windows, switches by hand, clocks, work and crashes.

What is due is worked out here minute by minute from the wall clock, with no calendar library.
"""

from contextlib import ExitStack
from datetime import datetime, timedelta

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from gpud.sim import dgx_os, docker
from tests.layouts.support import BERLIN, LORD_HOWE, SANTIAGO, Server, policy, time_zone
from tests.properties import mig_cases
from tests.support import brute_force
from tests.support.node import H200, Crash, Node

# Each is a few hours before the clock jumps. Santiago's does so at midnight.
STARTS = [
    (BERLIN, "2027-03-27 23:00"),
    (BERLIN, "2027-10-30 23:00"),
    (LORD_HOWE, "2027-04-03 23:00"),
    (SANTIAGO, "2027-09-04 21:00"),
    (SANTIAGO, "2027-04-03 21:00"),
]
TIMES = ["00:00", "00:30", "01:45", "02:00", "02:30", "03:00", "08:00", "20:00", "23:30"]
DAYS = {"": range(7), "Mon..Fri": range(5), "Sat,Sun": (5, 6)}
NAMES = "day", "night", "noon"
SERVICE = '[[file]]\npath = "/etc/web.conf"\ncontent = "a"\nrestart = "web.service"\n'
MINUTES = st.sampled_from([1, 20, 45, 60, 100, 240, 1500, 4000])


def last_passed(days, clock, now):
    """By the furthest that the wall clock has got, so that a repeated hour passes only once."""
    wall = max(datetime.fromtimestamp(now - 60 * back) for back in range(61))
    moment = datetime.fromisoformat(f"{wall.date()} {clock}")
    while moment > wall or moment.weekday() not in DAYS[days]:
        moment -= timedelta(days=1)
    return moment


class LayoutLife(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self._zone = ExitStack()

    @initialize(
        start=st.sampled_from(STARTS),
        times=st.lists(st.sampled_from(TIMES), min_size=3, max_size=3, unique=True),
        days=st.lists(st.sampled_from([*DAYS]), min_size=3, max_size=3),
        window=st.tuples(st.sampled_from(TIMES), st.sampled_from([30, 240])),
        data=st.data(),
    )
    def rack(self, start, times, days, window, data):
        self._zone.enter_context(time_zone(start[0]))
        self.schedule = dict(zip(NAMES, zip(days, times, strict=True), strict=True))
        self.node = Node()
        entries = mig_cases.entries(0, H200)
        fitting = entries.filter(lambda entry: not mig_cases.truly_blocked(self.node, entry))
        self.entries = {name: data.draw(fitting) for name in NAMES}
        self.window, self.chosen, self.unfinished = window, None, None
        body = (
            policy("kill,containers,restart", window[0], f"{window[1]}m") + "[layouts.schedule]\n"
        )
        body += "".join(f'{name} = "{" ".join(when)}"\n' for name, when in self.schedule.items())
        body += "".join(f'{each.text}layout = "{name}"\n' for name, each in self.entries.items())
        self.node.machine.put_file("/etc/web.conf", "a")
        dgx_os.add_service(self.node.machine, "web.service")
        docker.install(self.node.machine)
        self.server = Server(body + SERVICE, start[1], self.node)

    @property
    def due(self):
        if self.chosen and self.node.host.monotonic() < self.chosen[1]:
            return self.chosen[0]
        now = self.node.host.now()
        return max(NAMES, key=lambda name: last_passed(*self.schedule[name], now))

    @property
    def is_open(self):
        (clock, minutes), now = self.window, self.node.host.now()
        return last_passed("", clock, now) != last_passed("", clock, now - 60 * minutes)

    def wait(self, minutes):
        """To the middle of a minute, since a pass takes a few seconds."""
        self.node.machine.clock += 60 * minutes + 20 - self.node.host.now() % 60

    def disruptions(self):
        return [what for what in self.node.changes() if "restart" in what or "kill" in what]

    @rule(minutes=MINUTES)
    def time_passes(self, minutes):
        self.wait(minutes)
        self.daemon_pass()

    @rule(minutes=st.sampled_from([-3000, -90, -30, 30, 90, 3000]))
    def clock_is_set(self, minutes):
        self.node.machine.clock_error += 60 * minutes
        self.time_passes(1)

    @rule(name=st.sampled_from([None, *NAMES]), minutes=st.sampled_from([None, 30.5, 600.5]))
    def switch(self, name, minutes):
        self.wait(1)
        work, length = mig_cases.work_in_progress(self.node), name and minutes and 60 * minutes
        self.chosen = name and (name, self.node.host.monotonic() + (length or 1e9))
        self.server.switch(name, length)
        assert mig_cases.work_in_progress(self.node) == work

    @rule(data=st.data(), device=st.sampled_from(["0", "0:0"]))
    def work_starts(self, data, device):
        mig_cases.start_job(data.draw, self.node, 0)
        docker.run(self.node.machine, f"notebook{self.node.state.next_serial()}", device)
        self.node.machine.put_file("/etc/web.conf", "drift")

    @rule()
    def work_ends(self):
        state = self.node.state
        docker.stop_all(state)
        state.containers.clear()
        state.processes = [each for each in state.processes if each.gpu is None]

    @rule()
    def reboot(self):
        self.work_ends()
        self.server.reboot()
        self.time_passes(1)

    @rule(minutes=MINUTES, moment=st.integers(1, 15))
    def daemon_is_killed(self, minutes, moment):
        self.wait(minutes)
        self.node.crash_after(moment)
        self.run_pass()
        self.node.end_faults()
        self.server.restart_daemon()

    @rule(name=st.sampled_from(NAMES), moment=st.integers(1, 12), data=st.data())
    def daemon_is_killed_in_a_window_and_other_work_comes_after_it(self, name, moment, data):
        mig_cases.start_job(data.draw, self.node, 0)
        mig_cases.start_job(data.draw, self.node, 0)
        self.switch(name, None)
        while not self.is_open:
            self.wait(20)
        self.daemon_is_killed(0, moment)
        self.wait(self.window[1])
        mig_cases.start_job(data.draw, self.node, 0)
        self.daemon_pass()
        self.node.machine.put_file("/etc/web.conf", "drift")
        self.daemon_pass()

    def work(self):
        runs = [(each.name, each.started) for each in self.node.state.containers if each.pid]
        return {*mig_cases.work_in_progress(self.node), *runs}

    def run_pass(self):
        """Outside a window it harms only what was there when a crash cut a change short in one."""
        work, is_open = self.work(), self.is_open
        self.node.forget_changes()
        try:
            self.server.run_pass()
            unfinished = None
        except Crash:
            unfinished = work if is_open else self.unfinished
        if not is_open:
            assert work - self.work() <= (self.unfinished or set())
            assert self.unfinished is not None or self.disruptions() == []
        self.unfinished = unfinished

    def daemon_pass(self):
        node, entry, is_open = self.node, self.entries[self.due], self.is_open
        can_be_reached = not mig_cases.truly_blocked(node, entry) or is_open
        self.run_pass()
        last = self.server.last
        assert (last["layout"]["name"], last["window"]["open"]) == (self.due, is_open)
        if can_be_reached and not node.state.containers:
            assert brute_force.satisfies(node.gpus[0], entry.wanted)
        if is_open:
            assert not any("until it is restarted" in each["reason"] for each in last["blocked"])
        self.run_pass()
        assert node.changes() == []

    def teardown(self):
        with self._zone:
            if hasattr(self, "server"):
                self.work_ends()
                self.time_passes(120)
