"""What gpud adds to the import of its libraries, on 8 GPUs of the stand-in NVML library."""

import sys
import tempfile
from pathlib import Path

from tests.bench.timing import Command, command_of, in_turns, meets, scratch_gpud
from tests.nvml import fake
from tests.support.node import mig

ROUNDS = 21
# Only those that managing MIG calls for. The others would flatter gpud.
LIBRARIES = "import ClusterShell.NodeSet, psutil, pynvml, structlog, tomlkit; from pydantic import BaseModel"


def main():
    print("Start-up, with nothing to do on 8 GPUs of 5 instances each")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        nvml = fake.FakeNvml(fake.build(scratch / "nvml"), scratch / "nvml-state")
        gpud = scratch_gpud(scratch / "gpud", nvml.env)
        gpud.write(mig("{ 3g = 1, 1g = 4 }", '"all"'))
        gpud.run("apply", "--yes")
        assert [len(nvml.layout(gpu)) for gpu in range(8)] == [5] * 8
        nvml.clear_mutations()
        commands = {
            "python": Command([sys.executable, "-c", "pass"], gpud.env, scratch),
            "import": Command([sys.executable, "-c", LIBRARIES], gpud.env, scratch),
            "apply": command_of(gpud, "apply", "--yes"),
            "status": command_of(gpud, "status"),
        }
        cpu = in_turns(commands, ROUNDS)
        assert nvml.mutations() == []
    goals = [
        meets("apply / import", cpu["apply"] / cpu["import"], 1.5),
        meets("status / import", cpu["status"] / cpu["import"], 0.5),
    ]
    return int(not all(goals))


if __name__ == "__main__":
    sys.exit(main())
