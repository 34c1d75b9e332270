"""gpud's GRES, judged by the real `slurmd -G` with Slurm's own NVML plugin.

gpud reads the simulated node, and slurmd the stand-in library with the same GPUs and layouts.
GPUD_LAB_SLURM_ROOT names the unpacked packages of one more release of Slurm to try.
"""

import os
import random
import re
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from gpud.kinds.gpu.slurm.checks import CHECKS
from gpud.sim import slurm as sim
from gpud.sim.boards import gpu_models
from gpud.sim.driver import device_nodes, is_ampere, mig_devices
from gpud.system.slurm.controller import ask_controller
from gpud.system.slurm.inventory import read_inventory
from tests.support.node import H200, Node
from tests.work.nodes import KEEP_GRES_CONF, context, faults, join_slurm, use_the_drivers_ids

from .debian import debian_root
from .releases import RELEASES
from .slurmd_alone import slurmd_in

DETECT = "AutoDetect=nvml\n"
MODELS = [model for model, facts in gpu_models().items() if facts["profiles"]]
ROOTS = [*RELEASES, *filter(None, [os.environ.get("GPUD_LAB_SLURM_ROOT")])]


@pytest.fixture(scope="module", params=ROOTS)
def slurmd(request, tmp_path_factory, nvml_library):
    release = RELEASES.get(request.param)
    root = debian_root(release) if release else Path(request.param)
    with slurmd_in(root, tmp_path_factory.mktemp("slurmd"), nvml_library) as slurmd:
        yield slurmd


class Twins:
    """`layouts` has, for each GPU, None or a list of (profile, start, its computes' slices)."""

    def __init__(self, slurmd, model, layouts):
        self.node = Node(*[model] * len(layouts))
        slurmd.nvml.replace_gpus([model] * len(layouts))
        for gpu, layout in enumerate(layouts):
            if layout is None:
                continue
            real, simulated = [], []
            for name, start, split in layout:
                placed = [f"{slices}@{sum(split[:n])}" for n, slices in enumerate(split)]
                real.append(f"{name}@{start}:{','.join(map(str, split))}")
                simulated.append(f"{name}@{start}:{','.join(placed)}")
            slurmd.nvml.set_layout(gpu, " ".join(real))
            if is_ampere(self.node.gpus[gpu]):
                slurmd.nvml.swap_halves(gpu)
            self.node.set_layout(" ".join(simulated), gpu)
        use_the_drivers_ids(self.node)
        self.slurm = join_slurm(self.node, "")
        self.slurm.version = slurmd.version
        self.devices = cache(slurmd.devices)
        self.files = {}
        for gpu in self.node.gpus:
            for _, instance, compute in mig_devices(gpu):
                self.files[compute.serial] = tuple(device_nodes(gpu, instance, compute))
            if not gpu.mig:
                self.files[-1 - gpu.minor] = (f"/dev/nvidia{gpu.minor}",)

    def inventory(self, gres, gres_conf, included="", body=""):
        self.slurm.gres, self.slurm.invalid = gres, False
        self.node.machine.put_file(sim.GRES_CONF, gres_conf)
        self.node.machine.put_file("/etc/slurm/gpus.conf", included)
        host, reading = self.node.host, context(body)
        return read_inventory(host, ask_controller(host, reading), reading)

    def slurmd_takes_all(self, gres, gres_conf, included=""):
        """Each device once, and as many as the controller expects."""
        taken = self.devices(gres, gres_conf, included)
        counted = sum(map(int, re.findall(r"(\d+)(?:,|$)", gres)))
        devices = [
            device
            for _, files in taken
            for device in self.files.values()
            if files == device or (len(files) == 2 and files == device[:2])
        ]
        return len(taken) == counted and Counter(devices) == Counter(self.files.values())

    def assert_same_order(self, gres, gres_conf, included=""):
        inventory = self.inventory(gres, gres_conf, included)
        expected = [(name.lower(), device.files) for name, device in inventory.positions]
        real = self.devices(gres, gres_conf, included)
        assert expected == [(name.lower(), files) for name, files in real], (gres, gres_conf)


def random_layout(rng, model):
    profiles, taken, layout = gpu_models()[model]["profiles"], set(), []
    for row in rng.choices(profiles, k=rng.randint(1, 6)):
        start = rng.choice(row["starts"])
        slots = set(range(start, start + row["size"]))
        if slots & taken or sum(name == row["name"] for name, _, _ in layout) == row["most"]:
            continue
        taken |= slots
        split = [1, 1] if row["slices"] > 1 and rng.random() < 0.25 else [row["slices"]]
        layout.append((row["name"], start, split))
    return layout


def mixes(model, rng):
    """Each profile beside a whole GPU, and then several at once."""
    for row in gpu_models()[model]["profiles"]:
        yield [[(row["name"], 0, [row["slices"]])], None]
    for _ in range(2):
        yield [None, random_layout(rng, model), random_layout(rng, model), None]


def whole_gpu_names(model):
    full = gpu_models()[model]["name"].lower().replace(" ", "_")
    return [full, full.partition("-")[0], full.removeprefix("nvidia_"), full.split("_")[1].upper()]


@pytest.mark.parametrize("model", MODELS)
def test_slurmd_takes_every_device_under_the_line_that_gpud_recommends(slurmd, model):
    for layouts in mixes(model, random.Random(model)):
        twins = Twins(slurmd, model, layouts)
        for name in ["", *(f"{each}:" for each in whole_gpu_names(model))]:
            before = f"gpu:{name}9"
            line = str(twins.inventory(before, DETECT).wanted)
            assert twins.slurmd_takes_all(line, DETECT), (before, line, slurmd.said)
            assert f"gpu:{name}" in line, "the site's name for its whole GPUs stays"
            twins.assert_same_order(line, DETECT)
            assert faults(twins.node, CHECKS) == {}
            if name and str(twins.slurm.gres) != before:
                by_type = twins.devices(line, DETECT, "")
                assert all(bool(re.search(r"\dg\.", t)) == (len(f) > 1) for t, f in by_type), line


@pytest.mark.parametrize("model", MODELS)
def test_gpud_accepts_a_naming_exactly_where_slurmd_does(slurmd, model):
    rng, verdicts = random.Random(model), Counter()
    for _ in range(4):
        twins = Twins(slurmd, model, [None, random_layout(rng, model), None])
        slurmd.devices("gpu:no_such_type:1", DETECT)
        names = re.findall(r"GRES\[gpu\] Type:(nvidia\S+) .* File:", slurmd.said)
        assert len(names) == len(twins.files)
        for _ in range(8):
            types = Counter(map(a_part_of(rng), names))
            gres = ",".join(f"gpu:{name}:{count}" for name, count in types.items())
            accepted = twins.slurmd_takes_all(gres, DETECT)
            inventory = twins.inventory(gres, DETECT)
            assert inventory.agreed == accepted, (gres, slurmd.said)
            verdicts[accepted] += 1
            line = str(inventory.wanted)
            assert twins.slurmd_takes_all(line, DETECT), (gres, line, slurmd.said)
            twins.assert_same_order(line, DETECT)

            twins.slurm.gres = gres
            assert sim.start_slurmd(twins.node.machine)
            assert twins.slurm.invalid != accepted, "the simulator judges as slurmd does"
            if accepted:
                simulated = [twins.files[held] for held in twins.slurm.positions]
                assert simulated == [files for _, files in twins.devices(gres, DETECT, "")], gres
    assert min(verdicts[True], verdicts[False]) > 0, verdicts


def a_part_of(rng):
    """One site's way of making a type from what slurmd detects. Like devices get like types."""
    chosen = {}

    def part(name):
        cuts = [0, *(found.end() for found in re.finditer("[_.-]", name))]
        begin = rng.choice(cuts)
        end = rng.choice([len(name)] * 3 + [cut - 1 for cut in cuts if cut - 1 > begin])
        return chosen.setdefault(name, rng.choice([name[begin:end]] * 8 + ["1g.1gb", "nvidia"]))

    return part


@pytest.mark.parametrize("model", MODELS)
def test_gpud_accepts_a_list_of_files_exactly_where_slurmd_does(slurmd, model):
    rng, verdicts = random.Random(model), Counter()
    for _ in range(16):
        twins = Twins(slurmd, model, [None, random_layout(rng, model), None])
        words = rng.choice([[""], ["fast", "Slow"], ["a", "1g.1gb", "7g"]])
        lines, types = [], []
        for files in rng.sample(sorted(twins.files.values()), len(twins.files)):
            only_compute = sum(other[:2] == files[:2] for other in twins.files.values()) == 1
            named = files[: rng.choice([2, 3])] if only_compute else files
            types.append(rng.choice(words))
            key = "MultipleFiles" if len(named) > 1 else "File"
            typed = f" Type={types[-1]}" if types[-1] else ""
            node = rng.choice(["", "", "NodeName=dgx01 ", "NodeName=dgx[01-04] "])
            lines.append(f"{node}Name=gpu{typed} {key}={','.join(named)}\n")
        right = ",".join(f"gpu:{name or 'x'}:{n}" for name, n in Counter(types).items())
        gres = rng.choice([right, right.lower(), f"gpu:{len(types)}", f"gpu:other:{len(types)}"])
        text, included = rng.choice([("".join(lines), ""), ("Include gpus.conf\n", "".join(lines))])

        accepted = twins.slurmd_takes_all(gres, text, included)
        twins.inventory(gres, text, included)
        assert (faults(twins.node, CHECKS) == {}) == accepted, (gres, lines, slurmd.said)
        verdicts[accepted] += 1
        if accepted:
            twins.assert_same_order(gres, text, included)
    assert min(verdicts[True], verdicts[False]) > 0, verdicts


@pytest.mark.parametrize("gres", ["gpu:4", "gpu:h200:4", "gpu:b:2,gpu:a:2"])
def test_slurmd_takes_a_rewritten_gres_conf_and_the_other_gpus_keep_their_places(slurmd, gres):
    first, second = ("a", "b") if "gpu:a" in gres else ("h200", "h200")
    text = f"Name=gpu Type={first} File=/dev/nvidia[2-3]\n"
    text += f"Name=gpu Type={second} File=/dev/nvidia[0-1]\n"
    before = [files[0] for _, files in Twins(slurmd, H200, [None] * 4).devices(gres, text)]

    twins = Twins(slurmd, H200, [None, [("7g.141gb", 0, [7])], None, None])
    inventory = twins.inventory(gres, text, body=KEEP_GRES_CONF)
    line, mended = str(inventory.wanted), inventory.mended_file
    assert twins.slurmd_takes_all(line, mended), (line, mended, slurmd.said)
    after = [files[0] for _, files in slurmd.devices(line, mended)]
    if gres == "gpu:4":
        assert after == before
    assert [each for each in after if each != "/dev/nvidia3"] == [
        each for each in before if each != "/dev/nvidia3"
    ]


def test_slurmd_detects_nothing_under_a_rewritten_line_that_had_turned_that_off(slurmd):
    text = f"{DETECT}NodeName=dgx01 AutoDetect=off Name=gpu Type=own File=/dev/nvidia[0-1]\n"
    twins = Twins(slurmd, H200, [None, [("7g.141gb", 0, [7])]])
    inventory = twins.inventory("gpu:own:2", text, body=KEEP_GRES_CONF)
    line, mended = str(inventory.wanted), inventory.mended_file
    assert twins.slurmd_takes_all(line, mended), (line, mended, slurmd.said)
    assert "system device(s) detected" not in slurmd.said
    slurmd.devices(line, mended.replace("NodeName=dgx01 AutoDetect=off\n", ""))
    assert "system device(s) detected" in slurmd.said


@pytest.mark.parametrize("empty", [0, 1])
def test_a_gpu_with_mig_on_and_no_device_is_a_fault_where_slurmd_stumbles_on_it(slurmd, empty):
    twins = Twins(slurmd, H200, [[] if gpu == empty else None for gpu in range(2)])
    inventory = twins.inventory("gpu:h200:1", DETECT)
    accepted = twins.slurmd_takes_all("gpu:h200:1", DETECT)
    assert (inventory.agreed, inventory.obstacle is None) == (accepted, accepted)
    assert accepted == (empty == 1 and slurmd.version > (23, 0, 0))
