"""The text of a file that a person wrote. The system's own files go through `Host.read_text`."""

from __future__ import annotations

from typing import Literal

import webencodings


def decode(data: bytes, errors: Literal["strict", "replace"] = "strict") -> str:
    """UTF-8, or what a byte order mark says: Notepad adds one, and PowerShell writes UTF-16."""
    text: str = webencodings.decode(data, webencodings.UTF8, errors)[0]
    return text
