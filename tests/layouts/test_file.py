"""What the file may say of layouts and windows, and what its times mean."""

import pytest

from gpud.config.calendars import Calendar
from gpud.config.layouts import Layouts
from gpud.config.problems import ConfigError
from gpud.kinds.gpu.mig.spec import MigEntry
from gpud.review.differences import between
from tests.layouts.support import ENTRIES, SCHEDULE, local, policy, time_zone
from tests.support.node import Node, mig, parse

DEFAULT = '[layouts]\ndefault = "day"\n'


def schedule(text):
    return f"{DEFAULT}schedule = {{ {text} }}\n{ENTRIES}"


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (ENTRIES, 'nothing says which layout is due; add [layouts] with default = "day"'),
        ("[layouts]\n" + ENTRIES, "default: it is missing"),
        ('[layouts]\nschedule = { day = "2031-01-01" }\n' + ENTRIES, "until the schedule begins"),
        (schedule('day = "8:00", nigth = "20:00"'), 'did you mean "night"'),
        (schedule('day = "8 am", night = "20:00"'), "is no calendar expression"),
        (schedule("day = 08:00:00"), "in quotes"),
        (schedule('day = ""'), "is no calendar expression"),
        (schedule('day = "08:00 CEST"'), 'end in a zone like "Europe/Berlin"'),
        (schedule('day = "02-30"'), "never comes"),
        (schedule("day = []"), "it has no time"),
        (schedule('a.b = "08:00"'), "a dot in quotes"),
        (schedule('day = "Sun 12-24 20:00", night = "20:00"'), "both begin on Sun 2028-12-24"),
        (DEFAULT + 'schedule = "20:00"\n' + ENTRIES, "write a table"),
        (SCHEDULE + ENTRIES + mig("{}", 1, "layout = []"), "it names no layout"),
        (SCHEDULE + ENTRIES + mig("{}", 1, 'layout = "a b"'), "is no name for a layout"),
        (SCHEDULE + ENTRIES + mig("{}", 1, 'layouts = "day"'), "did you mean `layout`"),
        (SCHEDULE + ENTRIES + mig("{}"), "both claim GPU 0 in layout day"),
        (SCHEDULE + ENTRIES + mig("{}", 0, 'layout = ["x", "night"]'), "GPU 0 in layout night"),
        (SCHEDULE + ENTRIES + mig("{ 7g = 2 }", 1, 'layout = "x"\nmodel = "H200"'), "on H200"),
        ('[[file]]\npath = "/x"\ncontent = ""\nlayout = "day"', "has no key `layout`"),
        ("[policy]\nwindows = []", "leave it out"),
        ('[policy]\nwindows = "Sat 02:00"', "tables, like"),
        ('[policy]\nwindows = [{ start = "Sat 02:00" }]', "needs `windows.length`"),
        ('[policy]\nwindows = [{ start = "Sat 02:00", length = 4 }]', "give the unit"),
        (policy("kill", "02:00", "99999999d"), 'to "3650d"'),
        ('[policy]\nwindows = [{ start = "Caturday", length = "4h" }]', "bad day-of-week"),
    ],
)
def test_a_fault_is_located_and_has_its_cure(body, said):
    with pytest.raises(ConfigError) as raised:
        parse(body)
    [problem, *_] = raised.value.problems
    assert said in problem.message
    assert problem.line


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (schedule('night = "20:00"'), "once night has begun, nothing ends it"),
        (SCHEDULE + ENTRIES + mig("{}", 1, 'layout = "day"'), "stay as they are in night"),
        ('[policy]\nwindows = { start = "02:00", length = "1h" }', "`allow`, which is empty"),
    ],
)
def test_a_doubt_is_a_warning(body, said):
    [warning] = parse(body).warnings
    assert said in warning.message


def test_each_layout_has_its_own_entries_and_those_of_all():
    more = mig(None, 1) + mig("{}", 2, 'layout = " Day, NIGHT "')
    loaded = parse(SCHEDULE + ENTRIES + more)
    assert loaded.warnings == ()
    day, night = (loaded.desired("dgx01", name).of(MigEntry) for name in ("day", "night"))
    assert [len(each.requests) for each in day if "0" in each.gpus] == [2]
    assert [len(each.requests) for each in night if "0" in each.gpus] == [1]
    assert len(day) == len(night) == 3


def test_a_node_whose_entries_name_no_layout_has_none():
    loaded = parse(SCHEDULE + ENTRIES.replace("gpus =", 'nodes = "dgx01"\ngpus ='))
    assert [loaded.layouts_for(node) for node in ("dgx01", "login1")] == [["day", "night"], []]


def test_a_diff_shows_entries_that_only_trade_layouts():
    traded = ENTRIES.replace("day", "x").replace("night", "day").replace('"x"', '"night"')
    old, new = parse(SCHEDULE + ENTRIES), parse(SCHEDULE + traded)
    [edit] = between(Node().host, old, new, "dgx01")
    assert '+layout = "night"' in edit.diff


def test_another_spelling_of_a_time_or_a_window_is_no_difference():
    old = parse(policy("kill", "Sat 02:00") + SCHEDULE + ENTRIES)
    new = parse(policy("kill", " Sat  02:00", "240m") + SCHEDULE.upper() + ENTRIES)
    assert between(Node().host, old, new, "dgx01") == ()


@pytest.mark.parametrize(
    ("now", "due"),
    [
        ("2027-01-04 07:59:59", "night"),
        ("2027-01-04 08:00:00", "day"),
        ("2027-01-08 19:59:59", "day"),
        ("2027-01-09 12:00:00", "night"),
    ],
)
def test_the_layout_whose_time_came_last_is_due(now, due):
    section = parse(SCHEDULE + ENTRIES).desired("dgx01").one(Layouts)
    assert section.at(local(now)) == (due, True)


def test_the_default_holds_until_a_date_comes():
    section = parse(schedule('night = "2030-01-01", day = "2030-02-01"')).desired("").one(Layouts)
    assert section.at(local("2029-12-31 23:59")) == ("day", False)
    assert section.next_after(local("2029-01-01 00:00"), "day") == ("night", local("2030-01-01"))
    assert section.next_after(local("2030-03-01 00:00"), "day") is None


def test_a_skipped_time_comes_when_the_clock_jumps_and_a_repeated_one_comes_once():
    calendar, jump = Calendar.parse("02:30"), local("2027-03-28 03:00")
    assert calendar.around(jump - 1)[1].time == calendar.around(jump)[0].time == jump
    first = local("2027-10-31 02:30")
    last, following = calendar.around(first + 3601)
    assert (last.time, following.time) == (first, local("2027-11-01 02:30"))


def test_a_time_is_in_the_nodes_zone_as_that_is_now_unless_it_names_one():
    own, named, noon = Calendar.parse("08:00"), Calendar.parse("08:00 utc"), local("12:00")
    assert [each.around(noon)[0].time for each in (own, named)] == [local("08:00"), local("09:00")]
    with time_zone("UTC0"):
        assert own.around(noon) == named.around(noon)
