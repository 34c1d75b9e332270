import os
import signal

import pytest

from gpud.config import bundle, cluster, document
from gpud.config.policy import Policy
from gpud.config.problems import ConfigError
from gpud.host.local import LocalHost
from gpud.host.watch import Watcher
from tests.config.support import MAIN, copying, disk, errors, load, module
from tests.support.node import Node

ALL = 'include = ["conf.d/*.toml"]\n'
SITE = {
    "conf.d/a.toml": 'include = "../more/b.toml"\n' + copying("../files/motd"),
    "more/b.toml": module("b"),
    "files/motd": "hello\n",
}


def modules(loaded):
    return sorted(entry.name for entry in loaded.entries_for("dgx01") if hasattr(entry, "name"))


class TestPatterns:
    FILES = ("a", "d/b", "d/c1", "d/.hidden", "d/e/f", "d/.git/g", "d/x.toml/h")

    @pytest.mark.parametrize(
        ("include", "found"),
        [
            ('"a.toml"', "a"),
            ('"*.toml"', "a"),
            ('["d/*.toml"]', "b c1"),
            ('["./d//?.toml"]', "b"),
            ('["d/c[0-9].toml"]', "c1"),
            ('["d/.*.toml"]', "hidden"),
            ('["*/*/*.toml"]', "f h"),
            ('["**/*.toml"]', "a b c1 f h"),
            ('["d/e/**"]', "f"),
            ('["d/*.toml", "d/b.toml", "d/../d/b.toml"]', "b c1"),
            ("[]", ""),
        ],
    )
    def test_they_match_as_in_a_shell_and_each_file_counts_once(self, include, found):
        files = {f"{name}.toml": module(name.split("/")[-1].lstrip(".")) for name in self.FILES}
        loaded = load(f"include = {include}", files, "/home/[a]*/site.toml")
        assert (modules(loaded), loaded.warnings) == (found.split(), ())

    @pytest.mark.parametrize("include", ["conf.d/*", "conf.d/**", "conf.d/*a.toml*"])
    def test_a_final_star_passes_over_backups(self, include):
        left = "a.toml~", "#a.toml#", ".a.toml.swp", "a.toml.bak", "a.toml.orig", "a.toml.dpkg-old"
        main, files = f'include = "{include}"', {"conf.d/a.toml": module("a")}
        untidy = {**files, **{f"conf.d/{name}": module("old") for name in left}}
        assert load(main, untidy).source == load(main, files).source

    def test_a_pattern_can_ask_for_what_looks_like_a_backup(self):
        assert modules(load('include = "*.old"', {"a.old": module("a")})) == ["a"]

    def test_one_that_matches_nothing_warns(self):
        [warning] = load(ALL).warnings
        assert str(warning) == f'{MAIN}:2: include: "conf.d/*.toml" matches no file'

    def test_a_loop_of_symlinks_ends(self, tmp_path):
        (tmp_path / "c.toml").write_text('version = 1\ninclude = "**/*.conf"')
        (tmp_path / "again").symlink_to(".")
        with pytest.raises(ConfigError, match=r"c\.toml:2: include: .*too many symlinks"):
            cluster.load(LocalHost(5.0), str(tmp_path / "c.toml"))

    def test_a_dangling_symlink_is_not_passed_over(self):
        host = disk(ALL, {"conf.d/a.toml": ""})
        host.link("/etc/gpud/conf.d/b.toml", "gone")
        with pytest.raises(ConfigError, match=r"b\.toml is a symlink that leads nowhere"):
            cluster.load(host, MAIN)


class TestSymlinks:
    @pytest.mark.parametrize("main", [ALL, 'include = "more/b.toml"'])
    def test_a_linked_main_file_does_not_lose_its_includes_unnoticed(self, main):
        host = disk(main, SITE, "/srv/site/prod.toml")
        host.write("/etc/gpud/README", b"")
        host.link(MAIN, "/srv/site/prod.toml")
        with pytest.raises(ConfigError, match=r"toml:2: .*beside /srv/site/prod\.toml.*folder"):
            cluster.load(host, MAIN)

    @pytest.mark.parametrize("linked", [[""], ["/cluster.toml", "/conf.d", "/more", "/files"]])
    def test_a_linked_checkout_is_the_same_revision(self, linked, tmp_path):
        for name, text in {**SITE, "cluster.toml": f"version = 1\n{ALL}"}.items():
            (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "site" / name).write_text(text)
        for name in linked:
            (tmp_path / f"etc{name}").parent.mkdir(exist_ok=True)
            (tmp_path / f"etc{name}").symlink_to(tmp_path / f"site{name}")
        loaded = cluster.load(LocalHost(5.0), str(tmp_path / "etc/cluster.toml"))
        assert loaded.revision == load(ALL, SITE).revision


class TestMeaning:
    def test_paths_start_at_the_file_that_names_them(self):
        conda = '[[conda]]\nprefix = "/opt/e"\nlock = "e.lock"\n'
        env, file, _ = load(ALL, {**SITE, "conf.d/0.toml": conda}).entries_for("dgx01")
        assert (file.content, file.origin) == ("hello\n", "/etc/gpud/conf.d/a.toml:2")
        assert env.input_paths == ["/etc/gpud/conf.d/e.lock"]

    def test_groups_and_single_sections_span_files(self):
        loaded = load(
            ALL + '[groups]\nboth = "@a,n2"\n[policy]\nmode = "report"',
            {"conf.d/a.toml": '[groups]\na = "n1"\n[Policy]\nnodes = "@both"\nInterval = "5m"'},
        )
        policy = loaded.desired("n1").one(Policy)
        assert (loaded.groups["both"], policy.mode, policy.interval) == (
            {"n1", "n2"},
            "report",
            300,
        )
        assert loaded.tables_for("n2") == [("[policy]", {"mode": "report", "interval": "5m"})]

    def test_tables_are_as_written_with_a_files_final_text(self):
        conda = '[[conda]]\nnodes = "n1"\nprefix = "/opt/e/"\npython = "3.12"\nbuilder = "@g"\n'
        more = '[groups]\ng = "n1"\n[[vars]]\nvalues.a = 1\n'
        loaded = load(conda + copying("t", "template = true") + more, {"t": "{{ node }}{{ a }}"})
        assert loaded.tables_for("n1") == [
            ("[[conda]]", {"prefix": "/opt/e/", "python": "3.12", "builder": "@g"}),
            ("[[file]]", {"path": "/etc/motd", "content": "n11"}),
        ]

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    def test_toml_means_the_same_however_it_was_saved(self, encoding):
        text = 'INCLUDE = "b.toml"\r\n[[file]]\r\npath = "/a"\r\ncontent = """\r\né\r\n"""\r\n'
        loaded = load(
            'include = "a.toml"', {"a.toml": text.encode(encoding), "b.toml": module("b")}
        )
        assert (loaded.entries_for("n")[0].content, modules(loaded)) == ("é\n", ["b"])

    @pytest.mark.parametrize("data", [b"", b"\xef\xbb\xbfa\r\n{{ node }}\r", bytes(range(256))])
    def test_a_source_arrives_byte_for_byte(self, data, monkeypatch):
        node, loaded = Node(), load(copying("f"), {"f": data})
        monkeypatch.setattr("tests.support.node.parse", lambda body: loaded)
        node.converge("")
        assert node.host.read("/etc/motd") == data


@pytest.mark.parametrize(
    ("main", "included", "start"),
    [
        ("", "\n[[mig]\n", "a.toml:2: not valid TOML"),
        ("", "```toml\n```", "a.toml:1: not valid TOML: Empty key; remove the ``` lines"),
        ("", b"\n\n# \xff", "a.toml:3: this is not UTF-8"),
        ("", "#" * (1 << 20) + "\n", "a.toml: the file is larger than 1 MiB"),
        ("", "\nversion = 2", "a.toml:2: this gpud reads version 1, not 2"),
        ("", module("a") + "stat = 1", "a.toml:3: [[kernel_module]] has no key `stat`"),
        ("", '[policy]\ninclude = "b"', "a.toml:2: [policy] has no key `include`; move that"),
        ("", '\ninclude = [\n"b.toml"]', "a.toml:3: include: there is no file b.toml"),
        ("", '[groups]\ninclude = "b.toml"', "a.toml:2: [groups] has no key `include`; move"),
        ("", copying("{{ node }}"), 'a.toml:3: [[file]] source: "{{ node }}" is neither expanded'),
        ("", copying("https://h/f"), 'a.toml:3: [[file]] source: "https://h/f" is neither'),
        ("", "include = 3", "a.toml:1: include: 3 is not a path"),
        ("", r"include = 'd\a.toml'", r'a.toml:1: include: "d\a.toml" has a backslash'),
        ("", 'include = "*/../b"', 'a.toml:1: include: "*/../b" has ".." after a wildcard'),
        ("", 'include = "/etc"', "a.toml:1: include: /etc is a folder"),
        (
            "",
            'include = "cluster.toml"',
            "a.toml:1: include: files include each other (cluster.toml -> a.toml -> cluster.toml)",
        ),
        ("", copying("none"), "a.toml:3: [[file]] source: there is no file none"),
        ("", copying(""), 'a.toml:3: [[file]] source: "" is not a path'),
        ("", copying("cluster.toml"), "a.toml:3: [[file]] source: that is the main file"),
        ("", copying("f", 'content = ""'), "a.toml:3: [[file]] source: `content` also gives"),
        ("", copying("f", 'state = "directory"'), "a.toml:3: [[file]] source: a directory has"),
        (
            "\n" * 9 + module("m"),
            module("m"),
            "a.toml:1: this [[kernel_module]] and the [[kernel_module]] at cluster.toml:12 both",
        ),
        (
            '[policy]\nmode = "report"',
            '[policy]\nmode = "report"',
            "a.toml:1: this [policy] and the [policy] at cluster.toml:3 both claim `mode`",
        ),
        (
            '[groups]\ng = "a"',
            '[groups]\nG = "b"',
            "a.toml:2: [groups] g: it is also defined at cluster.toml:4",
        ),
        ("[groups]", '[groups]\n\ng = "@h"', "a.toml:3: [groups] g: there is no group @h"),
        (
            '[cachefilesd]\ntag = "t"',
            "[cachefilesd]\nbrun = 5\nbcull = 9",
            "a.toml:3: [cachefilesd] bcull",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_names_its_file_and_line(main, included, start):
    [error] = errors(f'include = "a.toml"\n{main}', {"a.toml": included, "f": ""})
    assert error.startswith(start)


def test_the_errors_of_all_files_come_in_one_run_file_by_file():
    files = {"conf.d/b.toml": "x = 1\ny = 1", "conf.d/a.toml": "\n\nz = 1"}
    places = [error.split(": ")[0] for error in errors(ALL + "\n\nw = 1", files)]
    assert places == ["cluster.toml:5", "conf.d/a.toml:3", "conf.d/b.toml:1", "conf.d/b.toml:2"]


@pytest.mark.parametrize("name", ["cluster.toml", *SITE, "conf.d/new.toml"])
def test_a_file_entry_cannot_change_the_revision(name):
    [error] = errors(ALL + f'[[file]]\npath = "/etc/gpud/{name}"\ncontent = ""', SITE)
    assert error.startswith(f"cluster.toml:3: this [[file]] claims {name}, but ")


def test_a_file_entry_may_stand_beside_the_revision():
    assert load(ALL + '[[file]]\npath = "/etc/gpud/conf.d/README"\ncontent = ""', SITE).files


class TestRevision:
    def test_a_file_alone_is_its_own_source(self):
        assert load(module("a")).source == f"version = 1\n{module('a')}".encode()

    def test_it_is_the_same_wherever_the_tree_lies(self):
        laptop = load(ALL, {**SITE, "README": "unused"}, "/home/ann/site/prod.toml")
        assert laptop.source == load(ALL, SITE).source
        node = cluster.parse(laptop.source, MAIN)
        assert list(node.files) == [*(f"/etc/gpud/{name}" for name in sorted(SITE)), MAIN]
        assert node.files["/etc/gpud/files/motd"] == b"hello\n"
        assert (node.watched, node.outside) == ([*node.files, "/etc/gpud/conf.d/"], [])

    @pytest.mark.parametrize("name", SITE)
    def test_each_file_is_part_of_it(self, name):
        assert load(ALL, {**SITE, name: SITE[name] + "\n"}).revision != load(ALL, SITE).revision

    def test_a_bundle_that_is_cut_anywhere_is_refused(self):
        source = load(ALL, SITE).source
        for end in range(len(source)):
            with pytest.raises(ConfigError):
                cluster.parse(source[:end], MAIN)

    def test_a_bundle_brings_no_file_that_it_does_not_name(self):
        source = bundle.pack({"": b"version = 1", "extra": b""})
        with pytest.raises(ConfigError, match="holds /etc/gpud/extra, which no file in it names"):
            cluster.parse(source, MAIN)

    def test_no_file_takes_the_main_files_place_on_a_node(self):
        laptop = load('include = "*.toml"', {"cluster.toml": ""}, "/site/prod.toml")
        with pytest.raises(ConfigError, match=f"would both stand at {MAIN}"):
            cluster.parse(laptop.source, MAIN)

    def test_what_lies_outside_loads_and_is_named(self):
        main = 'include = ["../gpud2/a.toml", "/srv/*.toml"]\n' + copying("/opt/f")
        host = disk(main, {"../gpud2/a.toml": module("a"), "/opt/f": ""})
        loaded = cluster.load(host, MAIN)
        assert modules(loaded) == ["a"]
        assert loaded.outside == ["/etc/gpud2/a.toml", "/opt/f", "/srv/*.toml"]
        host.write("/srv/theirs.toml", b"")
        assert loaded.strays(host) == []

    def test_strays_are_what_its_patterns_would_add(self):
        left = {"conf.d/old.toml": "", "conf.d/notes": "", "more/old.toml": ""}
        assert load(ALL, SITE).strays(disk("", {**SITE, **left})) == ["/etc/gpud/conf.d/old.toml"]

    def test_its_size_is_bounded(self, monkeypatch):
        [error] = errors(copying("f"), {"f": b"x" * ((1 << 20) + 1)})
        assert error.startswith("cluster.toml:4: [[file]] source: f is larger than 1 MiB")
        [error] = errors(ALL, {f"conf.d/{n}.toml": "#" * (1 << 20) for n in range(4)})
        assert error == f"cluster.toml:2: include: {bundle.TOO_MUCH}"
        monkeypatch.setattr(bundle, "MOST_FILES", 3)
        assert errors(ALL, {f"conf.d/{n}.toml": "" for n in range(3)}) == [error]
        [error] = errors('include = "0"', {str(n): f'include = "{n + 1}"' for n in range(3)})
        assert error.startswith("1:1: include: a revision holds at most")


class TestReading:
    @pytest.mark.parametrize("name", ["cluster.toml", "conf.d", "more", *SITE])
    def test_every_file_and_listed_folder_must_be_private(self, name):
        host = disk(ALL, SITE)
        source = cluster.read_source(host, MAIN, private=True)
        host.set_attributes(f"/etc/gpud/{name}", 0o1777 if name == "conf.d" else 0o777, -1, -1)
        with pytest.raises(ConfigError, match=f"others can write /etc/gpud/{name};"):
            cluster.read_source(host, MAIN, private=True)
        assert cluster.read_source(host, MAIN) == source

    @pytest.mark.parametrize(("main", "children"), [(module("a"), 1), ("[[", 1), (ALL, 3)])
    def test_a_second_reading_parses_nothing(self, main, children, monkeypatch):
        host, started = disk(main, SITE), []
        source = cluster.read_source(host, MAIN)
        monkeypatch.setattr(document, "_parse", None)
        monkeypatch.setattr(host, "isolated", lambda _, __, work: started.append(1) or work())
        assert (cluster.read_source(host, MAIN), len(started)) == (source, children)

    def test_a_pipe_is_refused_and_the_error_crosses_from_the_child(self, tmp_path):
        (tmp_path / "c.toml").write_text("version = 1\n" + copying("pipe"))
        os.mkfifo(tmp_path / "pipe")
        with pytest.raises(ConfigError, match=r"c\.toml:4: .*name a plain file"):
            cluster.load(LocalHost(5.0), str(tmp_path / "c.toml"))

    def test_a_new_file_in_a_listed_folder_wakes_the_watcher(self, tmp_path):
        (tmp_path / "c.toml").write_text(f"version = 1\n{ALL}")
        (tmp_path / "conf.d").mkdir()
        host = LocalHost(5.0)
        watcher = Watcher(host)
        signal.set_wakeup_fd(-1)
        watcher.watch(cluster.load(host, str(tmp_path / "c.toml")).watched)
        (tmp_path / "unrelated").touch()
        assert not watcher.wait(0)
        (tmp_path / "conf.d/new.toml").touch()
        assert watcher.wait(0)
