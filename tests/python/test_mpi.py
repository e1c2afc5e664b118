"""`egg train` under mpiexec, on this machine alone. EGG_SLOW_TESTS=1 kills more ranks."""

import contextlib
import functools
import json
import math
import os
import random
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import (
    FAILURE,
    PATIENCE,
    USAGE,
    Checkpoint,
    assert_refused,
    command,
    log_rows,
    program,
    report,
    run,
    write,
)

KILLS = 20 if os.environ.get("EGG_SLOW_TESTS") else 3
ULFM = ["--with-ft", "ulfm"]
# Long enough to be caught at any point, which the tests choose by its log.
LONG = "--population 1024 --steps 300"


@functools.cache
def open_mpi_version():
    """0 for another MPI."""
    text = subprocess.check_output([program("EGG_MPIEXEC"), "--version"], text=True)
    found = re.search(r"Open ?(?:MPI|RTE)\) (\d+)", text)
    return int(found[1]) if found else 0


def require_ulfm():
    if open_mpi_version() < 5:
        pytest.skip("this MPI has no ULFM")


def launcher(*flags, network="shared memory"):
    words = [str(program("EGG_MPIEXEC")), *flags]
    if not open_mpi_version():
        return words
    between = {"shared memory": "vader" if open_mpi_version() < 5 else "sm", "loopback": "tcp"}
    words += ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]
    return [*words, "--mca", "btl", f"self,{between[network]}", "--mca", "btl_tcp_if_include", "lo"]


def job(*groups, flags=(), **how):
    """Each group is a count of ranks, and their arguments."""
    words = launcher(*flags, **how)
    for count, *arguments in groups:
        words += ["-n", str(count), *command(*arguments), ":"]
    return words[:-1]


def run_job(*groups, **how):
    return subprocess.run(
        job(*groups, **how), capture_output=True, text=True, check=False, timeout=PATIENCE
    )


def job_report(*groups, **how):
    result = run_job(*groups, **how)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("saved ") == 1
    return json.loads(result.stdout)


@pytest.fixture(autouse=True)
def no_leak_reports(monkeypatch):
    """Under a sanitiser, MPI's own allocations would be reported."""
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0", prepend=":")


@pytest.fixture
def train(text):
    write("valid", b"held out, and short")
    return f"train {text} --valid valid --preset tiny --threads 1 --force --json"


def alone(train, flags):
    return report(train.removesuffix("--json"), flags, "--out alone")


class RunningJob:
    def __init__(self, process):
        self.process = process

    def ranks(self):
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (folder / "cwd").resolve() != Path.cwd().resolve():
                    continue
                if (folder / "exe").resolve() != program():
                    continue
                number = rb"(?:OMPI_COMM_WORLD|PMI)_RANK=(\d+)"
                if rank := re.search(number, (folder / "environ").read_bytes()):
                    found[int(rank[1])] = int(folder.name)
        return found

    def wait_for_step(self, step):
        deadline = time.monotonic() + PATIENCE
        while not Path("log").exists() or Path("log").read_text().count("\n") <= step:
            assert self.process.poll() is None, self.process.communicate()
            assert time.monotonic() < deadline
            time.sleep(0.001)

    def signal_at(self, step, rank, number):
        self.wait_for_step(0)
        ranks = self.ranks()
        self.wait_for_step(step)
        os.kill(ranks[rank], number)

    def finish(self):
        output, errors = self.process.communicate(timeout=PATIENCE)
        return self.process.returncode, output, errors


@pytest.fixture
def start_job():
    if not Path("/proc/self/environ").exists():
        pytest.skip("ranks are found through /proc")
    with contextlib.ExitStack() as cleanup:

        def end(running):
            for process in running.ranks().values():
                with contextlib.suppress(OSError):
                    os.kill(process, signal.SIGKILL)
            running.process.kill()

        def started(count, *arguments, **how):
            words = job((count, *arguments, "--out model --log log"), **how)
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            running = RunningJob(cleanup.enter_context(subprocess.Popen(words, **pipes)))
            cleanup.callback(end, running)
            return running

        yield started


@pytest.mark.parametrize(("model", "population"), [("gru", 214), ("transformer", 4)])
def test_any_number_of_ranks_writes_the_same_checkpoint(train, model, population):
    flags = f"--model {model} --population {population} --steps 5"
    expected = alone(train, flags)
    for count in (1, 2, 3, 5):
        result = job_report((count, train, flags, "--out model"))
        assert sum(rank["members"] for rank in result["ranks"]) == population
        assert len(result["ranks"]) == count
        assert result["validation_bits_per_byte"] == expected["validation_bits_per_byte"]
        assert Path("model").read_bytes() == Path("alone").read_bytes()


def test_a_run_saved_on_three_ranks_resumes_on_two_over_tcp(train):
    job_report((3, train, "--population 70 --steps 3 --out model --log log"))
    resume = "--population 70 --steps 6 --resume model --log log"
    resumed = job_report((2, train, resume), network="loopback")
    assert resumed["weights_hash"] == alone(train, "--population 70 --steps 6")["weights_hash"]
    assert [int(row["step"]) for row in log_rows("log")] == [1, 2, 3, 4, 5, 6]


def test_gpu_and_cpu_ranks_mix(train, monkeypatch):
    flags = "--population 20 --layers 1 --tokens 2 --steps 3"
    expected = alone(train, flags)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(program("EGG_EXECUTOR").parent), prepend=os.pathsep)
    monkeypatch.delenv("EGG_DISABLE_GPU")
    names = ["reference", "hip", expected["backend"]]
    result = job_report(*[(1, train, flags, f"--out model --backend {name}") for name in names])
    assert [rank["backend"] for rank in result["ranks"]] == names
    assert result["weights_hash"] == expected["weights_hash"]


def test_signs_travel_five_to_a_byte(train):
    flags = "--population 4000 --steps 1 --estimator plain --fitness sign --exchange fitness"
    for rank in job_report((2, train, flags, "--out model"))["ranks"]:
        # The signs, their length, and the rank's report.
        assert rank["bytes_sent_per_step"] == math.ceil(rank["members"] / 10) + 4 + 80


def test_ranks_on_the_same_cores_divide_them(train):
    flags = train.replace("--threads 1", "--steps 0")
    whole = alone(flags, "")["threads"]
    for rank in job_report((2, flags, "--out model"))["ranks"]:
        assert rank["threads"] == max(whole // 2, 1)


@pytest.mark.parametrize(
    ("odd", "status", "cause"),
    [
        ("--lr 0.5", FAILURE, r"rank 2 on \S+ has lr 0.5, but rank 0 on \S+ has 1: "),
        ("text.txt", FAILURE, r"rank 2 on \S+ has corpus fingerprint "),
        ("--valid text.txt", FAILURE, r"rank 2 on \S+ has held-out fingerprint "),
        ("missing.txt", FAILURE, r"rank 2 on \S+: missing.txt: "),
        ("--unknown", USAGE, r"rank 2 on \S+: .*--unknown"),
        ("-", USAGE, r"rank 2 on \S+: only one rank could read standard input"),
    ],
)
def test_one_odd_rank_ends_all_with_one_line(train, odd, status, cause):
    result = run_job((2, train, "--out model"), (1, train, "--out model", odd))
    lines = re.findall(r"^egg: (.*)", result.stderr, re.MULTILINE)
    assert len(lines) == 1, result.stderr
    assert re.match(cause, lines[0])
    assert result.returncode == status
    assert not Path("model").exists()


@pytest.mark.parametrize("seed", range(KILLS))
def test_the_same_weights_after_a_kill(train, start_job, seed):
    require_ulfm()
    chooser = random.Random(seed)
    victim = seed % 3
    flags = f"{LONG} --save-every 20 --model {'transformer' if seed % 4 == 3 else 'gru'}"
    running = start_job(3, train, flags, flags=ULFM)
    running.signal_at(chooser.randrange(150), victim, signal.SIGKILL)
    status, output, errors = running.finish()
    assert status == 0, errors
    assert re.search(rf"rank {victim} on \S+ has died; ranks left: 2", errors)
    assert json.loads(output)["ranks_lost"] == 1
    alone(train, flags)
    assert Path("model").read_bytes() == Path("alone").read_bytes()
    steps = [int(row["step"]) for row in log_rows("log")]
    assert steps == list(range(1, 301))


def assert_silence_ended(running, rank, train, saved):
    """The job names the rank, and leaves a checkpoint from which the run goes on exactly."""
    _, _, errors = running.finish()
    (line,) = re.findall(r"^egg: (?!warning)(.*)", errors, re.MULTILINE)
    assert re.match(rf"rank {rank} on \S+ was silent for too long: ", line)
    deadline = time.monotonic() + PATIENCE
    while running.ranks():
        assert time.monotonic() < deadline
        time.sleep(0.1)
    (path,) = Path().glob(saved)
    assert f"saved {path} " in errors.replace("./", "")
    assert 20 <= Checkpoint.read(path).step < 300
    resumed = report(train.removesuffix("--json"), LONG, "--resume", path, "--out resumed")
    assert resumed["weights_hash"] == alone(train, LONG)["weights_hash"]


@pytest.mark.parametrize("victim", [0, 2])
def test_a_stopped_rank_ends_the_job_by_name_and_the_run_is_saved(train, start_job, victim):
    running = start_job(3, train, LONG, "--rank-timeout 4")
    running.signal_at(20, victim, signal.SIGSTOP)
    assert_silence_ended(running, victim, train, "model")
    assert running.process.returncode == FAILURE


def test_a_rank_may_fall_silent_after_another_has_died(train, start_job):
    require_ulfm()
    running = start_job(4, train, LONG, "--rank-timeout 4", flags=ULFM)
    running.signal_at(5, 0, signal.SIGKILL)
    running.signal_at(20, 2, signal.SIGSTOP)
    assert_silence_ended(running, 2, train, "model")


def test_ranks_without_a_quorum_save_under_another_name(train, start_job):
    running = start_job(2, train, LONG, "--rank-timeout 4")
    running.signal_at(20, 0, signal.SIGSTOP)
    assert_silence_ended(running, 0, train, "model.rescued-*-1.safetensors")
    assert not Path("model").exists()


def test_a_rank_that_comes_to_lead_spares_another_file_under_the_logs_name(train, start_job):
    require_ulfm()
    running = start_job(2, train.replace("--force", ""), "--population 1024", flags=ULFM)
    running.signal_at(5, 0, signal.SIGSTOP)
    write("notes", b"someone's notes").replace("log")
    os.kill(running.ranks()[0], signal.SIGKILL)
    _, _, errors = running.finish()
    assert "--log exists already" in errors
    assert Path("log").read_bytes() == b"someone's notes"
    assert Checkpoint.read("model").step >= 5


def test_a_rank_that_comes_to_lead_keeps_other_runs_out(train, start_job):
    require_ulfm()
    running = start_job(2, train, "--population 1024", flags=ULFM)
    running.signal_at(5, 0, signal.SIGKILL)
    running.wait_for_step(Path("log").read_text().count("\n") + 3)
    for outputs in ("--out model", "--out other --log log"):
        assert b"another run is writing" in run(train, "--steps 1", outputs).stderr


def test_without_ulfm_a_kill_leaves_a_whole_checkpoint(train, start_job):
    running = start_job(2, train, LONG, "--save-every 1")
    running.signal_at(10, 0, signal.SIGKILL)
    assert running.finish()[0] != 0
    assert 9 <= Checkpoint.read("model").step < 300
    resumed = job_report((3, train, LONG, "--resume model"))
    assert resumed["weights_hash"] == alone(train, LONG)["weights_hash"]


def test_sigterm_to_any_rank_saves_first(train, start_job):
    running = start_job(3, train, "--population 1024")
    running.signal_at(5, 2, signal.SIGTERM)
    status, output, _ = running.finish()
    assert status == 128 + signal.SIGTERM
    steps = json.loads(output)["steps"]
    alone(train, f"--population 1024 --steps {steps}")
    assert Path("model").read_bytes() == Path("alone").read_bytes()


def test_the_example_gives_one_result_on_any_number_of_ranks():
    example = program("EGG_MPI_EXAMPLE")
    expected = subprocess.check_output([example], timeout=PATIENCE)
    assert subprocess.check_output([*launcher(), "-n", "3", example], timeout=PATIENCE) == expected


def test_a_launcher_that_this_egg_cannot_join_is_refused(train, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "4")
    has_mpi = "EGG_MPIEXEC" in os.environ
    if has_mpi and not open_mpi_version():
        pytest.skip("this MPI would take the variable for its own launcher's")
    cause = "MPI joined none of them" if has_mpi else "built without MPI"
    assert_refused(FAILURE, f"started 4 processes, but .*{cause}", train, "--steps 1 --out model")
    monkeypatch.setenv("EGG_DISABLE_MPI", "1")
    assert alone(train, "--steps 1")["steps"] == 1


def test_ranks_join_under_a_launcher_that_names_only_their_rank(train):
    if not open_mpi_version():
        pytest.skip("this hides Open MPI's own variables, which leaves PMIX_RANK")
    hidden = ["env", "-u", "OMPI_COMM_WORLD_SIZE", "-u", "OMPI_COMM_WORLD_RANK"]
    for count in (1, 2):
        words = [*launcher(), "-n", str(count), *hidden, *command(train, "--steps 1 --out model")]
        result = json.loads(subprocess.check_output(words, timeout=PATIENCE))
        assert len(result.get("ranks", [0])) == count


def test_a_later_rank_that_finds_no_others_is_refused(train, monkeypatch):
    monkeypatch.setenv("PALS_RANKID", "2")
    assert_refused(FAILURE, "started at least 3 processes", train, "--steps 1 --out model")
