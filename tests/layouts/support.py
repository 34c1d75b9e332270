"""A shared server with its daemon, under a clock and a time zone that the test sets."""

import os
import time
from contextlib import contextmanager, nullcontext
from datetime import datetime

from gpud.cli.status_text import pass_lines
from gpud.cli.terminal import spans
from gpud.config import cluster
from gpud.core.figures import plain
from gpud.core.steps import REPORT_BUG
from gpud.daemon import control
from gpud.daemon.passes import Passes
from gpud.daemon.source import Source
from gpud.review.applying import Apply
from gpud.review.proposal import Request, Switch
from tests.support.node import QUIET, mig
from tests.work.nodes import laid_out

CONFIG = "/etc/gpud/cluster.toml"
# Written out, so that they need no database of time zones.
BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"
LORD_HOWE = "LHST-10:30LHDT-11,M10.1.0,M4.1.0"
SANTIAGO = "CLT4CLST,M9.1.6/24,M4.1.6/24"

SCHEDULE = '[layouts]\ndefault = "day"\nschedule = { day = "Mon..Fri 08:00", night = "20:00" }\n'
DAY, NIGHT = "3g.71gb@0 3g.71gb@4", "7g.141gb@0"
ENTRIES = mig('["3g", "3g"]', extra='layout = "day"') + mig('["7g"]', extra='layout = "night"')
MONDAY = "2027-01-04"


@contextmanager
def time_zone(name):
    before = os.environ.get("TZ")
    os.environ["TZ"] = name
    time.tzset()
    try:
        yield
    finally:
        os.environ.pop("TZ")
        if before is not None:
            os.environ["TZ"] = before
        time.tzset()


def local(text):
    """A bare time is on `MONDAY`."""
    return datetime.fromisoformat(text if "-" in text else f"{MONDAY} {text}").timestamp()


def policy(allow, start=None, length="4h"):
    windows = f'windows = [{{ start = "{start}", length = "{length}" }}]\n' if start else ""
    return f'[policy]\nallow = "{allow}"\n{windows}'


class Server:
    def __init__(self, body=SCHEDULE + ENTRIES, at="12:00", node=None):
        self.node = node or laid_out(DAY)
        self.store, self.machine = self.node.store, self.node.machine
        self.machine.clock = local(at)
        self.restart_daemon()
        self.edit(body)
        self.command()

    def edit(self, body):
        self.machine.put_file(CONFIG, f"version = 1\n{body}")

    def restart_daemon(self):
        source = Source(self.node.host, CONFIG, "dgx01", QUIET)
        self._passes = Passes(lambda: nullcontext(self.store), source, QUIET)

    def command(self, allow=(), switch=None, wait=False, should_stop=lambda: False):
        """`apply`, or with `switch` that command."""
        loaded = cluster.parse(self.node.host.read(CONFIG), CONFIG)
        request = Request(self.store, loaded, "dgx01", frozenset(allow), switch=switch)
        return Apply(request, QUIET, should_stop).run(lambda _: None, lambda: None, wait=wait)

    def switch(self, layout, length=None, **options):
        return self.command(switch=Switch(layout, length), **options)

    def run_pass(self):
        self.passed = self._passes.run()
        self.last = control.last_pass(self.store)
        assert [each for each in self.last["blocked"] if each["fix"] == REPORT_BUG] == []

    def at(self, text):
        """Waits until then, and runs a pass. Returns what GPU 0 then has."""
        self.machine.clock += local(text) - self.node.host.now()
        self.run_pass()
        return self.node.layout()

    def set_clock(self, text):
        self.machine.clock_error += local(text) - self.node.host.now()

    def reboot(self):
        self.node.reboot()
        self.node.restore()
        self.restart_daemon()

    @property
    def status(self):
        return "\n".join(plain(spans(line)) for line in pass_lines(self.last))
