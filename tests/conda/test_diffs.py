"""The packages that a plan shows."""

from tests.conda.support import PREFIX, entry


def changes(step):
    [edit] = step.edits
    assert edit.subject == f"packages of {PREFIX}"
    return [line for line in edit.diff.splitlines()[2:] if line[0] in "+-"]


def test_a_build_shows_what_is_asked_for_and_the_switch_what_came_of_it(node):
    node.converge(entry(python="3.10", packages=["numpy<2"]))
    build, switch = node.converge(entry(python="3.10", packages=["numpy>=2"], pip=["tqdm"]))
    assert changes(build) == ["-numpy<2", "+numpy>=2", "+pip: tqdm"]
    assert changes(switch) == ["-numpy=1.26.4", "+numpy=2.1.3", "+pip: tqdm=4.67.1"]
    assert "-numpy=2.1.3" in changes(node.plan(entry(state="absent")).steps[0])


def test_a_lock_file_shows_its_exact_list_unless_it_is_private(node):
    url = "https://mirror.example/conda-forge/linux-64/ca-certificates-2024.8.30-hb_0.conda"
    node.machine.put_file("/etc/env.lock", f"@EXPLICIT\n{url}#{'0' * 32}\n")
    body = entry(lock="/etc/env.lock")
    assert changes(node.plan(body).steps[0]) == ["+ca-certificates=2024.8.30=hb_0"]
    node.state.files["/etc/env.lock"].mode = 0o600
    [edit] = node.plan(body).steps[0].edits
    assert (edit.diff, edit.secret) == (None, "not everyone may read /etc/env.lock (mode 0600)")
