"""The programs with no GPU, and with the executor standing in for one."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from report_support import Page
from support import (
    PATIENCE,
    TINY,
    USAGE,
    assert_refused,
    log_rows,
    output,
    program,
    report,
    run,
    write,
)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(program("EGG_EXECUTOR").parent), prepend=os.pathsep)
    monkeypatch.delenv("EGG_DISABLE_GPU")


@pytest.fixture
def train(text):
    write("valid", b"held out")
    return ["train", str(text), "--valid", "valid", "--force", *TINY.split()]


def test_a_missing_gpu_is_refused_with_the_cause(monkeypatch):
    assert_refused(USAGE, r"cannot run here \(EGG_DISABLE_GPU is set\)", "parity --backend cuda")
    monkeypatch.delenv("EGG_DISABLE_GPU")
    usable = report("info")["backends"]
    for name in {"cuda", "hip"} - set(usable):
        cause = r"cannot run here \((no driver|this egg was built without|lib\S+: cannot open)"
        assert_refused(USAGE, f"{cause}.*choose from auto, {usable[0]}", f"parity --backend {name}")
    assert_refused(USAGE, "device numbers a GPU", "parity --backend reference --device 0")


@pytest.mark.usefixtures("gpu")
def test_a_run_moves_from_a_gpu_to_the_cpu(train, monkeypatch):
    assert "hip" in report("info")["backends"]
    assert_refused(USAGE, "device is 1", train, "--backend hip --device 1")
    assert report(train, "--steps 1 --out moved --device 0")["backend"] in {"cuda", "hip"}
    assert "is faster than hip" in run(train, "--steps 1 --out timed").stderr.decode()
    Path("line").write_text("A text of one short chunk.\n")
    assert report("eval moved line") == report("eval moved line --backend reference")
    monkeypatch.setenv("EGG_DISABLE_GPU", "1")
    moved = report(train, "--steps 2 --resume moved")
    assert moved["backend"] not in {"cuda", "hip"}
    assert moved["weights_hash"] == report(train, "--steps 2 --out whole")["weights_hash"]


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("switch", ["EGG_COMPARE_CPU", "EGG_PARITY_TRACE"])
def test_a_switch_passes_a_sound_gpu_and_stops_a_wrong_one(train, monkeypatch, switch):
    monkeypatch.setenv(switch, "1")
    flags = "--backend hip --steps 2 --out model"
    output(train, flags)
    before = Path("model").read_bytes()
    monkeypatch.setenv("EGG_EXECUTOR_FAULT", "late")
    result = run(train, flags)
    cause = "step 1 on hip differs" if switch == "EGG_COMPARE_CPU" else "linear layers.0.* differs"
    assert result.returncode == 1
    assert re.search(cause, result.stderr.decode())
    assert Path("model").read_bytes() == before


@pytest.mark.usefixtures("gpu")
def test_a_wrong_instruction_is_passed_over(train, monkeypatch):
    monkeypatch.setenv("EGG_EXECUTOR_FAULT", "always")
    result = run(train, "--backend hip --steps 1 --out model")
    assert result.returncode == 0
    assert "with mfma failed its known-answer check" in result.stderr.decode()


@pytest.mark.usefixtures("gpu")
def test_the_gpu_rows_of_the_matrix_are_exact_and_reported():
    if not program("EGG_BENCH").exists():
        pytest.skip("egg-bench has not been built")
    flags = ["--quick", "--benchmark_filter=^gpu.*/hip/", "--benchmark_out=run.json"]
    subprocess.run([program("EGG_BENCH"), *flags], check=True, timeout=PATIENCE)
    page = Page(Path("run.json"))
    assert page.rows("Exactness")[0][:3] == ["hip", "exact", "7"]
    assert "GPU member-tokens a second, pairs-256" in {row[0] for row in page.rows("Summary")}


def test_vulkan_without_a_driver_is_refused_and_auto_goes_on(train, monkeypatch):
    monkeypatch.delenv("EGG_DISABLE_GPU")
    for variable in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        monkeypatch.setenv(variable, str(Path("absent.json").resolve()))
    cause = r"cannot run here \((no Vulkan driver|libvulkan|this egg was built without)"
    assert_refused(USAGE, cause, "parity --backend vulkan")
    assert report(train, "--steps 1 --out model")["backend"] != "vulkan"


@pytest.mark.parametrize("switch", ["EGG_COMPARE_CPU", "EGG_PARITY_TRACE"])
def test_vulkan_trains_to_the_cpus_weights_under_a_switch(train, monkeypatch, switch):
    expected = report(train, "--steps 2 --out model")["weights_hash"]
    monkeypatch.delenv("EGG_DISABLE_GPU")
    if "vulkan" not in report("info")["backends"]:
        pytest.skip("there is no Vulkan device")
    monkeypatch.setenv(switch, "1")
    result = report(train, "--steps 2 --out model --backend vulkan")
    assert (result["backend"], result["weights_hash"]) == ("vulkan", expected)


def test_queued_steps_keep_their_log_rows_and_their_limit(text, monkeypatch):
    write("valid", b"held out")
    flags = "--valid valid --population 4 --tokens 2 --steps 45 --save-every 19"
    train = ["train", str(text), *flags.split()]
    expected = report(train, "--out on-cpu --log cpu.csv")["weights_hash"]
    monkeypatch.delenv("EGG_DISABLE_GPU")
    if "vulkan" not in report("info")["backends"]:
        pytest.skip("there is no Vulkan device")
    result = report(train, "--out on-gpu --log gpu.csv --backend vulkan")
    assert (result["backend"], result["steps"], result["weights_hash"]) == ("vulkan", 45, expected)

    def losses(log):
        return [(row["step"], row["train_bits_per_byte"]) for row in log_rows(log)]

    assert losses("gpu.csv") == losses("cpu.csv")
