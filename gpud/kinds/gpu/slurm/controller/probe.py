"""Reads the nodes' requests. Only when there is one does it read anything else."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from gpud.core.context import Context
from gpud.host.base import Host
from gpud.host.errors import HostError
from gpud.kinds.gpu.slurm.controller.records import PendingAnswer
from gpud.system.secrecy import why_secret
from gpud.system.slurm import reasons
from gpud.system.slurm.cluster import (
    Loaded,
    read_loaded,
    read_nodes,
    read_partitions,
    stranded_jobs,
)
from gpud.system.slurm.conf_lines import DEADLINE, Line, lines_of
from gpud.system.slurm.controller import gpu_jobs_from_afar, installed_version
from gpud.system.slurm.gres import NEWEST, Gres, Version
from gpud.system.slurm.installation import SLURMCTLD, Installation, find_controllers_slurm
from gpud.system.slurm.node import SlurmNode
from gpud.system.slurm.spec import CONTROLLER, NODE_NAME, settings
from gpud.system.systemd.probe import Unit, read_unit, systemd_runs
from gpud.system.writing import backup_file, backup_path, digest

POLL = 30.0
_LONGEST_CHANGE = 600.0


@dataclass(frozen=True)
class Files:
    path: str
    """`nodes_conf`."""
    text: str
    secret: str
    lines: Sequence[Line]
    """Of slurm.conf, with all that it includes. Those of `nodes_conf` have its `path`."""

    @property
    def rest(self) -> str:
        return digest("".join(line.text for line in self.lines if line.path != self.path))


@dataclass(frozen=True)
class Observed:
    slurm: Installation
    files: Files
    now: float
    error: HostError | None = None
    """The controller does not answer."""
    nodes: Mapping[str, SlurmNode] = field(default_factory=dict)
    requests: Mapping[str, str] = field(default_factory=dict)
    """By node, and well-formed."""
    jobs: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Those of each asking node that hold a GPU."""
    loaded: Loaded | None = None
    installed: Version = NEWEST
    partitions: Mapping[str, str] = field(default_factory=dict)
    unit: Unit | None = None
    """None where systemd does not run slurmctld here."""
    old_text: str | None = None
    """Of `nodes_conf`, before the change that is under way."""
    warnings: tuple[str, ...] = ()


def probe(host: Host, context: Context) -> Observed:
    # Any change of the mount table wakes the daemon.
    seconds = POLL - 1 if context.trigger == "daemon" else 0
    question = CONTROLLER, context.desired.revision
    return context.recent.answer(question, partial(_read, host, context), host.monotonic(), seconds)


def read_files(host: Host, slurm: Installation, path: str) -> Files:
    conf = slurm.conf
    if conf is None or slurm.configless:
        raise HostError(
            "this node is `controller` in [slurm], and gpud finds no slurm.conf of its own here",
            "name the node that runs slurmctld, or set `conf` in [slurm]",
        )

    def read() -> Files:
        text, lines = host.read_text(path), lines_of(host, conf, host.read_text(conf))
        if text is None:
            raise HostError(f"there is no {path}", "correct `nodes_conf` in [slurm]")
        real = host.resolve(path)
        same = {each for each in {line.path for line in lines} if host.resolve(each) == real}
        if text and not same:
            raise HostError(
                f"{conf} does not include {path}",
                "set `nodes_conf` in [slurm] to the file with the NodeName lines",
            )
        lines = [replace(line, path=path) if line.path in same else line for line in lines]
        return Files(path, text, why_secret(host, path), lines)

    return host.isolated(path, DEADLINE, read)


def in_mid_change(nodes: Mapping[str, SlurmNode], now: float) -> list[str]:
    """A reload makes their slurmd look at devices that are half made, and it may then exit.

    One that is stuck must not hold up the cluster for good. It does while it has jobs, which
    would end with their slurmd.
    """
    return [
        node.name
        for node in nodes.values()
        if (since := reasons.changing_since(node)) is not None
        and (abs(now - since) < _LONGEST_CHANGE or node.allocated)
    ]


def _read(host: Host, context: Context) -> Observed:
    entry, pending = settings(context), context.ledger.find(PendingAnswer, CONTROLLER)
    slurm = find_controllers_slurm(host, entry)
    files = read_files(host, slurm, pending.path if pending else entry.nodes_conf or "")
    found = Observed(slurm, files, host.now())
    if pending:
        found = replace(found, unit=_unit(host), old_text=_old_text(host, pending, context))
    try:
        found = _with_requests(found, read_nodes(host, slurm), context)
        return _with_details(host, found) if pending or found.requests else found
    except HostError as error:
        return replace(found, error=error)


def _with_requests(found: Observed, nodes: Mapping[str, SlurmNode], context: Context) -> Observed:
    """What Slurm has refused is tried again only by hand."""
    openings = [reasons.ASKS, reasons.SETTING, *[reasons.REFUSED] * (context.trigger == "apply")]
    requests, warnings = {}, []
    for name, node in nodes.items():
        gpus = next(filter(None, (reasons.said(node, each) for each in openings)), None)
        # Slurm appends to a reason when the node is away or reboots. It asks again once it is back.
        if gpus is None or not node.reason.endswith(f"={gpus}") or node.rebooting:
            continue
        if reasons.is_gpu_gres(gpus) and NODE_NAME.fullmatch(name) and name.lower() != "all":
            requests[name] = gpus
        else:
            warnings.append(f"gpud ignores the request of {name}, which is no count of GPUs")
    return replace(found, nodes=nodes, requests=requests, warnings=tuple(warnings))


def _with_details(host: Host, found: Observed) -> Observed:
    slurm, nodes = found.slurm, found.nodes
    coming = {name: Gres.parse(gpus) for name, gpus in found.requests.items()}
    return replace(
        found,
        jobs={name: gpu_jobs_from_afar(host, nodes[name]) for name in found.requests},
        loaded=read_loaded(host, slurm),
        installed=installed_version(host, slurm),
        partitions=read_partitions(host, slurm),
        unit=_unit(host),
        warnings=(*found.warnings, *stranded_jobs(host, slurm, nodes.values(), coming)),
    )


def _unit(host: Host) -> Unit | None:
    unit = read_unit(host, SLURMCTLD) if systemd_runs(host) else None
    return unit if unit and unit.exists else None


def _old_text(host: Host, pending: PendingAnswer, context: Context) -> str | None:
    backups = (
        backup_file(backup_path(context, pending.path), end) for end in ("previous", "first")
    )
    texts = filter(None, map(host.read_text, backups))
    return next((text for text in texts if digest(text) == pending.before), None)
