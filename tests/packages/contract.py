"""What every package manager must do. The lab runs it on real apt and dnf, `make test` simulated.

A `site` has a host, and ways to publish, withdraw and break the packages below.
"""

import pytest

from gpud.host.errors import HostError
from gpud.sim.package_model import SimPackage
from gpud.system.packages.model import (
    Change,
    Package,
    Request,
    StaleListsError,
    UnsolvableError,
    Wanted,
)

CONFFILE, KEPT = "/etc/t-app.conf", "/var/lib/t-kept"
OLD, NEW = "1.9-1", "1.10-1"
PACKAGES = [
    *(SimPackage("t-lib", version) for version in (OLD, NEW)),
    *(
        SimPackage(
            "t-app",
            version,
            depends=(f"t-lib={version}",),
            files={"/opt/t/app": version},
            conffiles={CONFFILE: f"as of {version}\n"},
        )
        for version in (OLD, NEW)
    ),
    SimPackage("t-rival", "2:0.5-1", conflicts=("t-app",)),
    SimPackage("t-lone", "1-1", script=": systemctl restart t-other\n"),
]
LATE = SimPackage("t-late", "1-1")


def both(version):
    return [Package("t-app", version), Package("t-lib", version)]


def exactly(packages, **more):
    return Request(tuple(Wanted(*each[:2]) for each in packages), **more)


def bring(site, request, **options):
    site.manager.carry_out(site.host, site.manager.simulate(site.host, request), **options)


def there(site):
    return sorted(site.manager.installed(site.host, "t-*"))


class Contract:
    def test_versions_come_in_the_managers_own_order(self, site):
        manager, host = site.manager, site.host
        assert manager.offered(host, "t-lib", "t-li", "t.lib", "t-rival") == [
            Package("t-lib", NEW),
            Package("t-lib", OLD),
            Package("t-rival", "2:0.5-1"),
        ]
        assert manager.is_newer(host, NEW, OLD)
        assert not manager.is_newer(host, NEW, "2:0.5-1")
        with pytest.raises(UnsolvableError, match="t-none"):
            manager.simulate(host, Request((Wanted("t-none"),)))

    def test_a_simulation_tells_all_and_is_what_happens(self, site):
        manager, host = site.manager, site.host
        new = manager.simulate(host, Request((Wanted("t-app"), Wanted("t-lone"))))
        assert ({*new}, there(site)) == (
            {Change("t-app", None, NEW), Change("t-lib", None, NEW), Change("t-lone", None, "1-1")},
            [],
        )
        manager.carry_out(host, new, chosen=["t-app", "t-lone"])
        assert site.automatic() == ["t-lib"]
        assert "/opt/t/app" in manager.files(host, "t-app")

        host.write_text(CONFFILE, "edited\n")
        bring(site, exactly(both(OLD), remove=("t-lone",)))
        assert (there(site), host.read_text(CONFFILE)) == (both(OLD), "edited\n")
        assert site.automatic() == ["t-lib"]

        rival = manager.simulate(host, Request((Wanted("t-rival"),)))
        assert {*rival} == {Change("t-rival", None, "2:0.5-1"), Change("t-app", OLD, None)}
        with pytest.raises(HostError, match="would now do otherwise with t-app"):
            manager.carry_out(host, (Change("t-rival", None, "2:0.5-1"),))
        assert there(site) == both(OLD)
        assert {*manager.simulate(host, Request(remove=("t-lib", "t-none")))} == {
            Change("t-app", OLD, None),
            Change("t-lib", OLD, None),
        }

    def test_the_scripts_that_come_in_can_be_read_before_anything_changes(self, site):
        def vet(host, scripts):
            raise HostError(repr([e.name for e in scripts if "t-other" in scripts[e]]), "")

        with pytest.raises(HostError, match=r"^\['t-lone'\]"):
            bring(site, Request((Wanted("t-app"), Wanted("t-lone"))), vet=vet)
        assert there(site) == []

    def test_only_the_holds_of_what_is_named_give_way(self, site):
        manager, host = site.manager, site.host
        bring(site, exactly(both(OLD)))
        manager.hold(host, ["t-app", "t-lib"])
        assert [each.held for each in there(site)] == [True, True]
        assert Package("t-app", NEW) in manager.offered(host, "t-app")
        for request in (
            exactly(both(NEW)),
            exactly(both(NEW)[:1], despite_holds=True),
            Request(remove=("t-lib",), despite_holds=True),
        ):
            with pytest.raises(UnsolvableError):
                manager.simulate(host, request)
        bring(site, exactly(both(NEW), despite_holds=True))
        assert there(site) == both(NEW)
        manager.hold(host, ["t-app", "t-lib"])
        manager.release(host, ["t-lib", "t-lone"])
        assert [each.held for each in there(site)] == [True, False]

    def test_what_was_downloaded_needs_no_repository(self, site):
        manager, host = site.manager, site.host
        bring(site, exactly(both(OLD)))
        kept = [*both(OLD), *both(NEW), Package("t-rival", "2:0.5-1")]
        manager.download(host, kept, KEPT)
        assert {*manager.downloaded(host, KEPT)} == {*kept}
        with pytest.raises(HostError, match="t-lib 7-1 cannot be downloaded"):
            manager.download(host, [Package("t-lib", "7-1")], KEPT)
        upgrade = manager.simulate(host, exactly(both(NEW)))
        site.withdraw_all()
        with pytest.raises(StaleListsError):
            manager.carry_out(host, upgrade)
        manager.download(host, kept, KEPT)
        manager.carry_out(host, upgrade, KEPT)
        assert there(site) == both(NEW)

    def test_a_refresh_gets_past_a_dead_repository(self, site):
        manager, host = site.manager, site.host
        site.publish_late_beside_a_dead_repository()
        assert manager.offered(host, "t-late") == []
        before = host.now()
        assert "old" in manager.refresh(host)
        assert manager.offered(host, "t-late") == [Package("t-late", "1-1")]
        assert manager.refreshed(host) >= before - 1

    def test_force_gets_past_a_script_that_keeps_failing(self, site):
        manager, host = site.manager, site.host
        bring(site, exactly(both(OLD)))
        manager.download(host, both(OLD), KEPT)
        site.make_fail("t-app", NEW)
        site.make_fail("t-lone", "1-1")
        request = exactly([*both(NEW), Package("t-lone", "1-1")])
        if manager.name == "apt":
            with pytest.raises(HostError, match="t-app: cannot create /var/lib/t-app/state"):
                bring(site, request)
            assert manager.unfinished(host) == ["t-app", "t-lone"]
            assert Change("t-app", NEW, NEW) in manager.simulate_finishing(host)
        else:
            bring(site, request)
        manager.hold(host, ["t-lib"])
        site.withdraw_all()
        manager.force(host, both(OLD), ["t-lone", "t-none"], KEPT)
        assert (there(site), manager.unfinished(host)) == (both(OLD), [])

    @pytest.mark.parametrize("way", ["forward", "back"])
    def test_after_a_power_cut(self, site, way):
        manager, host = site.manager, site.host
        bring(site, exactly(both(OLD)))
        manager.download(host, both(OLD), KEPT)
        with site.power_cut_in("t-app"), pytest.raises(HostError):
            bring(site, exactly(both(NEW)))
        assert there(site) not in (both(OLD), both(NEW))
        if way == "back":
            manager.force(host, both(OLD), [], KEPT)
        else:
            manager.carry_out(host, manager.simulate_finishing(host))
            bring(site, exactly(both(NEW)))
        assert (there(site), manager.unfinished(host)) == (both(OLD if way == "back" else NEW), [])
