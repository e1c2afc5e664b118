"""egg-bench: that `egg report` understands what it writes, and that it refuses bad input."""

import os
import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from report_support import Page
from support import FAILURE, PATIENCE, USAGE, program, prose, report, trained, write


def bench(*arguments, out=("--benchmark_out=run.json",), **how):
    path = program("EGG_BENCH")
    if not path.exists():
        pytest.skip("egg-bench has not been built")
    words = [path, "--quick", "--benchmark_min_time=0.0001", *out, *arguments]
    return subprocess.run(words, capture_output=True, check=False, timeout=PATIENCE, **how)


def test_a_real_run_fills_the_summary(text):
    best = report("info")["backends"][0]
    for steps in (1, 2):
        trained(f"{steps}.safetensors", text, f"--preset pairs --population 64 --steps {steps}")
    products = r"gemm[^/]*/(1024x[0-9]+x256|1024x256x1024|256x2048x512)/typical"
    cases = rf"^(peak/.*|{products}|(step|inference)/pairs(-x10)?/.*)/({best}|native|plain-loop)/"
    checkpoints = ["--trained", "1.safetensors", "2.safetensors"]
    result = bench(f"--benchmark_filter={cases}dynamic/threads:1", "--text", text, *checkpoints)
    assert result.returncode == 0, result.stderr.decode()

    page = Page(Path("run.json"))
    assert {row[0] for row in page.rows("Summary")} >= {
        "gemm / fastest peer, typical",
        "gemm / fastest exact peer, lowest",
        "gemm-perturbed / gemm-requantize, typical",
        "step / inference, pairs, fresh",
        "step / inference, pairs, step-1",
        "step / inference, pairs, step-2",
        "time of step pairs-x10 / pairs, fresh",
    }
    assert {row[1] for row in page.rows("Exactness")} == {"exact"}
    assert ["text", "text.txt"] in page.rows("Machine and compiler")


def listed(*arguments):
    result = bench(*arguments, out=())
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode().split()


def test_networks_and_static_shapes_are_checked_and_summed_up():
    result = bench("--benchmark_filter=^(peak|small-|network-.*(classify|stem|bert-base|smollm))")
    assert result.returncode == 0, result.stderr.decode()
    page = Page(Path("run.json"))
    assert "egg was exact in every case" in page.paragraphs["Verdict"][-1]
    assert {row[1] for row in page.rows("Real networks", "Share")} == {"int32", "uint8"}
    assert len(page.rows("network-uint8")) in (5, 10)
    assert {"gemm 8x128x128", "gru 1x64"} <= {row[0] for row in page.rows("Static shapes")}


def test_the_processes_share_out_the_back_ends():
    backends = listed("--list-backends")
    assert backends[0] == report("info")["backends"][0]
    for backend in backends:
        cases = [name.split("/") for name in listed("--only", backend, "--benchmark_list_tests")]
        timed = {parts[3] for parts in cases}
        assert timed & set(backends) == {backend}
        assert backend in {parts[3] for parts in cases if parts[0] == "network-int32"}
        assert ("native" in timed) == (backend == backends[0])
        if backend != backends[0]:
            assert "onnxruntime" not in timed
            assert backend != "sse4" or "plain-loop" not in timed


@pytest.fixture
def script(own_folder, monkeypatch):
    """scripts/benchmark in a checkout that is built already, with a micromamba that fails."""
    listed("--list-backends")
    shutil.copytree(Path(__file__).parents[2] / "scripts", "scripts")
    write("scripts/build", b'#!/bin/sh\necho "$EGG_PEERS" >built\n')
    write("bin/micromamba", b'#!/bin/sh\necho "$*" >>asked\nexit 1\n').chmod(0o755)
    Path("build").mkdir()
    Path("build/egg").symlink_to(program())
    Path("build/egg-bench").symlink_to(program("EGG_BENCH"))
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    for variable in ("EGG_PRESET", "EGG_PEERS"):
        monkeypatch.delenv(variable, raising=False)

    def run(*arguments):
        words = ["scripts/benchmark", "--quick", "--benchmark_min_time=0.0001", *arguments]
        return subprocess.run(words, capture_output=True, text=True, check=False, timeout=PATIENCE)

    return run


def test_the_script_carries_on_without_peers_and_joins_the_processes(script):
    result = script("--benchmark_filter=^network-int32/classify-lenet5.*threads:1")
    assert result.returncode == 0, result.stderr
    assert "micromamba failed, so oneDNN" in result.stderr
    assert "onnxruntime-cpp" in Path("asked").read_text()
    assert result.stdout.startswith("Verdict\n")
    assert "threads:" not in result.stdout + result.stderr
    written = {path.suffix: path for path in Path("build/benchmarks").iterdir()}
    assert set(written) == {".json", ".md", ".html"}
    header = Page(written[".json"]).tables["network-int32", "GMAC/s"][0]
    assert set(header) >= set(listed("--list-backends"))


def test_the_script_uses_the_peers_that_it_has_and_a_filter_for_one_back_end(script):
    write("build/peers/include/dnnl.hpp", b"")
    Path("build/peers/include/onnxruntime").mkdir()
    result = script("--benchmark_filter=^small-gru")
    assert result.returncode == 0, result.stderr
    assert not Path("asked").exists()
    assert Path("built").read_text().endswith("/build/peers\n")


@pytest.mark.parametrize(
    ("cause", "argument"),
    [("matches no case", "--benchmark_filter=omelette"), ("--only is not for", "--only=avx2")],
)
def test_the_script_refuses_what_it_cannot_run(script, cause, argument):
    result = script(argument)
    assert result.returncode == FAILURE
    assert cause in result.stderr
    assert not list(Path("build").glob("benchmarks/*"))


@pytest.mark.parametrize(
    ("status", "cause", "arguments"),
    [
        (USAGE, "matches no case", ["--benchmark_filter=omelette"]),
        (USAGE, "--benchmark_filter", ["--benchmark_filter=("]),
        (USAGE, "--widest", ["--widest"]),
        (USAGE, "--widest", ["--widest", "auto"]),
        (USAGE, "--only names no back end", ["--only", "auto"]),
        (FAILURE, "short.txt.*1 KiB", ["--text", "short.txt"]),
        (FAILURE, "missing", ["--trained", "missing"]),
    ],
)
def test_bad_input_is_refused_and_an_earlier_run_is_kept(status, cause, arguments):
    write("short.txt", prose(100))
    earlier = write("run.json", b"earlier")
    result = bench(*arguments)
    assert re.fullmatch(f"egg-bench: .*{cause}.*\n", result.stderr.decode())
    assert result.returncode == status
    assert earlier.read_bytes() == b"earlier"


def test_the_version_is_eggs():
    result = bench("--version")
    assert result.stdout.decode() == f"egg-bench {report('info')['egg_version']}\n"
    assert result.returncode == 0
    assert not Path("run.json").exists()


def test_a_full_disk_is_an_error():
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    result = bench("--benchmark_filter=^gemm/7x33x19/", preexec_fn=limit_files)
    assert b"not written in full" in result.stderr
    assert result.returncode == FAILURE
