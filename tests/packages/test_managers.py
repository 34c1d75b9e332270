"""The simulated apt and dnf answer as the real ones do in tests/lab/test_package_managers.py."""

from contextlib import contextmanager

import pytest

from gpud.host.errors import HostError
from gpud.sim import package_db
from gpud.system.packages.manager import find_manager

from .contract import LATE, PACKAGES, Contract
from .support import plain


class Site:
    def __init__(self, manager):
        self.node = plain(manager)
        self.host, self.packaging = self.node.host, self.node.state.packaging
        self.manager = find_manager(self.host)
        self.packaging.unlisted = [LATE.name]

    def automatic(self):
        return self.packaging.automatic

    def withdraw_all(self):
        self.packaging.withdrawn = self.packaging.still_listed = ["*"]

    def publish_late_beside_a_dead_repository(self):
        self.packaging.dead_repository = True

    def make_fail(self, name, version):
        self.packaging.failing.append(f"{name}={version}")

    @contextmanager
    def power_cut_in(self, name):
        def cut(what):
            if what.startswith(f"install {name}"):
                raise HostError("the power is cut")

        self.node.machine.before_change = cut
        yield
        self.node.end_faults()


@pytest.fixture(params=["apt", "dnf"])
def site(request, monkeypatch):
    monkeypatch.setattr(package_db, "CATALOGUE", [lambda state: [*PACKAGES, LATE]])
    return Site(request.param)


class TestSimulated(Contract):
    pass
