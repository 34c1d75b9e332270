"""`[policy]`."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema, field_validator

from gpud.config.calendars import Calendar
from gpud.core.spec import (
    Duration,
    Entry,
    Finding,
    Keyword,
    Table,
    keyword,
    listed,
    one_or_many,
    shown,
)
from gpud.core.steps import CONSENTS

METRICS_FILE = "gpud_reconcile.prom"
_MOST_WINDOWS = 32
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


class Window(Table):
    start: Annotated[Calendar, PlainValidator(Calendar.parse), WithJsonSchema({"type": "string"})]
    length: Duration

    @field_validator("length")
    @classmethod
    def _is_sensible(cls, seconds: float) -> float:
        if not 60 <= seconds <= 3650 * 86400:
            raise ValueError('a window lasts from "1m" to "3650d"; give the unit, like "4h"')
        return seconds


def _windows(value: object) -> list[object]:
    windows = listed(value)
    if not windows:
        raise ValueError("it is empty; leave it out to use `allow` at any time")
    if len(windows) > _MOST_WINDOWS or not all(isinstance(each, dict) for each in windows):
        example = '[{ start = "Sat 02:00", length = "4h" }]'
        raise ValueError(f"write up to {_MOST_WINDOWS} tables, like {example}")
    return windows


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
    windows: Annotated[
        tuple[Window, ...], BeforeValidator(_windows, json_schema_input_type=list[Window] | Window)
    ] = Field(default=(), description="The daemon uses `allow` only inside one")
    metrics_dir: Annotated[str, BeforeValidator(_folder)] | None = Field(
        default=None, description="The folder of node_exporter's textfile collector"
    )

    @field_validator("interval")
    @classmethod
    def _is_sensible(cls, seconds: float) -> float:
        if not 0.1 <= seconds <= 7 * 86400:
            raise ValueError('write an interval from "100ms" to "7d"')
        return seconds

    def findings(self) -> Iterator[Finding]:
        if self.windows and not self.allow:
            message = "they limit only `allow`, which is empty; add the consents to use in them"
            yield Finding("windows", message, fatal=False)

    def claims(self) -> list[str]:
        return [posixpath.join(self.metrics_dir, METRICS_FILE)] if self.metrics_dir else []
