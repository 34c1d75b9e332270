"""Where the loop's events go: progress for a person, or JSON lines for a program."""

from __future__ import annotations

import logging
from typing import Any

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor

from gpud.cli import terminal

_PROGRESS = {
    "lock-wait": "waiting for another gpud to finish its pass",
    "step-started": "[{number}/{of}] {resource}: {summary}",
    "step-failed": "      failed: {error}",
    "step-put-back": "      put back: {resource}: {summary}",
    "put-back-failed": "      could not put back: {resource}: {summary}: {error}",
}


class _Stderr:
    def debug(self, text: str) -> None:
        terminal.note(text)

    info = warning = error = debug


def progress_log(as_json: bool) -> FilteringBoundLogger:
    return _logger(logging.DEBUG, _json_lines() if as_json else [_progress_line])


def _logger(level: int, processors: list[Processor]) -> FilteringBoundLogger:
    wrapper = structlog.make_filtering_bound_logger(level)
    log: FilteringBoundLogger = structlog.wrap_logger(_Stderr(), processors, wrapper).bind()
    return log


def _json_lines() -> list[Processor]:
    return [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.JSONRenderer(),
    ]


def _progress_line(logger: Any, level: str, event: EventDict) -> str:
    if event["event"] not in _PROGRESS:
        raise structlog.DropEvent
    return _PROGRESS[event["event"]].format_map(event)
