"""Compiles a source of the checkout, with CXX and CXXFLAGS."""

import os
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def build(source, target, *flags):
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-O2", "-march=native", "-fopenmp"]
    given = shlex.split(os.environ.get("CXXFLAGS", ""))
    subprocess.run(
        [*compiler, *given, *flags, f"-I{ROOT / 'include'}", ROOT / source, "-o", target],
        check=True,
    )
    return target
