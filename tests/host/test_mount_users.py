"""Which copies of a mount, in other namespaces, go away when the host unmounts it."""

import pytest

from gpud.host import mountinfo
from gpud.host.mount_users import masters_in, original_of


def table(*rows):
    """Each row is: id, parent, device, root, path and propagation."""
    lines = [row.split(" ", 5) for row in rows]
    return mountinfo.parse(
        "".join(f"{' '.join([*each[:5], 'rw', *each[5:]])} - any any rw\n" for each in lines)
    )


HOST = table("1 0 8:1 / / shared:1", "2 1 0:50 / /mnt/data shared:7")
IMAGE = "10 9 0:90 / / master:30"
# An engine that runs in a slave namespace hands its own peer groups on.
ENGINE = table("20 19 8:1 / / shared:11 master:1", "21 20 0:50 / /mnt/data shared:12 master:7")
CASES = {
    "a sandboxed service": (ENGINE, True),
    "a slave bind of /": (
        table(IMAGE, "11 10 8:1 / /host master:1", "12 11 0:50 / /host/mnt/data master:7"),
        True,
    ),
    "the same under such an engine": (
        table(IMAGE, "11 10 8:1 / /host master:11", "12 11 0:50 / /host/mnt/data master:12"),
        True,
    ),
    "a shared bind of the folder above": (
        table(IMAGE, "11 10 8:1 /mnt /m shared:1", "12 11 0:50 / /m/data shared:7"),
        True,
    ),
    "a private bind of /": (
        table(IMAGE, "11 10 8:1 / /host", "12 11 0:50 / /host/mnt/data"),
        False,
    ),
    "a plain volume": (table(IMAGE, "11 10 0:50 / /mnt/data"), False),
    "a slave volume at the same path": (table(IMAGE, "11 10 0:50 / /mnt/data master:7"), False),
    "a volume within a slave bind of /": (
        table(IMAGE, "11 10 8:1 / /host master:1", "12 11 0:50 / /host/srv master:7"),
        False,
    ),
    "a root filesystem on it": (table("10 9 0:50 /image / master:7"), False),
}


@pytest.mark.parametrize("case", CASES)
def test_a_copy_goes_only_with_the_mount_that_it_sits_on(case):
    theirs, goes = CASES[case]
    original = original_of(theirs[-1], theirs, HOST, masters_in([HOST, ENGINE, theirs]))
    assert original == (HOST[1] if goes else None)


@pytest.mark.parametrize(
    ("inner", "goes"),
    [
        (["13 12 0:60 / /host/mnt/data/sub master:8"], True),
        (["13 12 0:70 / /host/mnt/data"], True),
        (["13 12 0:70 / /host/mnt/data/own"], False),
        (["13 12 0:60 / /host/mnt/data/sub master:8", "14 13 0:70 / /host/mnt/data/sub/a"], False),
    ],
    ids=["the host's", "one that covers it", "its own", "its own within the host's"],
)
def test_a_copy_goes_only_if_the_mounts_inside_it_do(inner, goes):
    host = HOST + table("3 2 0:60 / /mnt/data/sub shared:8")
    theirs = CASES["a slave bind of /"][0] + table(*inner)
    original = original_of(theirs[2], theirs, host, masters_in([host, theirs]))
    assert original == (HOST[1] if goes else None)
