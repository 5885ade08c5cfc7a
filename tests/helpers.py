import io
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from plr.core.files import write_files
from plr.formats.files import files_to_write, output_format
from plr.formats.options import FormatOptions

PLR = [sys.executable, "-m", "plr"]
TINY = {"width": 16, "heads": 2, "crop_rows": 128, "calibration_folds": 1}


def run_plr(*arguments, env=None, cwd=None):
    return subprocess.run(
        [*PLR, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd
    )


@contextmanager
def started(*arguments, env=None, stderr=None, program=PLR):
    process = subprocess.Popen(
        [*program, *map(str, arguments)], stdout=subprocess.PIPE, stderr=stderr, text=True, env=os.environ | (env or {})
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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=90):
    """The first true value of `condition`. The limit is only there to end a test that has failed."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.03)
    return value


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def program(name):
    """From the PATH, or from where .ci/run installs what Debian lacks."""
    folders = [Path(sys.executable).parent, Path(__file__).parents[1] / ".tools" / "bin", os.environ["PATH"]]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    needs(found, f"{name} is not installed; .ci/run installs it")
    return found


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


def write_annotations(path, annotations, options=None, to=None):
    options = options or FormatOptions()
    write_files(files_to_write(path, annotations, options, output_format(path, options, to)))
