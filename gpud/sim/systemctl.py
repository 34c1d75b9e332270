"""systemctl and systemd-analyze, as far as gpud runs them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from gpud.host.base import Completed
from gpud.host.errors import DeadlineError
from gpud.sim import unit_files, units
from gpud.sim.machine import Machine
from gpud.sim.state import NodeState


def env(machine: Machine, args: Sequence[str]) -> Completed:
    """`env NAME=VALUE systemctl ...`, or the same for systemd-analyze."""
    name, _, value = args[0].partition("=")
    program = {"systemctl": systemctl, "systemd-analyze": verify}[args[1]]
    return program(machine, args[2:], {name: value})


def systemctl(
    machine: Machine, args: Sequence[str], variables: Mapping[str, str] | None = None
) -> Completed:
    state = machine.state
    match [word for word in args if not word.startswith("--")]:
        case ["show", "-p", properties, *names]:
            return Completed(
                0, "\n".join(_show(state, name, properties.split(",")) for name in names)
            )
        case ["is-enabled", name]:
            return _is_enabled(state, name)
        case ["daemon-reload"]:
            machine.mutate("daemon-reload", partial(units.reload, state))
        case ["reset-failed", name]:
            machine.mutate(
                f"reset-failed {name}",
                partial(setattr, units.loaded(state, name), "active", "inactive"),
            )
        case ["stop", name]:
            machine.mutate(f"stop {name}", partial(units.stop, state, name))
        case ["start" | "restart" as verb, name]:
            return _start(machine, verb, name, "--no-block" in args)
        case ["enable" | "reenable" | "disable" as verb, name]:
            return _set_enablement(machine, verb, name, args, variables or {})
        case _:
            return Completed(1, stderr="Unknown command verb.\n")
    return Completed(0)


def verify(
    machine: Machine, args: Sequence[str], variables: Mapping[str, str] | None = None
) -> Completed:
    """`systemd-analyze verify UNIT`."""
    extra, name = (variables or {}).get("SYSTEMD_UNIT_PATH", "").rstrip(":"), args[-1]
    unit, said = unit_files.read_unit(machine.state, name, (extra, *unit_files.SEARCH_PATH))
    refused = units.load_state(machine.state, name, unit) != "loaded"
    if refused:
        said.append(f"{name}: Service has more than one ExecStart= setting, or none. Refusing.")
    return Completed(int(refused), stderr="".join(f"{line}\n" for line in said))


def _show(state: NodeState, name: str, properties: list[str]) -> str:
    unit = units.loaded(state, name)
    known = {
        "Id": name,
        "LoadState": units.load_state(state, name, unit),
        "ActiveState": unit.active,
        "SubState": {"active": "running", "inactive": "dead", "activating": "start"}.get(
            unit.active, "failed"
        ),
        "Result": unit.result,
        "FragmentPath": "".join(unit.files[:1]),
        "DropInPaths": " ".join(unit.files[1:]),
        "InvocationID": f"{unit.invocation:032x}" if unit.active != "inactive" else "",
        "Job": "",
        "RequiredBy": " ".join(units.required_by(state, name)),
        "BoundBy": "",
        "ConsistsOf": "",
        "NeedDaemonReload": "no",
    }
    if name.endswith(".mount"):
        changed = state.storage.loaded_fstab != units.fstab_text(state)
        known |= {"LoadState": "loaded", "NeedDaemonReload": "yes" if changed else "no"}
    return "".join(f"{key}={known[key]}\n" for key in properties)


def _is_enabled(state: NodeState, name: str) -> Completed:
    unit, _ = unit_files.read_unit(state, name)
    if not unit.files:
        return Completed(1, stderr=f"Failed to get unit file state for {name}: No such file\n")
    if name in state.masked:
        return Completed(1, "masked\n")
    if "WantedBy" not in unit.settings and not unit.files[0].startswith(unit_files.GENERATED):
        return Completed(0, "static\n")
    return Completed(0, "enabled\n") if name in state.enabled else Completed(1, "disabled\n")


def _set_enablement(
    machine: Machine, verb: str, name: str, args: Sequence[str], variables: Mapping[str, str]
) -> Completed:
    state = machine.state
    script = unit_files.init_script(state, name) if verb != "reenable" else None

    def change() -> None:
        state.enabled = [each for each in state.enabled if each != name]
        if verb != "disable":
            state.enabled.append(name)
        if script:
            link_init_script(machine, name)

    machine.mutate(f"{verb} {name}", change)
    reloads = 0 if "--no-reload" in args else 1
    if script:
        # systemctl runs update-rc.d twice, which knows nothing of --no-reload.
        reloads += 2
    if variables.get("SYSTEMD_OFFLINE") != "1":
        for _ in range(reloads):
            systemctl(machine, ["daemon-reload"])
    return Completed(0)


def link_init_script(machine: Machine, name: str) -> None:
    """Makes its link for the default runlevel say what systemd says."""
    stem = name.removesuffix(".service")
    start, kill = f"/etc/rc5.d/S01{stem}", f"/etc/rc5.d/K01{stem}"
    new, old = (start, kill) if name in machine.state.enabled else (kill, start)
    machine.state.files.pop(old, None)
    machine.put_file(new, "")
    machine.state.files[new].target = f"../init.d/{stem}"


def _start(machine: Machine, verb: str, name: str, no_block: bool) -> Completed:
    state = machine.state
    unit = units.loaded(state, name)
    if (load := units.load_state(state, name, unit)) != "loaded":
        return Completed(1, stderr=f"Failed to {verb} {name}: Unit {name} is {load}.\n")

    def change() -> None:
        was_active = [each for each, other in state.units.items() if other.active == "active"]
        if verb == "restart":
            units.stop(state, name)
        for each in (name, *was_active):
            units.start(machine, each)

    machine.mutate(f"{verb} {name}" + " --no-block" * no_block, change)
    if unit.active == "activating" and not no_block:
        raise DeadlineError(
            f"`systemctl {verb} {name}` did not finish", "run it by hand to see why"
        )
    if unit.active == "failed" and not no_block:
        return Completed(
            1, stderr=f"Job for {name} failed because the control process exited with error code.\n"
        )
    return Completed(0)
