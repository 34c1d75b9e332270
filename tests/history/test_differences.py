"""How two revisions differ for a node, and `gpud diff`."""

import pytest

from gpud.core.edits import diff_of, hidden_in
from gpud.host.errors import DeadlineError
from gpud.review.differences import between
from tests.history.scenes import bring_in, file
from tests.support.node import mig, parse

IGNORE = '[[gpu]]\ngpus = 3\nignore = "awaiting replacement"\n'
MOUNT = '[[mount]]\npath = "/data"\nsource = "nas:/data"\ntype = "nfs"\n'


def differences(node, old, new, contents=True):
    return between(node.host, parse(old), parse(new), "dgx01", contents=contents)


def changed_lines(edits):
    lines = diff_of(edits).split("\n")
    return [line for line in lines if line[:1] in ("-", "+") and line[:3] not in ("---", "+++")]


def unit(settings):
    return f'[[unit]]\nname = "app"\noverride.Service = {{ {settings} }}\n'


def test_comments_order_spelling_and_other_nodes_make_no_difference(node):
    old = file("/etc/a", "a", 'mode = "0644"') + IGNORE + '[policy]\ninterval = "1m"\n'
    new = (
        "[policy]  # as before\ninterval = 60\n"
        + mig("{}", extra='nodes = "dgx02"')
        + '[[GPU]]\nignore = "awaiting replacement"\ngpus = "3"\nnodes = "dgx[01-04]"\n'
        + file("/etc/a", "a", 'mode = "644"')
    )
    assert differences(node, old, new) == ()


def test_what_has_no_step_shows(node):
    edits = differences(node, IGNORE + '[policy]\nmode = "report"', '[policy]\nmode = "enforce"')
    assert [edit.subject for edit in edits] == ["[[gpu]] gpus 3", "[policy]"]
    assert changed_lines(edits) == [
        *("-[[gpu]]", "-gpus = 3", '-ignore = "awaiting replacement"'),
        *('-mode = "report"', '+mode = "enforce"'),
    ]


def test_content_is_diffed_only_on_request(node):
    old, new = file("/etc/a", "one\ntwo\n"), file("/etc/a", "one\n2\n")
    assert changed_lines(differences(node, old, new)) == ["-two", "+2"]
    assert changed_lines(differences(node, old, new, contents=False)) == ["+# its content changes"]
    assert not any(edit.is_of_file for edit in differences(node, old, new))


def assert_hidden(node, old, new, why):
    """`old` and `new` take the secret. Nothing of the result may depend on it."""
    for contents in (False, True):
        edits = differences(node, old("hunter2"), new("hunter3"), contents)
        assert diff_of(edits)
        assert edits == differences(node, old("sesame,1"), new("sesame,22"), contents)
    assert why in hidden_in(edits)


FOLDER = '[[file]]\npath = "/etc/app"\nstate = "directory"\nmode = "0750"\n'


@pytest.mark.parametrize(
    ("closing", "why"),
    [('mode = "0640"', "may read /etc/app/d/key"), (FOLDER, "may enter /etc/app")],
)
def test_content_is_hidden_if_either_revision_closes_it(node, closing, why):
    def closed(secret):
        return file("/etc/app/d/key", secret, closing)

    def opened(secret):
        return file("/etc/app/d/key", secret, 'mode = "0644"')

    for old, new in ((closed, opened), (opened, closed), (closed, lambda secret: "")):
        assert_hidden(node, old, new, why)


@pytest.mark.parametrize("place", ["file", "folder", "link", "unmounted", "hung"])
def test_content_is_hidden_if_its_place_is_closed_or_unknown(node, place, monkeypatch):
    def hang(subject, deadline, work):
        raise DeadlineError("it did not answer", "wait")

    def body(secret):
        return file("/data/key", secret) + MOUNT * (place == "unmounted")

    node.machine.put_file("/vault", None, 0o700)
    if place == "file":
        node.machine.put_file("/data/key", "", 0o600)
    elif place == "folder":
        node.machine.put_file("/data", None, 0o700)
    elif place == "link":
        node.machine.put_link("/data", "/vault")
    elif place == "hung":
        monkeypatch.setattr(node.host, "isolated", hang)
    assert_hidden(
        node, body, body, "cannot tell" if place in ("hung", "unmounted") else "not everyone"
    )


@pytest.mark.parametrize(
    ("template", "why"),
    [
        (unit('Environment = "HF_TOKEN=SECRET"'), "Environment="),
        (unit("""Environment = ["A=1", '"db_pass=x SECRET"']"""), "Environment="),
        (unit("""Environment = '"B=SECRET'"""), "Environment="),
        (unit('Environment = "A=1 https_proxy=http://bob:SECRET@host"'), "credentials"),
        (unit('SetCredential = "db:SECRET"'), "SetCredential="),
        (unit('ExecStart = "/bin/get https://bob:SECRET@host/x"'), "credentials"),
        (unit('ExecStart = "/bin/get https://bob:a/SECRET@host/x"'), "credentials"),
        (unit('ExecStart = "/bin/get https://host/x?access_token=SECRET"'), "a token"),
        (unit('ExecStart = "/bin/app --api-key SECRET"'), "a token"),
        (MOUNT + 'options = ["ro", "sslkey=SECRET"]', "mount option"),
        (MOUNT + 'options = "ro,token=SECRET"', "mount option"),
    ],
)
def test_a_secret_in_a_value_is_masked_and_its_change_is_told(node, template, why):
    def body(secret):
        return template.replace("SECRET", secret)

    assert_hidden(node, body, body, why)
    assert "# changed" in diff_of(differences(node, body("a"), body("b")))


def test_a_variable_shows_only_through_the_text_that_it_changes(node):
    def body(rack, unused):
        values = f'[[vars]]\nvalues = {{ rack = "{rack}", unused = "{unused}" }}\n'
        return values + file("/etc/motd", "in {{ rack }}\n", "template = true")

    assert differences(node, body("r1", "hunter2"), body("r1", "hunter3")) == ()
    assert differences(node, body("r1", "hunter2"), file("/etc/motd", "in r1\n")) == ()
    assert changed_lines(differences(node, body("r1", ""), body("r2", ""))) == ["-in r1", "+in r2"]


def test_diff_compares_what_is_named(node, run):
    first, second, third = (file("/etc/a", f"{text}\n") for text in ("one", "two", "three"))
    assert "no file is in force here yet" in run("diff", body=first)
    assert "run `gpud apply` first" in run("diff", "abc", status=2)
    one, two = bring_in(node, first).revision, bring_in(node, second, first).revision
    assert "-two\n+three\n" in run("diff", body=third)
    assert "-one\n+three\n" in run("diff", one[:5].upper())
    told = run("diff", two, one, "--json", body="broken [")
    assert "-two\n+one\n" in told["diff"]
    assert (told["old"]["in_force"], told["new"]["revision"], told["differs"]) == (True, one, True)
    assert "the same revision" in run("diff", body=second)
    assert "No difference for dgx01" in run("diff", body=f"# a remark\n{second}")
    assert f"it has {one}, {two}" in run("diff", "xyz", status=2)


def test_without_root_diff_says_so_and_history_and_status_still_tell(node, run, without_root):
    revision = bring_in(node, IGNORE, why="ticket 7").revision
    with_root = run("status", "--json")["in_force"]
    without_root()
    assert "with sudo" in run("diff", body=IGNORE, status=1)
    assert revision in run("history")
    assert {**run("status", "--json")["in_force"], "time": None} == {**with_root, "time": None}
    assert (with_root["user"], with_root["why"]) == ("alice", "ticket 7")
