"""OpenMP's variables, which its runtime reads as a process starts."""

import os

import pytest
from support import report


@pytest.fixture
def threads_with(text):
    def trained(**variables):
        flags = "--preset tiny --steps 1 --out model --force"
        return report("train", text, flags, env=os.environ | variables)["threads"]

    if report("info")["threads"] == 1:
        pytest.skip("this needs OpenMP, and two processors")
    return trained


@pytest.mark.parametrize(
    "variables",
    [
        {"OMP_PROC_BIND": "true"},
        {"OMP_PROC_BIND": "master"},
        {"OMP_PLACES": "threads"},
        {"OMP_PROC_BIND": "spread", "OMP_PLACES": "threads"},
    ],
)
def test_binding_keeps_the_thread_count(threads_with, variables):
    assert threads_with(**variables) == report("info")["threads"]


def test_the_thread_count_follows_openmp(threads_with):
    assert threads_with(OMP_NUM_THREADS="1") == 1
    assert threads_with(OMP_NUM_THREADS="3", OMP_PROC_BIND="close") == 3
    assert threads_with(OMP_NUM_THREADS="5", OMP_THREAD_LIMIT="3") == 3
