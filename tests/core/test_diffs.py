"""A diff turns the text before into the text after."""

import os
import re
import subprocess
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpud.core import diffs
from gpud.core.diffs import unified

PIECES = ["a\n", "b\n", "c\n", "\n", "-- d\n", "++ e\r\n", "\\ f\x0c\n", "@@ -1 +1 @@\n", "é"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=60).map("".join)


def patched(before, diff):
    """Stricter than `patch`, which forgives wrong line numbers and context."""
    old, new, at = re.findall(r".*\n|.+", before), [], 0
    for hunk in re.split(r"(?m)^(?=@@ )", diff)[1:]:
        numbers = re.match(r"@@ -(\d+),?(\d*) \+(\d+),?(\d*) @@\n", hunk).groups()
        old_line, old_count, new_line, new_count = (int(each or 1) for each in numbers)
        rows = re.findall(r"(?m)^([-+ ])(.*)\n(\\ No newline at end of file\n)?", hunk)
        lines = [(mark, text if unended else f"{text}\n") for mark, text, unended in rows]
        gone, come = ([text for mark, text in lines if mark != other] for other in "+-")
        start = old_line - bool(old_count)
        assert (len(gone), len(come)) == (old_count, new_count)
        assert start >= at
        assert old[start : start + old_count] == gone
        new += old[at:start]
        assert len(new) == new_line - bool(new_count)
        new += come
        at = start + old_count
    return "".join(new + old[at:])


def marked(diff):
    return [line for line in diff.splitlines()[2:] if line[0] in "+-"]


@given(TEXTS, TEXTS, TEXTS, TEXTS, st.sampled_from([2, 5, 16, 4096]))
def test_a_diff_leads_from_before_to_after(first, old, second, new, window):
    for before, after in ((old, new), (first + old + second + new, new + first + second)):
        with mock.patch.object(diffs, "_WINDOW", window):
            assert patched(before, unified("/f", before, after)) == after


@pytest.mark.parametrize("name", ["f", 'two\nlines "\\ \udcff'], ids=["plain", "odd"])
@pytest.mark.parametrize(
    ("before", "after"),
    [(None, "a\nb"), ("a\n", None), ("a", "a\n"), ("1\n" + "a\n" * 20 + "z", "a\n" * 20 + "2\nz")],
)
def test_the_real_patch_agrees(tmp_path, name, before, after):
    file = tmp_path / name
    if before is not None:
        file.write_text(before)
    diff = unified(name, before, after).encode()
    subprocess.run(["patch", "-p0", "--fuzz=0", "--batch"], input=diff, cwd=tmp_path, check=True)
    assert os.listdir(tmp_path) == ([] if after is None else [name])
    assert after is None or file.read_text() == after


def test_a_change_has_three_lines_of_context():
    before = "".join(f"{number}\n" for number in range(1, 10))
    assert unified("/f", before, before.replace("5", "five")) == (
        "--- /f\n+++ /f\n@@ -2,7 +2,7 @@\n 2\n 3\n 4\n-5\n+five\n 6\n 7\n 8\n"
    )
    assert unified("/f", before, before) == unified("/f", None, None) == ""


def test_a_few_changes_in_a_long_text_are_not_lost_among_false_ones():
    old = [f"{number}\n" if number % 3 else "\n" for number in range(20_000)]
    new = [*old[:10], *old[12:9000], "\n", *old[9000:19_000], old[1], *old[19_000:]]
    assert marked(unified("/f", "".join(old), "".join(new))) == ["-10", "-11", "+", "+1"]


def test_a_block_that_is_longer_than_a_window_is_only_added():
    old = [f"{number}\n" for number in range(10_000)]
    new = [old[0], *[old[-1]] * 9000, *old[1:]]
    assert marked(unified("/f", "".join(old), "".join(new))) == ["+9999"] * 9000
