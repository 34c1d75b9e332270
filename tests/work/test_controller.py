"""The controller's gpud sets the Gres= that a drained node asks for."""

import pytest

from tests.work.cluster import DAY, NEW, NIGHT, OLD, Site


@pytest.mark.parametrize(
    ("files", "version", "controller"),
    [
        ("configless", NEW, "login1"),
        ("configless", OLD, "login1"),
        ("configless", (23, 2, 7), "login1"),
        ("shared", NEW, "dgx01"),
        ("shared", OLD, "dgx02"),
    ],
)
def test_a_node_goes_from_night_to_day_and_back_with_nobody_there(files, version, controller):
    site = Site(files, version, controller)
    job = site.start_job("dgx02")
    for body, devices in ((DAY, 3), (NIGHT, 2)):
        site.switch("dgx01", body)
        site.settle(1)
        assert (site.serves("dgx01"), len(site["dgx01"].positions)) == (True, devices)
        assert site.plan("dgx01").converged
        assert site.plan(controller).converged
    assert (site["dgx02"].jobs, site.serves("dgx02"), site.slurm.killed) == ([job], True, [])
