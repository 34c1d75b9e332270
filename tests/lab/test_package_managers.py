"""Real apt and real dnf, each in a chroot."""

import pytest

from gpud.system.packages.model import Change, Package, Request, UnsolvableError, Wanted
from tests.packages.contract import NEW, OLD, Contract, both, bring, exactly, there
from tests.packages.support import package

from .package_site import package_site


@pytest.fixture(params=["apt", "dnf"])
def site(request, tmp_path):
    with package_site(request.param, tmp_path) as site:
        yield site


class TestReal(Contract):
    pass


def test_reading_needs_no_root(site):
    manager, host = site.manager, site.host
    bring(site, exactly(both(OLD)))
    assert "cannot create /var/lib/t-app/state" in manager.scripts(host, "t-app")
    host.as_user = "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"
    assert there(site) == both(OLD)
    assert Package("t-app", NEW) in manager.offered(host, "t-app")
    assert Change("t-app", OLD, NEW) in manager.simulate(host, exactly(both(NEW)))


@pytest.mark.parametrize("site", ["apt"], indirect=True)
def test_a_version_that_is_only_in_apts_cache_can_be_kept(site):
    site.shell("cp /srv/apt/t-lone_*.deb /var/cache/apt/archives")
    site.withdraw_all()
    site.manager.download(site.host, [Package("t-lone", "1-1")], "/kept")
    site.manager.force(site.host, [Package("t-lone", "1-1")], [], "/kept")
    assert there(site) == [Package("t-lone", "1-1")]


@pytest.mark.parametrize("site", ["dnf"], indirect=True)
def test_a_module_stream_hides_no_version_that_is_asked_for(site):
    site.hide_in_a_stream()
    assert site.manager.refresh(site.host) == ""
    with pytest.raises(UnsolvableError):
        site.manager.simulate(site.host, Request((Wanted("t-lone"),)))
    bring(site, exactly(site.manager.offered(site.host, "t-lone")))
    assert there(site) == [Package("t-lone", "1-1")]


def test_the_command_applies_refreshes_and_rolls_back(site):
    apply = "apply --yes --allow packages"
    site.gpud(apply, package("t-app=1.9", "t-lib=1.9", hold=True))
    before = there(site)
    assert before == [each._replace(held=True) for each in both(OLD)]

    site.publish_late_beside_a_dead_repository()
    body = package("t-app=1.10", "t-lib=1.10", "t-late")
    steps = site.gpud(apply, body)["steps"]
    assert [step["action"] for step in steps if step["action"] != "note"] == [
        "refresh-lists",
        "change-packages",
    ]
    assert there(site) == sorted([*both(NEW), Package("t-late", "1-1")])
    site.gpud("plan --check", body)

    site.gpud("rollback --yes --allow packages", body)
    assert there(site) == before
