"""A command writes all its outputs or none."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cumulo.core.errors import InputError

TABLE = "x,y,g\n1.5,2,a\n2.5,1,a\n1,3.5,a\n9.5,8,b\n8,9.5,b\n9,7.5,b\n"
COMMANDS = [("cluster", "t.csv", "-k", 2), ("discriminate", "t.csv", "--group", "g")]
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and /dev/full")


@needs_linux
@pytest.mark.parametrize("command", COMMANDS)
def test_unwritable_output_is_found_before_reading(cumulo, command):
    Path("t.csv").write_text("")
    result = cumulo(*command, "-o", "o.csv", "--model", "/proc/m.json")
    assert (result.status, os.listdir()) == (2, ["t.csv"])
    assert "Can't write /proc/m.json" in result.err


@pytest.mark.parametrize("command", COMMANDS)
def test_late_failure_discards_every_output(cumulo, monkeypatch, command):
    def fail(*_, **__):
        raise InputError("The disk is full.")

    Path("t.csv").write_text(TABLE)
    monkeypatch.setattr("cumulo.cli.console._write_line", lambda stream, _: stream is sys.stdout and fail())
    assert cumulo(*command, "-o", "o.csv", "--model", "m.json").status == 2
    assert os.listdir() == ["t.csv"]


def test_redirected_input_is_not_overwritten(cumulo, monkeypatch):
    Path("t.csv").write_text(TABLE)
    with open("t.csv") as stream:
        monkeypatch.setattr(sys, "stdin", stream)
        result = cumulo("cluster", "-", "-k", 2, "-o", "t.csv")
    assert (result.status, Path("t.csv").read_text()) == (2, TABLE)
    assert "overwrite the input" in result.err


def test_closed_pipe_keeps_outputs(cumulo, monkeypatch):
    def fail(*_):
        raise BrokenPipeError(32, "Broken pipe")

    Path("t.csv").write_text(TABLE)
    monkeypatch.setattr("cumulo.cli.console._write_line", fail)
    for name in ("stdout", "stderr"):  # Typer replaces them after a broken pipe
        monkeypatch.setattr(sys, name, getattr(sys, name))
    cumulo(*COMMANDS[0], "-o", "o.csv")
    assert sorted(os.listdir()) == ["o.csv", "t.csv"]


@needs_linux
def test_full_standard_output_gives_one_line_and_status_2():
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            [sys.executable, "-m", "cumulo", "--version"], stdout=full, stderr=subprocess.PIPE
        )
    assert result.returncode == 2
    assert result.stderr == b"Error: Can't use standard output: No space left on device.\n"
