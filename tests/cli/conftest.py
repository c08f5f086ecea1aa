import json
from typing import NamedTuple

import pytest

from cumulo.cli.main import run


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def text(self):
        """Standard output with its line breaks undone."""
        assert self.status == 0, self.err
        return " ".join(self.out.split())


@pytest.fixture
def cumulo(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            run([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_command
