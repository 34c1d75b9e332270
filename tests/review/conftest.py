import json

import pytest

from gpud.cli import terminal
from gpud.cli.main import main


class Desk:
    """The command, in this process, on real files in a scratch folder."""

    def __init__(self, folder, capsys, monkeypatch):
        self.folder, self.config, self.file = folder, folder / "cluster.toml", folder / "motd"
        self._capsys, self._monkeypatch = capsys, monkeypatch
        monkeypatch.setenv("GPUD_CONFIG", str(self.config))
        monkeypatch.setenv("GPUD_STATE_DIR", str(folder / "state"))
        monkeypatch.setenv("GPUD_LOCK", str(folder / "state" / "lock"))

    def write(self, content, more=""):
        entry = f'[[file]]\npath = "{self.file}"\ncontent = "{content}"\n'
        self.config.write_text(f"version = 1\n{entry}{more}")

    def run(self, *words, status=0):
        """Returns all that it printed."""
        ended = main([*map(str, words)])
        self.printed = self._capsys.readouterr()
        assert ended == status, self.printed
        return self.printed.out + self.printed.err

    def json(self, *words, status=0):
        self._capsys.readouterr()
        self.run(*words, "--json", status=status)
        return json.loads(self.printed.out)

    def apply(self, content, more=""):
        self.write(content, more)
        return self.json("apply", "--yes")["in_force"]

    def answer(self, agrees, meanwhile=lambda: None):
        """Sits at the next prompts. Returns the list of their questions."""
        questions = []

        def asked(question):
            questions.append(question)
            meanwhile()
            return agrees

        self._monkeypatch.setattr(terminal, "can_ask", lambda: True)
        self._monkeypatch.setattr(terminal, "agrees", asked)
        return questions

    @property
    def in_force(self):
        return self.json("plan")["file"]["in_force"]


@pytest.fixture
def desk(tmp_path, capsys, monkeypatch, unforked):
    return Desk(tmp_path, capsys, monkeypatch)
