import io
import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

PLR = [sys.executable, "-m", "plr"]
TINY = {"width": 16, "heads": 2, "crop_rows": 128, "calibration_folds": 1}


def run_plr(*arguments, env=None, cwd=None):
    return subprocess.run(
        [*PLR, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd
    )


@contextmanager
def started(*arguments, env=None, stderr=None):
    process = subprocess.Popen(
        [*PLR, *map(str, arguments)], stdout=subprocess.PIPE, stderr=stderr, text=True, env=os.environ | (env or {})
    )
    with process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def serving(model, **env):
    with started("serve", "--model", model, "--port", 0, env=env) as process:
        yield process.stdout.readline().split()[-1]


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def lying_npy(shape):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return buffer.getvalue() + bytes(64)


def spans(segments):
    return np.array([(segment.start, segment.end) for segment in segments]).reshape(-1, 2)


def needs(present, reason):
    """Skip where something optional is absent, except in CI, which must run everything."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
