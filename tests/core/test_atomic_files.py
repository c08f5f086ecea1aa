"""Outputs are written completely or not at all, and never over an input."""

import os
import signal
import subprocess
import sys

import pytest

from cumulo.core.atomic_files import (
    defer_commits,
    validate_output_path,
    validate_standard_output,
    write_atomically,
)
from cumulo.core.errors import InputError


def write_files(*paths):
    for path in paths:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("new")


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir() if path.is_file()}


def test_deferred_files_appear_together(tmp_path):
    (tmp_path / "a").write_text("old")
    with defer_commits():
        write_files(tmp_path / "a", tmp_path / "b")
        assert ((tmp_path / "a").read_text(), (tmp_path / "b").exists()) == ("old", False)
    assert read_directory(tmp_path) == {"a": "new", "b": "new"}
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_failed_write_discards_earlier_files(tmp_path):
    with pytest.raises(InputError, match="doesn't exist"), defer_commits():
        write_files(tmp_path / "a", tmp_path / "absent" / "b")
    assert read_directory(tmp_path) == {}


def test_failed_rename_restores_earlier_files(tmp_path):
    (tmp_path / "a").write_text("old")

    def write_and_block_last():
        with defer_commits():
            write_files(tmp_path / "a", tmp_path / "b", tmp_path / "c")
            (tmp_path / "c").mkdir()

    with pytest.raises(InputError, match="Nothing was written"):
        write_and_block_last()
    assert read_directory(tmp_path) == {"a": "old"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_validation_detects_unwritable_directory():
    with pytest.raises(InputError, match="Can't write"):
        validate_output_path("/proc/model.json")


def test_redirected_streams_are_inputs_and_outputs(tmp_path, monkeypatch):
    path = tmp_path / "in.csv"
    path.write_text("x")
    with path.open("r+") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", stream)
        patch.setattr(sys, "stdout", stream)
        validate_output_path(tmp_path / "out.csv", ["-"])
        with pytest.raises(InputError, match="overwrite the input"):
            validate_output_path(path, ["-"])
        with pytest.raises(InputError, match="overwrite the input"):
            validate_standard_output([path])


TERMINATED = """
import os, signal, sys
from cumulo.core.atomic_files import defer_commits, write_atomically

with defer_commits():
    for number in range(1100):
        with write_atomically(f"{sys.argv[1]}/{number}.csv"):
            if number == 1099:
                signal.raise_signal(signal.SIGTERM)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_sigterm_removes_temporary_files(tmp_path):
    assert subprocess.run([sys.executable, "-c", TERMINATED, tmp_path]).returncode == -signal.SIGTERM
    assert os.listdir(tmp_path) == []
