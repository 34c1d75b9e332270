"""Who can change what a path leads to, on the real filesystem."""

import os

import pytest

from gpud.host.errors import HostError
from gpud.host.local import LocalHost
from gpud.system.trust import require_private


def check(path):
    return require_private(LocalHost(), str(path), os.geteuid(), os.getegid())


def folder(path, mode):
    path.mkdir()
    path.chmod(mode)
    return path


def test_every_symlink_on_the_way_counts(tmp_path):
    (tmp_path / "real").write_text("")
    (folder(tmp_path / "open", 0o755) / "middle").symlink_to("../real")
    (tmp_path / "first").symlink_to("open/middle")
    assert check(tmp_path / "first").type == "file"
    (tmp_path / "open").chmod(0o777)
    with pytest.raises(HostError, match=f"others can write {tmp_path}/open$"):
        check(tmp_path / "first")


def test_a_sticky_folder_protects_its_files_but_not_its_listing(tmp_path):
    sticky = folder(tmp_path / "sticky", 0o1777)
    assert check(sticky / "file") is None
    (sticky / "file").touch(0o644)
    assert check(sticky / "file").type == "file"
    with pytest.raises(HostError, match="others can write"):
        check(sticky)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a symlink away")
def test_a_users_symlink_in_a_sticky_folder_is_refused(tmp_path):
    link = folder(tmp_path / "sticky", 0o1777) / "link"
    link.symlink_to(tmp_path)
    os.lchown(link, 4242, 4242)
    with pytest.raises(HostError, match=f"others can write {link}"):
        check(link)


def test_a_loop_of_symlinks_ends(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(HostError, match="too many symlinks"):
        check(tmp_path / "loop")
