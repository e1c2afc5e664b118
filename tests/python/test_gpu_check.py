"""scripts/gpu-check, with mock programs in place of a build and a card."""

import os
import shutil
import subprocess
import tarfile
import time
from pathlib import Path

import pytest
from support import FAILURE, PATIENCE, USAGE

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "gpu-check"

EGG = """
case $1 in
  info) if [ -n "$CUDA_VISIBLE_DEVICES" ]; then echo "back ends  vulkan, avx2"
        else echo "back ends  cuda, avx2"; fi ;;
  train) for last; do :; done; echo weights >"$last" ;;
  report) for k in 1 2 3; do echo "  GPU perturbed product / cublaslt, $k"; done ;;
esac
"""
PROGRAMS = {
    "made/egg": EGG,
    "made/egg-tests": "echo '[doctest] test cases: 9 | 9 passed'",
    "made/egg-bench": 'echo gpu-gemm/cublaslt/ >"${2#*=}"',
    "made/egg-gpu-profile": 'echo "times of $4 at $6, weights_hash 1a"',
    "bin/cmake": "",
    "bin/ninja": "",
    "bin/nvcc": "",
    "bin/python3": "",
    "bin/nvidia-smi": "echo 9.0",
    "bin/compute-sanitizer": 'shift 4; "$@"',
}


def mock(name, body):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\necho "{path.name} $*" >>"{Path.cwd()}/calls"\n{body}\n')
    path.chmod(0o755)


@pytest.fixture(autouse=True)
def mocks(own_folder, monkeypatch):
    for name, body in PROGRAMS.items():
        mock(name, body)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def check(arguments, status=0):
    words = [SCRIPT, "--build", "made", *arguments.split()]
    result = subprocess.run(words, capture_output=True, text=True, check=False, timeout=PATIENCE)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def rows(output):
    parts = (line.split(maxsplit=3) for line in output.splitlines())
    return {words[0]: words[3] for words in parts if words[2:3] == ["s"]}


def calls():
    return Path("calls").read_text()


@pytest.mark.parametrize(
    "arguments",
    ["hip", "--stages fast", "--stages ,", "--out", "--seconds 0", "--arch sm_90", "--pack"],
)
def test_bad_arguments_are_refused_before_anything_runs(arguments):
    assert "--help" in check(arguments, USAGE)
    assert not Path("calls").exists()


def test_every_stage_runs_in_order_and_leaves_one_archive():
    output = check("--out out")
    names = "device parity tests small paper d-eggs pairs benchmark report cublaslt"
    names += " kernels-paper kernels-paper-unfused same-hash"
    names += " kernels-small kernels-pairs kernels-d-eggs"
    names += " memcheck memcheck-fused racecheck racecheck-fused"
    assert list(rows(output)) == ["build", *(f"cuda-{name}" for name in names.split())]
    assert set(rows(output).values()) == {"passed"}
    assert "times of paper at 262144" in output
    assert "-DEGG_CUDA_ARCHITECTURES=90a" in calls()

    assert [path.name for path in Path("out").iterdir()] == ["gpu-check.tar.gz"]
    with tarfile.open("out/gpu-check.tar.gz") as archive:
        assert {f"gpu-check-logs/{name}.log" for name in rows(output)} < set(archive.getnames())
        summary = archive.extractfile("gpu-check-logs/summary.txt").read().decode()
    assert output.startswith(summary)
    assert "No row failed" in summary


def test_chosen_stages_keep_their_order_and_do_not_build():
    output = check("--stages=sanitizers,kernels vulkan cuda")
    stages = [name.split("-")[1] for name in rows(output)]
    kernels = ["kernels"] * 6 + ["same"] + ["kernels"] * 3
    assert stages == ["device"] * 2 + kernels + ["memcheck"] * 2 + ["racecheck"] * 2
    assert "--backend vulkan --preset paper --population 16384" in calls()
    assert "cmake" not in calls()


def test_one_build_serves_two_back_ends_and_needs_no_card():
    mock("bin/nvidia-smi", "exit 9")
    assert "--arch" in check("--stages build", FAILURE)
    assert rows(check("--stages build --arch 80,90a cuda vulkan")) == {"build": "passed"}
    assert "-DEGG_CUDA=ON -DEGG_VULKAN=ON" in calls()
    assert "-DEGG_CUDA_ARCHITECTURES=80;90a" in calls()


def test_a_folder_with_another_build_or_no_program_is_refused():
    Path("made/CMakeCache.txt").touch()
    assert "holds another build" in check("", FAILURE)
    shutil.rmtree("made")
    assert "run the stage build" in check("--stages parity", FAILURE)


def test_a_failed_build_shows_its_first_error_and_its_tail_and_ends_the_run():
    mock("bin/cmake", "echo 'a.cpp: error: early'; seq -f 'line %g.' 100; exit 3")
    output = check("--out out", FAILURE)
    assert rows(output) == {"build": "FAILED with status 3"}
    assert "error: early" in output
    assert "line 100." in output
    assert "line 50." not in output
    assert Path("out/gpu-check.tar.gz").exists()


def test_a_back_end_that_fails_parity_is_sanitised_and_not_timed():
    mock("made/egg", f'[ "$*" != "parity --backend cuda" ] || exit 1\n{EGG}')
    results = rows(check("--stages parity,timings,sanitizers cuda vulkan", FAILURE))
    assert results["cuda-timings"].startswith("NOT RUN")
    assert results["cuda-memcheck"] == results["vulkan-benchmark"] == "passed"


def test_a_software_device_and_an_empty_test_run_do_not_pass():
    mock("made/egg-tests", "echo '[doctest] test cases: 0 | 0 passed'")
    assert rows(check("--stages sanitizers", FAILURE))["cuda-memcheck"].startswith("FAILED")
    mock("made/egg", "echo 'back ends  avx2, vulkan'")
    output = check("--stages parity vulkan", FAILURE)
    assert list(rows(output)) == ["vulkan-device"]
    assert "only a software device" in output


def test_a_missing_peer_is_skipped_and_a_failing_one_fails():
    mock("made/egg", EGG.replace("1 2 3", "1 2"))
    assert rows(check("--stages timings", FAILURE))["cuda-cublaslt"].startswith("FAILED")
    mock("made/egg-bench", 'echo gpu-gemm/cuda/ >"${2#*=}"')
    assert rows(check("--stages timings"))["cuda-cublaslt"].startswith("skipped")


def test_fused_kernels_with_another_hash_fail():
    mock("made/egg-gpu-profile", 'echo "weights_hash 1a$7"')
    assert rows(check("--stages kernels", FAILURE))["cuda-same-hash"].startswith("FAILED")


def test_a_sanitiser_that_cannot_run_is_skipped_and_a_finding_fails():
    mock("bin/compute-sanitizer", "echo '========= Error: Device not supported.'; exit 1")
    assert rows(check("--stages sanitizers"))["cuda-memcheck"].startswith("skipped")
    mock("bin/compute-sanitizer", "echo '========= Invalid __global__ read'; exit 1")
    assert rows(check("--stages sanitizers", FAILURE))["cuda-memcheck"].startswith("FAILED")


def test_the_deadline_stops_a_row_and_starts_no_other():
    mock("made/egg-gpu-profile", "echo started; sleep 200")
    start = time.monotonic()
    output = check("--stages kernels --seconds 3", FAILURE)
    assert time.monotonic() - start < 50
    assert list(rows(output).values())[1:] == ["OUT OF TIME", *["NOT RUN: no time is left"] * 5]
    assert "    started" in output


def test_rows_come_as_they_end_and_a_signal_ends_the_program():
    # The pipe stays open for as long as the mock or its child lives.
    os.mkfifo("alive")
    mock("made/egg-gpu-profile", f'sleep 200 >"{Path.cwd()}/alive"')
    words = [SCRIPT, "--build", "made", "--stages", "kernels", "--out", "out"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as script:
        assert rows(script.stdout.readline()) == {"cuda-device": "passed"}
        with Path("alive").open() as alive:
            start = time.monotonic()
            script.terminate()
            alive.read()
    assert time.monotonic() - start < 50
    with tarfile.open("out/gpu-check.tar.gz") as archive:
        assert "gpu-check-logs/cuda-kernels-paper.log" in archive.getnames()
