from hypothesis import given, settings
from hypothesis import strategies as st

from gpud.config.calendars import Calendar
from tests.layouts.support import local, time_zone
from tests.properties.layout_life import DAYS, STARTS, TIMES, LayoutLife, last_passed

TestLayoutLife = LayoutLife.TestCase
TestLayoutLife.settings = settings(
    max_examples=max(settings.default.max_examples // 8, 5), stateful_step_count=10
)


@given(st.sampled_from(STARTS), st.sampled_from([*DAYS]), st.sampled_from(TIMES))
@settings(max_examples=max(settings.default.max_examples // 4, 5))
def test_a_time_passes_once_and_in_order_through_a_change_of_summer_time(start, days, clock):
    calendar = Calendar.parse(f"{days} {clock}")
    with time_zone(start[0]):
        for now in range(int(local(start[1])), int(local(start[1])) + 6 * 3600, 900):
            last, following = calendar.around(now)
            assert last.written == last_passed(days, clock, now)
            assert last.time <= now < following.time
