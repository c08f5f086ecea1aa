import os
import subprocess
import sys
from pathlib import Path

import pytest


class PythonProcess(subprocess.Popen):
    """A Python subprocess in the project's root, with extra environment variables."""

    def __init__(self, *arguments, **environment):
        super().__init__(
            [sys.executable, *arguments],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            cwd=Path(__file__).parents[2],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def read_output(self, timeout=900):
        """Wait for a successful exit, and return stdout and stderr."""
        try:
            stdout, stderr = self.communicate(timeout=timeout)
        finally:
            self.kill()
        assert self.returncode == 0, stdout + stderr
        return stdout, stderr


@pytest.fixture
def start_python():
    return PythonProcess
