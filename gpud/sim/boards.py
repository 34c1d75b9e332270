"""The machines that can be simulated. Figures in gpus.json come from published listings."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

# Every command reads BOARDS for its options, so the rest is imported where it is used.
if TYPE_CHECKING:
    from gpud.sim.state import NodeState

BOARDS: dict[str, tuple[Sequence[str], int]] = {
    # Name: its GPUs, and its NVSwitches on PCI.
    "dgx-a100": (["A100-40GB"] * 8, 6),
    "dgx-a100-80gb": (["A100-80GB"] * 8, 6),
    "dgx-h100": (["H100-80GB"] * 8, 4),
    "dgx-h200": (["H200-141GB"] * 8, 4),
    "dgx-b200": (["B200"] * 8, 0),
    "dgx-gb200": (["GB200"] * 4, 0),
    "dgx-station-a100": (["A100-80GB"] * 4 + ["L40S"], 0),
    "a30": (["A30"] * 2, 0),
    "h100-nvl": (["H100-NVL-94GB"] * 2, 0),
    "gh200": (["GH200-96GB"], 0),
    "gh200-144gb": (["GH200-144GB"], 0),
    "rtx-pro-6000": (["RTX-PRO-6000-Blackwell"] * 2, 0),
}
_BUSES = 0x1B, 0x43, 0x52, 0x61, 0x9D, 0xC3, 0xD1, 0xDF


@cache
def gpu_models() -> dict[str, Any]:
    from importlib.resources import files

    models: dict[str, Any] = json.loads(files("gpud.sim").joinpath("gpus.json").read_text())
    return models


def bare(models: Sequence[str], nvswitches: int = 0, board: str = "custom") -> NodeState:
    """The hardware and its driver, with nothing else installed."""
    import uuid

    from gpud.sim.state import NodeState, SimGpu

    gpus = [
        # On real boards too, the device minor is not the index.
        SimGpu(
            model,
            _BUSES[index],
            index ^ 2,
            f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{board}/{index}')}",
        )
        for index, model in enumerate(models)
    ]
    return NodeState(board, gpus, nvswitches, switch_port="B200" in models and len(models) == 8)
