"""Guards `systemctl daemon-reload`, in whichever kind's plan it stands.

NVIDIA's legacy hook grants a container its GPUs without telling systemd. Where systemd manages the
container's cgroup, a reload puts back the list that systemd knows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpud.core.kind import Context
from gpud.core.steps import Nothing, ResourcePlan, Step
from gpud.guards.containers import RELOADING
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.system.containers.engines import Containers, read_containers, read_process_file
from gpud.system.containers.inspection import VISIBLE, Container
from gpud.system.gpu.surroundings import loaded_driver


def at_risk(host: Host, found: Containers) -> list[str]:
    """In words, or why that is unknown."""
    if found.error:
        return [f"unknown containers ({found.error.reason})"] * bool(loaded_driver(host))
    return [f"container {each.name}" for each in found.running if _is_exposed(host, each)]


def require_harmless_reload(host: Host) -> None:
    """For a reload that is in no plan."""
    if names := at_risk(host, read_containers(host)):
        raise HostError(
            f"this reloads systemd, which can take the GPUs from {', '.join(names)}",
            "wait until they have stopped, or risk their work with --allow containers",
        )


def guard_reloads(
    plans: Sequence[ResourcePlan], host: Host, context: Context
) -> Sequence[ResourcePlan]:
    names = at_risk(host, context.read_once(read_containers, host))
    return [_guarded(plan, names) for plan in plans] if names else plans


def _is_exposed(host: Host, container: Container) -> bool:
    if not container.hooked:
        return False
    # Docker can serve --gpus through CDI instead, which leaves this mark.
    by_cdi = f"{VISIBLE}=void" in read_process_file(host, container.pid, "environ").split("\0")
    cgroups = read_process_file(host, container.pid, "cgroup")
    return not by_cdi and (not cgroups or f"-{container.id}.scope" in cgroups)


def _guarded(plan: ResourcePlan, names: Sequence[str]) -> ResourcePlan:
    if not any(step.action in RELOADING for step in plan.steps):
        return plan
    warning = (
        f"after a reload of systemd, {', '.join(names)} may need a restart to open the GPUs again; "
        "gpud does not restart them for that, as it would end their work"
    )
    steps = tuple(each for step in plan.steps for each in _with_consent(step, names))
    return replace(plan, steps=steps, warnings=(*plan.warnings, warning))


def _with_consent(step: Step, names: Sequence[str]) -> Iterator[Step]:
    risk = f"can take the GPUs from {', '.join(names)}"
    harms = tuple(f"GPUs of {name}" for name in names)
    if step.action == "daemon-reload":
        reason = f"{step.reason}; it {risk}"
        step = replace(step, reason=reason, consent="containers", harms=(*step.harms, *harms))
    elif step.action in RELOADING:
        told = "allow-reload", "let the package reload systemd", f"that {risk}"
        yield Step("systemd", *told, Nothing(), consent="containers", harms=harms)
    yield step
