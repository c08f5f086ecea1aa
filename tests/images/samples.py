"""A three-colour image, and helpers that the image tests share."""

import numpy as np
import pytest
from PIL import Image

from cumulo.cli.main import run

TRUTH = np.repeat([[0, 1, 1], [0, 0, 2]], 16, axis=0).repeat(16, axis=1)
COLORS = np.array([[10, 20, 160], [200, 60, 40], [240, 230, 90]], np.uint8)


def read_pixels(path, mode=None):
    with Image.open(path) as image:
        return np.asarray(image.convert(mode) if mode else image)


def run_command(capsys, line):
    with pytest.raises(SystemExit) as exit_info:
        run(line.split())
    return exit_info.value.code, *capsys.readouterr()
