"""Generated nodes and files with units, files, modules, Fabric Manager and MIG together."""

import json
from dataclasses import dataclass, field

from hypothesis import strategies as st

from gpud.sim import dgx_os, packages
from gpud.sim.units import (
    FABRIC_CONFIG,
    FABRIC_MANAGER,
    MIG_MANAGER,
    fabric_manager_version,
    read_unit,
)
from tests.support import scenes
from tests.support.node import A100, H200, Node, mig

UNITS = "a.service", "b.service"
MONITOR = "nvidia-dcgm.service"
STOCK_MONITORS = MONITOR, "nvidia-dcgm-exporter.service", "nvsm.service"
COPY = f"/etc/systemd/system/{FABRIC_MANAGER}"
FOREIGN = {
    "/etc/systemd/system/a.service.d/10-site.conf": "[Service]\nLimitNOFILE=9\n",
    "/etc/site": "x",
}
OVERRIDES = [{}, {"Nice": "1"}, {"Nice": "2", "Restart": "always"}, {"ExecStart": "/bin/other"}]
ALL_CONSENTS = ["restart", "packages"]


def maybe(values):
    return st.sampled_from([None, *values])


def defaults_of(unit):
    return f"/etc/default/{unit.removesuffix('.service')}"


@dataclass
class Wanted:
    units: dict = field(default_factory=dict)
    """By name: (state, enabled, override)."""
    defaults: dict = field(default_factory=dict)
    """By unit: the content of the file that it reads."""
    module: bool = False
    log_level: int | None = None
    """None for no [fabricmanager]."""
    instances: int | None = None

    def edited(self, newer):
        """An entry that is deleted leaves what it did in place, which is not modelled here."""
        return Wanted(
            self.units | newer.units,
            self.defaults | newer.defaults,
            self.module or newer.module,
            newer.log_level or self.log_level,
            newer.instances or self.instances,
        )

    @property
    def entries(self):
        found = []
        for name, (state, enabled, override) in self.units.items():
            keys = {"name": name, "state": state, "enabled": enabled}
            keys |= {f"override.Service.{key}": value for key, value in override.items()}
            lines = [
                f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None
            ]
            found.append("[[unit]]\n" + "".join(lines))
        for name, content in self.defaults.items():
            found.append(
                f'[[file]]\npath = "{defaults_of(name)}"\ncontent = "{content}"\n'
                f'restart = "{name}"\n'
            )
        if self.module:
            found.append('[[kernel_module]]\nname = "nvidia_peermem"\n')
        if self.log_level is not None:
            found.append(
                f"[[fabricmanager]]\nretire_unit_copy = true\nconfig.LOG_LEVEL = {self.log_level}\n"
            )
        if self.instances is not None:
            found.append(mig(f"{{ 1g = {self.instances} }}"))
            found.append(f'[[unit]]\nname = "{MIG_MANAGER}"\nenabled = false\n')
        return found

    @property
    def body(self):
        return "".join(self.entries)


unit_entries = st.tuples(
    maybe(["running", "stopped"]), maybe([True, False]), st.sampled_from(OVERRIDES)
)
files = st.builds(
    Wanted,
    st.dictionaries(st.sampled_from(UNITS), unit_entries),
    st.dictionaries(st.sampled_from(UNITS), st.sampled_from(["X=1", "X=2"])),
    st.booleans(),
    maybe([4, 2]),
    maybe([1, 2]),
)


@st.composite
def nodes(draw):
    node = Node(*[draw(st.sampled_from([A100, H200]))] * 2, nvswitches=4)
    for path, content in FOREIGN.items():
        node.machine.put_file(path, content)
    for name in UNITS:
        dgx_os.add_service(node.machine, name, running=draw(st.booleans()))
    if draw(st.booleans()):
        _as_dgx_os_leaves_it(node)
    else:
        dgx_os.add_service(node.machine, MONITOR, running=draw(st.booleans()))
    for drift in draw(st.lists(drifts, max_size=3)):
        drift(node)
    return node


def _as_dgx_os_leaves_it(node):
    packages.install_ubuntus_driver(node.machine)
    packages.install(node.machine, node.state.driver)
    scenes.leave_empty_package(node.machine, 550)
    dgx_os.add_mig_manager(node.machine)
    dgx_os.add_monitors(node.machine)


def _old_manager(node):
    packages.install(node.machine, "570.133.20")
    node.reboot()


def _stale_copy(node):
    packages.install(node.machine, "570.133.20")
    node.machine.put_file(COPY, node.machine.text(f"/lib/systemd/system/{FABRIC_MANAGER}"))
    packages.install(node.machine, node.state.driver)
    node.reboot()


def _meddle(node):
    node.machine.put_file("/etc/systemd/system/b.service.d/90-gpud.conf", "[Service]\nNice=19\n")
    node.systemctl("daemon-reload")
    node.systemctl("restart", "b.service")


drifts = st.sampled_from(
    [
        _old_manager,
        _stale_copy,
        _meddle,
        Node.reboot,
        lambda node: node.systemctl("stop", FABRIC_MANAGER),
        lambda node: node.systemctl("disable", FABRIC_MANAGER),
        lambda node: node.systemctl("stop", "a.service"),
        lambda node: node.systemctl("restart", "b.service"),
        lambda node: node.systemctl("disable", "b.service"),
        lambda node: node.machine.put_file(defaults_of("a.service"), "by hand"),
    ]
)


def active(node, name):
    return name in node.state.units and node.state.units[name].active == "active"


def assert_satisfied(node, wanted):
    """Against the simulator's own state, down to what each running unit started with."""
    state = node.state
    for name, (run, enabled, override) in wanted.units.items():
        assert run is None or active(node, name) == (run == "running")
        assert enabled is None or (name in state.enabled) == enabled
        on_disk = read_unit(state, name)[0].settings
        assert on_disk == state.units[name].settings
        for key in ("Nice", "ExecStart", "Restart"):
            default = [f"/usr/bin/{name[0]}"] if key == "ExecStart" else None
            expected = [override[key]] if key in override else default
            assert on_disk.get(key) == expected
            if active(node, name) and key != "Restart":
                assert state.units[name].started_with.get(key) == expected
    for name, content in wanted.defaults.items():
        assert node.machine.text(defaults_of(name)) == content
        assert not active(node, name) or state.units[name].started_with[defaults_of(name)] == [
            content
        ]
    if wanted.module:
        assert "nvidia_peermem" in state.modules
    if wanted.log_level is not None:
        assert active(node, FABRIC_MANAGER)
        assert (FABRIC_MANAGER in state.enabled, node.machine.text(COPY)) == (True, None)
        assert fabric_manager_version(state) == state.driver
        assert (
            f"LOG_LEVEL={wanted.log_level}\n"
            in state.units[FABRIC_MANAGER].started_with[FABRIC_CONFIG][0]
        )
        assert not any(gpu.nccl_broken for gpu in node.gpus)
    if wanted.instances is not None and not mig_is_stranded(node, wanted):
        assert len(node.gpus[0].instances) == wanted.instances
    assert wanted.instances is None or MIG_MANAGER not in state.enabled
    assert all(active(node, name) for name in STOCK_MONITORS if name in state.enabled)
    assert {path: node.machine.text(path) for path in FOREIGN} == FOREIGN


def mig_is_stranded(node, wanted):
    """An A100 cannot change mode without Fabric Manager, which the file may not manage."""
    gpu = node.gpus[0]
    return (
        gpu.model == A100
        and not gpu.mig
        and wanted.log_level is None
        and not active(node, FABRIC_MANAGER)
    )


def snapshot(node):
    state = node.state
    return (
        {name: unit.started_with for name, unit in state.units.items() if active(node, name)},
        {
            path: each.content
            for path, each in state.files.items()
            if path.startswith(("/etc/", "/usr/")) and each.content
        },
        (sorted(state.enabled), sorted(state.modules), state.packages),
        [(node.layout(n), gpu.mig, gpu.nccl_broken) for n, gpu in enumerate(node.gpus)],
    )
