import contextlib
import os
import subprocess
import time
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import PATIENCE, command, prose, write  # noqa: E402


def pytest_configure():
    # Tests change folder, and ctest runs several files at once.
    for variable in ("EGG_PROGRAM", "EGG_PROBE", "EGG_BENCH", "EGG_EXECUTOR", "EGG_MPI_EXAMPLE"):
        if variable in os.environ:
            os.environ[variable] = str(Path(os.environ[variable]).resolve())
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # UCX, which Open MPI may load, would otherwise spin through most of each short run's time.
    os.environ["UCX_MEM_EVENTS"] = "no"
    for variable in ("EGG_BACKEND", "EGG_COMPARE_CPU", "EGG_PARITY_TRACE", "GPT2_MATMUL_THREADS"):
        os.environ.pop(variable, None)
    for variable in ("OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "OMP_PROC_BIND", "OMP_PLACES"):
        os.environ.pop(variable, None)
    os.environ["EGG_DISABLE_GPU"] = "1"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def text(own_folder):
    return write("text.txt", prose(6000))


@pytest.fixture
def start():
    """Starts egg and returns once the file `until` exists. The process ends with the test."""
    with contextlib.ExitStack() as cleanup:

        def started(*arguments, until, **how):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = cleanup.enter_context(subprocess.Popen(command(*arguments), **(pipes | how)))
            cleanup.callback(process.kill)
            deadline = time.monotonic() + PATIENCE
            while not Path(until).exists():
                assert process.poll() is None, process.communicate()
                assert time.monotonic() < deadline
                time.sleep(0.002)
            return process

        yield started
