"""Checks one table against its model, and words pydantic's errors for an administrator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gpud.config.problems import Path, Report
from gpud.config.variables import Vars
from gpud.core.spec import Entry, Table, nearest, shown

MISPLACED_INCLUDE = "has no key `include`; move that line above the file's first section"
_EXPECTED = {
    "bool_type": "true or false",
    "string_type": "text in quotes",
    "string_pattern_mismatch": "a name",
    "dict_type": "a table, like { key = value }",
    "model_type": "a table, like { key = value }",
    "tuple_type": "a list",
}


def heading(model: type[Entry]) -> str:
    return f"[{model.section}]" if model.single else f"[[{model.section}]]"


def validate(
    model: type[Entry],
    table: dict[str, Any],
    path: Path,
    report: Report,
    *,
    partial: bool = False,
    merged_from: Mapping[str | int, Path] | None = None,
) -> Entry | None:
    """A `partial` table may leave required keys to another table of its section.

    Once they are merged, `merged_from` has the table that gave each key.
    """

    def place(*keys: str | int) -> Path:
        return (*(merged_from.get(keys[0], path) if merged_from and keys else path), *keys)

    try:
        entry = model.model_validate(table)
    except ValidationError as error:
        details = error.errors()
        misspelt = {_meant(model, each) for each in details if each["type"] == "extra_forbidden"}
        for detail in details:
            if detail["type"] != "missing" or not (partial or detail["loc"][-1] in misspelt):
                report.error(place(*detail["loc"]), f"{heading(model)} {_explain(model, detail)}")
        return None
    entry.locate(report.where(path))
    findings = [] if partial else list(entry.findings())
    for key, message, fatal in findings:
        (report.error if fatal else report.warn)(place(key), f"{heading(model)} {key}: {message}")
    return entry


def _explain(model: type[Entry], detail: ErrorDetails) -> str:
    key = ".".join(part for part in detail["loc"] if isinstance(part, str) and part != "[key]")
    if detail["type"] == "extra_forbidden" and key == "include":
        return MISPLACED_INCLUDE
    if detail["type"] == "extra_forbidden" and model is Vars and not _meant(model, detail):
        return f"has no key `{key}`; a variable goes in `values`, like values = {{ {key} = ... }}"
    if detail["type"] == "extra_forbidden":
        meant = _meant(model, detail)
        valid = ", ".join(_keys_at(model, detail["loc"][:-1]))
        return f"has no key `{key}`; " + (
            f"did you mean `{meant}`?" if meant else f"its keys are {valid}"
        )
    if detail["type"] == "missing":
        return f"needs `{key}`; add it"
    context = detail.get("ctx", {})
    if "error" in context:
        return f"{key}: {context['error']}" if key else str(context["error"])
    expected = str(context.get("expected", "")).replace("'", '"') or _EXPECTED.get(detail["type"])
    cure = f"write {expected}" if expected else detail["msg"].lower()
    may_be_secret = key in model.model_fields and not model.model_fields[key].repr
    return f"{key}: {'that' if may_be_secret else shown(detail['input'])} is not valid here; {cure}"


def _meant(model: type[Entry], detail: ErrorDetails) -> str | None:
    return nearest(str(detail["loc"][-1]), _keys_at(model, detail["loc"][:-1]))


def _keys_at(model: type[Table], location: Path) -> list[str]:
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            model = _table_in(model.model_fields[part].annotation) or model
    keys = [field.alias or name for name, field in model.model_fields.items()]
    if not issubclass(model, Entry):
        return keys
    return ["nodes", *(["layout"] if model.by_layout else []), *keys]


def _table_in(annotation: Any) -> type[Table] | None:
    if not get_args(annotation):
        is_table = isinstance(annotation, type) and issubclass(annotation, Table)
        return annotation if is_table else None
    return next(filter(None, map(_table_in, get_args(annotation))), None)
