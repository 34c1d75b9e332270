"""How a `gpud apply` with nothing to do grows with the number of resources."""

import sys
import tempfile
from itertools import pairwise
from pathlib import Path

from tests.bench import workload
from tests.bench.timing import command_of, in_turns, meets, scratch_gpud

ROUNDS = 5
# At the largest, start-up no longer hides what each resource costs.
COUNTS = 30, 300, 3000


def converged(count, scratch):
    root = scratch / f"tree{count}"
    wanted = workload.items(root, count)
    gpud = scratch_gpud(scratch / f"gpud{count}")
    gpud.write(workload.as_toml(wanted))
    command = command_of(gpud, "apply", "--yes")
    command.run()
    workload.require("gpud", root, wanted)
    return command


def main():
    print("Ten times the files and folders, with nothing to do")
    with tempfile.TemporaryDirectory() as folder:
        cpu = in_turns({count: converged(count, Path(folder)) for count in COUNTS}, ROUNDS)
    goals = [meets(f"{many} / {few}", cpu[many] / cpu[few], 10) for few, many in pairwise(COUNTS)]
    return int(not all(goals))


if __name__ == "__main__":
    sys.exit(main())
