"""The table of `gpud fleet status`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any

from gpud.config import hostlists
from gpud.core import addresses
from gpud.core.figures import Line, Span

_HEADINGS = "NODES", "GPUS", "MIG", "DRIVER", "SLURM", "GRES", "DAEMON", "REVISION", "DRIFT"
_MOST_LISTED = 3
_UNKNOWN = ("?",)

Cell = tuple[str, ...]
"""Its lines."""


def status_lines(nodes: Mapping[str, dict[str, Any]], revision: str | None) -> Iterator[Line | str]:
    """`revision` is that of the caller's file."""
    alike, notes = defaultdict(list), defaultdict(list)
    for name, node in nodes.items():
        alike[_cells(node, revision)].append(name)
        for part, why in node["unknown"].items():
            notes[f"cannot read {part}: {why}"].append(name)
        if reason := (node["slurm"] or {}).get("reason"):
            notes[f"Slurm says: {reason}"].append(name)
    rows = [
        line
        for cells, names in alike.items()
        for line in zip_longest((hostlists.fold(names),), *cells, fillvalue="")
    ]
    if rows:
        widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
        heading, *body = ("  ".join(map(str.ljust, row, widths)) for row in (_HEADINGS, *rows))
        yield (Span(heading.rstrip(), "strong"),)
        yield from body
    if notes:
        yield ""
        yield from (f"{hostlists.fold(names)}: {note}" for note, names in notes.items())


def _cells(node: dict[str, Any], revision: str | None) -> tuple[Cell, ...]:
    gpus, slurm, file = node["gpus"] or (), node["slurm"] or {}, node["file"]
    models = Counter(gpu["name"].removeprefix("NVIDIA ") for gpu in gpus)
    cells: list[tuple[str, Cell]] = [
        ("gpus", tuple(f"{count} x {name}" for name, count in models.items())),
        ("gpus", _layouts(gpus)),
        ("driver", (node["driver"],)),
        ("slurm", (slurm.get("state", "").lower(),)),
        ("slurm", tuple(slurm.get("gres", "").split(","))),
        ("daemon", ((node["daemon"] or {}).get("mode", "stopped"),)),
        ("file", _revision(file, revision) if file else ("none",)),
        ("file", _drift(file) if file else ()),
    ]
    return tuple(
        _UNKNOWN if part in node["unknown"] else cell if any(cell) else ("-",)
        for part, cell in cells
    )


def _layouts(gpus: Iterable[dict[str, Any]]) -> Cell:
    alike = defaultdict(list)
    for gpu in gpus:
        counts = sorted(Counter(gpu["devices"]).items(), reverse=True)
        layout = ", ".join(f"{count} x {name}" for name, count in counts) or "empty"
        alike["?" if gpu["error"] else layout if gpu["mig"] else "off"].append(gpu["index"])
    if len(alike) == 1:
        return tuple(alike)
    return tuple(f"{_ranges(numbers)}: {layout}" for layout, numbers in alike.items())


def _ranges(numbers: list[int]) -> str:
    return addresses.name_of(addresses.fold(addresses.address("gpu", each) for each in numbers))


def _revision(file: dict[str, Any], revision: str | None) -> Cell:
    if revision in (None, file["revision"]):
        return (file["revision"],)
    return file["revision"], "(not yours)"


def _drift(file: dict[str, Any]) -> Cell:
    if file["converged"]:
        return ("in sync",)
    lines = []
    for state in ("failed", "blocked", "drifted"):
        by_kind = defaultdict(list)
        for resource in file[state]:
            by_kind[addresses.kind_of(resource)].append(resource)
        for kind, resources in by_kind.items():
            listed = addresses.fold(resources)
            short = listed.count(", ") < _MOST_LISTED
            lines.append(f"{state}: {listed if short else f'{len(resources)} of kind {kind}'}")
    return tuple(lines)
