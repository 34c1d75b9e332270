"""Which revision a rollback of the fleet undoes, where none is named.

It goes by the order on each node, and compares no clocks.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Past:
    """One node's revisions."""

    in_force: str | None
    latest: str | None
    """The last that it was given, even if that was interrupted or has been rolled back."""
    earlier: frozenset[str]
    was_partial: bool = False
    """`latest` was applied with --only or --skip, and no rollback has run since."""


def past_of(history: Mapping[str, Any], way_back: Mapping[str, Any]) -> Past:
    """From its `history` and its `rollback --dry-run`, which may be an error."""
    revisions = history["revisions"] or []
    kept = {each["revision"] for each in revisions}
    in_force = revisions[-1]["revision"] if revisions else None
    given = [each["revision"] for each in revisions if each["by"] != "rollback"]
    runs = history["runs"]
    tried = _last_tried(runs, in_force)
    latest = tried["revision"] if tried else given[-1] if given else None
    # An apply that was killed may have left no history, but its way back leads to what is in force.
    if latest == in_force and way_back.get("file", {}).get("offered") == in_force:
        latest = None
    was_partial = (
        tried is not None
        and not tried["previous"]
        and tried["result"] != "interrupted"
        and all(run["by"] != "rollback" for run in runs[runs.index(tried) :])
    )
    return Past(in_force, latest, frozenset(kept - {latest}), was_partial)


def newest(pasts: Iterable[Past]) -> str | None:
    """None unless there is exactly one that no node has gone beyond."""
    pasts = list(pasts)
    found = {past.latest for past in pasts if past.latest}
    for past in pasts:
        found -= past.earlier
    return found.pop() if len(found) == 1 else None


def _last_tried(runs: list[dict[str, Any]], in_force: str | None) -> dict[str, Any] | None:
    for run in reversed(runs):
        # Releases before 0.3.0 did not name their runs, and kept no revisions.
        if not run["run"] or run["by"] == "rollback" or run["result"] == "refused":
            continue
        if run["previous"] or (run["by"] == "apply" and run["revision"] != in_force):
            return dict(run)
    return None
