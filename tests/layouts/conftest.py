import pytest

from tests.layouts.support import BERLIN, time_zone


@pytest.fixture(autouse=True)
def _in_berlin():
    with time_zone(BERLIN):
        yield
