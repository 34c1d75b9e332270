"""How cluster.toml spells a path."""

from __future__ import annotations

import posixpath
import re
from typing import Annotated

from pydantic import BeforeValidator

from gpud.core.spec import shown


def absolute_path(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"/[^\x00-\x1f\x7f]{0,4000}", value):
        raise ValueError(f'{shown(value)} is not an absolute path; begin it with "/"')
    if ".." in value.split("/"):
        raise ValueError(f"{shown(value)} is not direct; write it without `..`")
    return posixpath.normpath("/" + value.lstrip("/"))


AbsolutePath = Annotated[str, BeforeValidator(absolute_path)]
