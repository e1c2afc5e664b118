"""egg-bench: that `egg report` understands what it writes, and that it refuses bad input."""

import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from report_support import Page
from support import FAILURE, PATIENCE, USAGE, program, prose, report, trained, write


def bench(*arguments, **how):
    path = program("EGG_BENCH")
    if not path.exists():
        pytest.skip("egg-bench has not been built")
    words = [path, "--quick", "--benchmark_min_time=0.0001", "--benchmark_out=run.json", *arguments]
    return subprocess.run(words, capture_output=True, check=False, timeout=PATIENCE, **how)


def test_a_real_run_fills_the_summary(text):
    best = report("info")["backends"][0]
    for steps in (1, 2):
        trained(f"{steps}.safetensors", text, f"--population 64 --steps {steps}")
    products = r"gemm[^/]*/(1024x[0-9]+x256|1024x256x1024|256x2048x512)/typical"
    cases = rf"^(peak/.*|{products}|(step|inference)/small(-x10)?/.*)/({best}|native|plain-loop)/"
    checkpoints = ["--trained", "1.safetensors", "2.safetensors"]
    result = bench(f"--benchmark_filter={cases}dynamic/threads:1", "--text", text, *checkpoints)
    assert result.returncode == 0, result.stderr.decode()

    page = Page(Path("run.json"))
    assert {row[0] for row in page.rows("Summary")} >= {
        "gemm / fastest peer, typical",
        "gemm / fastest exact peer, lowest",
        "gemm-perturbed / gemm-requantize, typical",
        "step / inference, small, fresh",
        "step / inference, small, step-1",
        "step / inference, small, step-2",
        "time of step small-x10 / small, fresh",
    }
    assert {row[1] for row in page.rows("Exactness")} == {"exact"}
    assert ["text", "text.txt"] in page.rows("Machine and compiler")


@pytest.mark.parametrize(
    ("status", "cause", "arguments"),
    [
        (USAGE, "matches no case", ["--benchmark_filter=omelette"]),
        (USAGE, "--benchmark_filter", ["--benchmark_filter=("]),
        (USAGE, "--widest", ["--widest"]),
        (USAGE, "--widest", ["--widest", "auto"]),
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
