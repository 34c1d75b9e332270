"""Ubuntu's prebuilt modules, as on DGX OS 6."""

from gpud.sim.package_db import Database
from tests.driver.support import BASE, NEW, driver, install, racked


def test_the_upload_that_holds_the_wanted_driver_is_taken_and_not_the_newest():
    site = racked(in_slurm=False)
    database = Database(site.node.machine)
    database.carry_out(database.solve((), ["nvidia-dkms-570-server"], ()))
    install(site.node, "linux-modules-nvidia-570-server-6.8.0-60-generic=6.8.0-60.63+1")

    assert site.apply(BASE + driver()).rebooting
    assert site.daemon_settles().converged
    assert site.state.driver == NEW
    with_modules = {n: v for n, v in site.state.packages.items() if "dkms-" in n or "modules" in n}
    assert with_modules == {"linux-modules-nvidia-575-server-6.8.0-60-generic": "6.8.0-60.63+1"}
