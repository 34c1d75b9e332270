"""Times `gpud validate`, from start to exit, on 200 entries and ever more nodes."""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

GOAL_SECONDS = 2
NODES = 1000
ENTRIES = 200
RUNS = 5
_STRIDES = 2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37


def racks(number, nodes):
    """As a site would write it: ranges, less a node here and there."""
    size = nodes // 25
    first = number % 25 * size
    return f"dgx[{first:05}-{first + size - 1:05}]!dgx{first + number % size:05}"


def scattered(number, nodes):
    """So that almost no two nodes have the same entries, and each is checked by itself."""
    stride = _STRIDES[number % len(_STRIDES)]
    return f"dgx[{number // len(_STRIDES) % stride:05}-{nodes - 1:05}/{stride}]"


def templated(number, nodes):
    """Racks again, in which every file is a template that is expanded for each of its nodes."""
    return racks(number, nodes)


def cluster_file(nodes, hostlist):
    eighth = nodes // 8
    tables = [
        f'[[mig]]\nnodes = "dgx[{part * eighth:05}-{(part + 1) * eighth - 1:05}]"\ngpus = {gpu}\n'
        f'model = "H200"\ninstances = {{ "3g.71gb" = 1, "1g.18gb" = {1 + gpu % 4} }}\n'
        for part in range(8)
        for gpu in range(8)
    ]
    for number in range(ENTRIES - len(tables)):
        entry = (
            f'[[file]]\npath = "/etc/site/{number}.conf"\ncontent = "{number}"\n'
            if number % 2
            else f'[[unit]]\nname = "site-{number}.service"\noverride.Service.Restart = "always"\n'
        )
        if hostlist is templated and number % 2:
            entry = entry.replace('content = "', 'template = true\ncontent = "{{ node }} ')
        tables.append(f'{entry}nodes = "{hostlist(number, nodes)}"\n')
    return "version = 1\n" + "\n".join(tables)


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds(nodes, hostlist, folder):
    path = Path(folder, "cluster.toml")
    path.write_text(cluster_file(nodes, hostlist))
    command = [sys.executable, "-m", "gpud", "validate", "--json", "-c", path]
    times = []
    for _ in range(RUNS):
        began = children_cpu()
        result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        times.append(children_cpu() - began)
        assert (result["entries"], result["nodes"]) == (ENTRIES, nodes), result
    return statistics.median(times)


def main():
    missed = False
    print(f"CPU time of `gpud validate` on {ENTRIES} entries, as the median of {RUNS} runs:")
    for hostlist in (racks, scattered, templated):
        with tempfile.TemporaryDirectory() as folder:
            small, large = (seconds(nodes, hostlist, folder) for nodes in (NODES, 10 * NODES))
        print(
            f"  {hostlist.__name__:<9}  {NODES:,} nodes {small:.2f} s;  "
            f"{10 * NODES:,} nodes {large:.2f} s, or {large / small:.1f} times as much"
        )
        missed |= small >= GOAL_SECONDS or large > 10 * small
    print(f"The goals are under {GOAL_SECONDS} s, and at most 10 times as much.")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
