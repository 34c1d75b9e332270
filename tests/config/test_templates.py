import subprocess
import sys

import pytest

from gpud.config import templates
from gpud.config.problems import ConfigError
from tests.config.support import copying, errors, load

TEMPLATE = copying("t", "template = true")
VARS = """[[vars]]
nodes = "n[1-2]"
values = { Rack = "r1", python = 3.10, ips = ["a", "b"], day = 2026-01-02, on = { b = 1, a = 2 } }
"""


def text(loaded, node="n1"):
    return loaded.desired(node).entries[0].content


@pytest.mark.parametrize(
    ("template", "wanted"),
    [
        ("{{ node }} {{ rack }} {{ RACK }}\n\n", "n1 r1 r1\n\n"),
        ("{{ python }} {{ python * 2.0 }} {{ day }}", "3.10 6.2 2026-01-02"),
        ("{% for ip in ips -%}\n{{ ip }}\n{% endfor %}", "a\nb\n"),
        ("{{ other | default('x') }} {{ other is defined }}{{ 1 if false }}", "x False"),
        ("{% raw %}{{ x }}{% endraw %} <&> {{ '<' }}", "{{ x }} <&> <"),
        ("{{ tiny }} {{ on | items | list }}", "0.0000001 [('b', 1), ('a', 2)]"),
        ("{{ on.keys() - [] }}", "['a', 'b']"),
        ("\ufeff{{\r\nnode }}\r\nb\nc\r{% if 1 -%}\r\n d{% endif %}", "\ufeffn1\r\nb\nc\rd"),
        (b"\xe9 {{ node }}", "\udce9 n1"),
        ("", ""),
    ],
)
def test_what_a_template_comes_to(template, wanted):
    tiny = "[[vars]]\nvalues.tiny = 0.0000001"
    assert text(load(TEMPLATE + VARS + tiny, {"t": template})) == wanted


def test_each_node_gets_its_own_values_and_an_unnamed_one_its_name():
    body = '[[file]]\npath = "/a"\ncontent = "{{ node }} {{ rack | default(0) }}"\n'
    more = VARS + '[[vars]]\nnodes = "n3"\nvalues.rack = "{{ node }}"'
    loaded = load(f"{body}template = true\n{more}")
    assert [text(loaded, node) for node in ("n2", "n3", "x")] == ["n2 r1", "n3 {{ node }}", "x 0"]
    assert text(load(body + more)) == "{{ node }} {{ rack | default(0) }}"


def test_one_template_cannot_change_what_another_sees():
    second = TEMPLATE.replace("motd", "issue")
    loaded = load(TEMPLATE + second + VARS, {"t": "{{ ips.append(node) or ips | join }}"})
    assert [entry.content for entry in loaded.entries_for("n2")] == ["abn2", "abn2"]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ rak }}", "on n[1-2], `rak` is not defined; did you mean `rack`?"),
        ("{{ [site] }}", "`site` is not defined; give it a value under [[vars]]"),
        ("{{ range(zone) }}", "`zone` is not defined"),
        ("{{ {'n1': 1}[node] }}", "on n2, 'dict object' has no attribute 'n2'"),
        ("{% for a, b in zone | items %}{% endfor %}", "`zone` is not defined"),
        ("{% if zone is true %}{% endif %}", "`zone` is not defined"),
        ("{{ zone | tojson }}", "`zone` is not defined"),
        ("{% for a in range(99999) %}{{ 'x' * 9999 }}{% endfor %}", "comes to more than 1 MiB"),
        ("{{ rack.upper }}", "would differ each time"),
        ("{{ on.items | upper }}", 'write a key like `items` as table["items"]'),
        ("{{ 'a' ~ ips | map('upper') }}", "would differ each time"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{{ node | nothing }}", "No filter named 'nothing'"),
        ("{% if %}", "Expected an expression"),
        ("${#list[@]}", "Missing end of comment tag; correct it, or put text that is not Jinja2"),
        ("{% include 'other' %}", "it cannot read other files"),
        ("{{ node.__class__ }}", "is unsafe; a template may use only its values"),
        ("{{ ips | random }}", "No filter named 'random'"),
        ("{{ lipsum() }}", "`lipsum` is not defined"),
        ("{{ day.today() }}", "has no attribute 'today'"),
        ("{{ 'x' * 10 ** 10 }}", "more than 256 MiB of memory"),
        ("{{ 'x' | center(10 ** 10) }}", "more than 256 MiB of memory"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "calls itself without end"),
        ("{{ 9 ** (9 ** 9) }}", "it takes more than 0.1 s"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "0.1 s"),
    ],
)
def test_a_failure_names_the_line_of_the_source(template, cause, monkeypatch):
    if "0.1 s" in cause:
        monkeypatch.setattr(templates, "MOST_SECONDS", 0.1)
    [error] = errors(TEMPLATE + VARS, {"t": f"one\r\n{{{{ 2 }}}}\n{template}"})
    assert error.startswith("t:3: template of the [[file]] at cluster.toml:2: ")
    assert cause in error


def test_a_template_in_utf16_is_refused():
    [error] = errors(TEMPLATE + VARS, {"t": "{{ node }}".encode("utf-16")})
    assert error.startswith("t: ")
    assert "save it as UTF-8" in error


def test_one_endless_loop_ends_the_check(monkeypatch):
    monkeypatch.setattr(templates, "MOST_SECONDS", 0.1)
    [error] = errors(TEMPLATE + TEMPLATE.replace("motd", "issue"), {"t": "{{ 9 ** (9 ** 9) }}"})
    assert "it takes more than 0.1 s" in error


def test_templates_that_take_too_long_in_all_name_one(monkeypatch):
    monkeypatch.setattr(templates, "MOST_SECONDS_IN_ALL", 0)
    [error] = errors(TEMPLATE + VARS, {"t": "{{ node }}"})
    assert error.startswith("t: template of the [[file]] at cluster.toml:2: the templates take")


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{{ on[word] }}", "'dict object' has no attribute (the value of `word`)"),
        ("{{ on[word[2:]] }}", "has no attribute (hidden)"),
        ("{{ ips[pin] }}", "has no element (the value of `pin`)"),
        ("{{ ips.index(word) }}", "not in list"),
        ("{{ on.pop(site.token) }}", "(hidden)"),
        ("{{ word | filesizeformat }}", "to float: (the value of `word`)"),
    ],
)
def test_a_failure_quotes_no_value(template, said):
    secrets = """[[vars]]
values = { word = "hunter2", pin = 918273, site.token = "a'b\\" hunter2\\n" }"""
    [error] = errors(TEMPLATE + VARS + secrets, {"t": template})
    assert said in error
    assert "nter2" not in error
    assert "918273" not in error


@pytest.mark.parametrize(
    "body",
    [
        '[[vars]]\nvalues = "918273"',
        "[[vars]]\n[vars.values]\nword 918273\n",
        '[[file]]\npath = "/a"\ncontent = 918273',
    ],
)
def test_a_secret_that_is_written_wrongly_is_not_quoted(body):
    [error] = errors(body)
    assert "918273" not in error


def test_a_variable_outside_values_is_shown_its_place():
    assert "like values = { rack = ... }" in errors('[[vars]]\nrack = "r1"')[-1]


def test_a_path_is_not_taken_for_a_template():
    [error] = errors(TEMPLATE.replace("motd", "{{ node }}"), {"t": ""})
    assert error.startswith("cluster.toml:3: [[file]] path: it is not expanded")


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (r'"a\nb\n{{ x }}"', 5),
        ('"""a\n{{ x }}"""', 6),
        ('"""\na\n\n{{ x }}\n"""', 8),
        ('"""\na\\nb\\n\\\\n\n{{ x }}"""', 7),
        ('"""\na \\\n\n  b\n{{ x }}"""', 9),
        ("'''\na\\n\\\n{{ x }}'''", 7),
    ],
)
def test_a_failure_in_content_names_the_line_of_the_toml(content, line):
    [error] = errors(f'[[file]]\npath = "/a"\ntemplate = true\ncontent = {content}')
    assert error.startswith(f"cluster.toml:{line}: [[file]] template: `x` is not defined")


def test_a_file_that_names_no_node_is_checked_too():
    assert "division by zero" in errors(TEMPLATE, {"t": "{{ 1 / 0 }}"})[0]
    assert "`rak` is not defined" in errors(TEMPLATE, {"t": "{{ node }}{{ rak }}"})[0]


def test_every_named_node_is_checked():
    [error] = errors(TEMPLATE + VARS + '[groups]\ng = "n[1-5]"', {"t": "{{ rack }}"})
    assert "on n[3-5], `rack` is not defined" in error


@pytest.mark.parametrize(
    ("more", "template"), [(VARS, "{{ rack }}"), ("", "{{ {'n1': 'r1'}[node] }}")]
)
def test_it_may_fail_for_an_unnamed_node_alone(more, template):
    loaded = load(TEMPLATE + more, {"t": template})
    assert text(loaded) == "r1"
    with pytest.raises(ConfigError, match=r"/t:1: .* on other, "):
        loaded.desired("other")


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (
            '[[vars]]\nnodes = "n[2-3]"\nvalues.rack = "r2"',
            "10: this [[vars]] and the [[vars]] at cluster.toml:7 both claim the variable `rack` "
            "on n2",
        ),
        ("[[vars]]\nvalues.node = 1", "11: [[vars]] values: `node` has its own meaning"),
        ("[[vars]]\nvalues.rack-id = 1", '11: [[vars]] values: a template cannot spell "rack-id"'),
        ("[[vars]]\nvalues = 1", "11: [[vars]] values: that is not valid here; write a table"),
    ],
)
def test_faulty_vars_are_the_only_error(more, cause):
    [error] = errors(TEMPLATE + "\n" + VARS + more, {"t": "{{ rack }}{{ unknown }}"})
    assert error.startswith(f"cluster.toml:{cause}")


def test_jinja2_is_imported_only_for_a_template():
    body = b'version = 1\n[[vars]]\nvalues.a = 1\n[[file]]\npath = "/a"\ncontent = "{{ a }}"'
    code = (
        f"import sys, gpud.config.cluster as c; c.parse({body!r}, 'f').desired('n');"
        "assert 'jinja2' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
