"""How `gpud apply` grows with the number of resources: a first one, and one with nothing to do."""

import shutil
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

from tests.bench import workload
from tests.bench.timing import command_of, cpu_of_children, in_turns, meets, scratch_gpud

ROUNDS = 5
# At the largest, start-up no longer hides what each resource costs.
COUNTS = 30, 300, 3000


def bytes_written():
    """As handed to the kernel by this process and its finished children, on any filesystem."""
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counters["wchar"])


def first_apply(count, scratch):
    """Returns the command, and the CPU time and the bytes of its first run."""
    gpud = scratch_gpud(scratch / f"gpud{count}")
    command = command_of(gpud, "apply", "--yes")
    # Compiles the bytecode, with a state folder that is then thrown away.
    gpud.write(workload.as_toml(workload.items(scratch / f"warm{count}", 3)))
    command.run()
    shutil.rmtree(gpud.state)
    root = scratch / f"tree{count:04}"
    wanted = workload.items(root, count)
    gpud.write(workload.as_toml(wanted))
    cpu, written = cpu_of_children(), bytes_written()
    done = subprocess.run(command.argv, env=command.env, capture_output=True, check=True)
    cpu, written = cpu_of_children() - cpu, bytes_written() - written
    written -= len(done.stdout + done.stderr)
    workload.require("gpud", root, wanted)
    print(f"  {count:<6}{cpu:8.2f} CPU s{written / 1e6:8.2f} MB written", flush=True)
    return command, cpu, written


def grows_linearly(what, costs):
    pairs = pairwise(COUNTS)
    return [meets(f"{what}, {many} / {few}", costs[many] / costs[few], 10) for few, many in pairs]


def main():
    with tempfile.TemporaryDirectory() as folder:
        print("Ten times the files and folders, in a first apply")
        runs = [first_apply(count, Path(folder)) for count in COUNTS]
        commands, cpu, written = (
            dict(zip(COUNTS, each, strict=True)) for each in zip(*runs, strict=True)
        )
        goals = grows_linearly("CPU", cpu) + grows_linearly("bytes", written)
        print("And with nothing to do")
        goals += grows_linearly("CPU", in_turns(commands, ROUNDS))
    return int(not all(goals))


if __name__ == "__main__":
    sys.exit(main())
