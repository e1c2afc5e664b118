import os
import signal
from pathlib import Path

import pytest


def pytest_configure():
    # Tests change folder, and ctest runs several files at once.
    for variable in ("EGG_PROGRAM", "EGG_REAL_EXAMPLE"):
        if variable in os.environ:
            os.environ[variable] = str(Path(os.environ[variable]).resolve())
    os.environ.update(OPENBLAS_NUM_THREADS="1", UCX_MEM_EVENTS="no", EGG_DISABLE_GPU="1")
    os.environ.pop("EGG_BACKEND", None)
    # A shell's background job ignores Ctrl-C, which some tests press to end a run.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def program():
    """The path that a variable gives."""

    def named(variable):
        if variable not in os.environ:
            pytest.skip(f"{variable} is not set: run the tests through ctest")
        return os.environ[variable]

    return named
