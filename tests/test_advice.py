"""No cure advises a step that could end running work without saying to wait for that work."""

import ast
import re
from pathlib import Path

import gpud

PACKAGE = Path(gpud.__file__).parent
ENDS_WORK = re.compile(
    r"\b(reboot|power-cycle|log out|unmount|umount|remount|recreate it|end th|stop (it|th|what))"
    r"|engine\} (restart|stop)|fuser -k|--allow (kill|containers)"
)
WAITS = re.compile(r"\b(wait|once|drain|idle)\b")
_CURE_AT = {"Blocker": 1, "HostError": 1, "RefusedError": 1, "Fault": 4}


def cures(path):
    for node in ast.walk(ast.parse(path.read_text())):
        match node:
            case ast.Call(func=ast.Name(id=name), args=args) if name in _CURE_AT:
                yield from map(ast.unparse, args[_CURE_AT[name] :][:1])
            case ast.Assign(targets=[ast.Name(id="fix" | "stop")], value=ast.JoinedStr() as text):
                yield ast.unparse(text)
            case ast.Assign(targets=[ast.Name(id="fix")], value=text):
                yield ast.unparse(text)


def test_a_cure_that_could_end_work_says_to_wait():
    paths = [path for path in PACKAGE.rglob("*.py") if path.parent.name != "sim"]
    risky = [cure for path in paths for cure in cures(path) if ENDS_WORK.search(cure)]
    assert risky
    assert [cure for cure in risky if not WAITS.search(cure)] == []
