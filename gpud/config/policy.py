"""`[policy]`."""

from __future__ import annotations

import posixpath
import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from gpud.core.spec import Duration, Entry, Keyword, keyword, listed, one_or_many, shown
from gpud.core.steps import CONSENTS

METRICS_FILE = "gpud_reconcile.prom"
_UNATTENDED = [consent for consent in CONSENTS if consent != "prune"]


def _consents(value: object) -> frozenset[str]:
    words = [keyword(word) for item in listed(value) for word in str(item).split(",")]
    if "prune" in words:
        raise ValueError("prune is for the command line only; run `gpud apply --allow prune`")
    for word in words:
        if word not in _UNATTENDED:
            raise ValueError(f"{shown(word)} is no consent; choose from {', '.join(_UNATTENDED)}")
    return frozenset(map(str, words))


def _folder(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"/[^\x00-\x1f\x7f]{1,4000}", value):
        raise ValueError(f"{shown(value)} is not an absolute path; name a folder")
    if value.endswith(".prom"):
        raise ValueError("name the collector's folder, not a file in it")
    return value.rstrip("/") or "/"


class Policy(Entry):
    """How the daemon behaves."""

    section = "policy"
    single = True

    mode: Annotated[Literal["enforce", "report"], Keyword] = Field(
        default="enforce", description='"report" only observes'
    )
    interval: Duration = Field(
        default=60.0, description="Between passes, when nothing wakes the daemon"
    )
    changes: Annotated[Literal["auto", "on-apply"], Keyword] = Field(
        default="auto",
        description="Take up an edit once it has rested, or only through `gpud apply`",
    )
    allow: Annotated[
        frozenset[str], BeforeValidator(_consents), one_or_many({"enum": _UNATTENDED})
    ] = Field(default=frozenset(), description="Consents for unattended runs")
    metrics_dir: Annotated[str, BeforeValidator(_folder)] | None = Field(
        default=None, description="The folder of node_exporter's textfile collector"
    )

    @field_validator("interval")
    @classmethod
    def _is_sensible(cls, seconds: float) -> float:
        if not 0.1 <= seconds <= 7 * 86400:
            raise ValueError('write an interval from "100ms" to "7d"')
        return seconds

    def claims(self) -> list[str]:
        return [posixpath.join(self.metrics_dir, METRICS_FILE)] if self.metrics_dir else []
