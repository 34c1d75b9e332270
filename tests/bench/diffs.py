"""Times the diff of texts whose shapes are hard on a diff's search."""

import random
import statistics
import sys
import time

from gpud.core.diffs import unified

GOAL_SECONDS = 2
LINES = 20_000
SHORTEST_LINES_IN_A_MIB = 2**19
RUNS = 3


def shapes():
    chance = random.Random(1)
    lines = [f"setting_{number} = {number}" for number in range(LINES)]
    many = SHORTEST_LINES_IN_A_MIB
    letters = "abcdefghijklmnopqrstuvwxyz"
    yield (
        "every other line changed",
        lines,
        [f"{line}0" if number % 2 else line for number, line in enumerate(lines)],
    )
    yield (
        "all lines equal, but for every 100th",
        ["a"] * LINES,
        (["a"] * 99 + ["b"]) * (LINES // 100),
    )
    yield "all lines equal, and half as many", ["a"] * LINES, ["a"] * (LINES // 2)
    yield "3 distinct lines", chance.choices("abc", k=LINES), chance.choices("abc", k=LINES)
    yield "reversed", lines, lines[::-1]
    yield "shuffled", lines, chance.sample(lines, LINES)
    yield "1 MiB of 2 letters", chance.choices("ab", k=many), chance.choices("ab", k=many)
    yield "1 MiB of 26 letters", chance.choices(letters, k=many), chance.choices(letters, k=many)
    yield "1 MiB, every other letter changed", ["a", "b"] * (many // 2), ["a", "c"] * (many // 2)
    numbers = [f"{number:05x}" for number in range(2**20 // 6)]
    yield "1 MiB of distinct lines, shuffled", numbers, chance.sample(numbers, len(numbers))


def main():
    print(f"CPU time of one diff, as the median of {RUNS}; {LINES:,} lines where no size is given:")
    slowest = 0
    for name, *texts in shapes():
        before, after = ("\n".join(lines) + "\n" for lines in texts)
        times = []
        for _ in range(RUNS):
            began = time.process_time()
            diff = unified("/etc/site.conf", before, after)
            times.append(time.process_time() - began)
        changed = diff.count("\n-") + diff.count("\n+") - 1
        print(f"  {name:<38}{statistics.median(times):6.2f} s {changed:>10,} lines marked")
        slowest = max(slowest, statistics.median(times))
    print(f"The goal is under {GOAL_SECONDS} s for each.")
    return int(slowest >= GOAL_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
