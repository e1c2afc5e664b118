"""Other runs, failing disks and divergence cost `egg train` no checkpoint and no log."""

import csv
import json
import os
import re
import signal
import stat
import struct
import time
from pathlib import Path

import pytest
from support import (
    FAILURE,
    PATIENCE,
    TINY,
    Checkpoint,
    assert_refused,
    output,
    prose,
    report,
    run,
    write,
)

TRAIN = f"train text.txt {TINY}"
pytestmark = pytest.mark.usefixtures("text")


def hidden_files():
    return list(Path().rglob(".egg-*"))


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def said(process, pattern):
    """Waits for a line of standard error."""
    return next(found for line in process.stderr if (found := re.search(pattern, line.decode())))


def stop(process):
    process.terminate()
    printed, errors = process.communicate(timeout=PATIENCE)
    return json.loads(printed), errors.decode()


def logged_steps(name="log.csv"):
    with Path(name).open(newline="", encoding="utf-8-sig") as file:
        return [int(row["step"]) for row in csv.DictReader(file) if row["step"]]


def test_two_runs_share_no_output_under_any_name(start):
    first = start(TRAIN, "--out model --log log.csv --save-every 1000000000", until="log.csv")
    said(first, "Ctrl-C")
    Path("soft").symlink_to("model")
    Path("hard").hardlink_to("log.csv")
    for outputs in (
        "--out model",
        "--out soft",
        "--out log.csv",
        "--out other --log model",
        "--out other --log log.csv",
        "--out other --log hard",
    ):
        second = run(TRAIN, "--steps 1 --force", outputs)
        assert second.returncode == FAILURE
        assert b"another run is writing to it" in second.stderr
    first.terminate()
    assert first.wait(PATIENCE) == 128 + signal.SIGTERM
    assert logged_steps() == list(range(1, Checkpoint.read("model").step + 1))
    assert hidden_files() == []


def test_a_killed_run_blocks_nothing_and_its_files_are_cleared(start):
    killed = start(TRAIN, "--out model --log log.csv --save-every 1", until="model")
    assert b"another run" in run(TRAIN, "--resume model --steps 0").stderr
    killed.kill()
    killed.wait(PATIENCE)
    assert hidden_files()
    write(".egg-123.tmp", b"half of a save")
    step = Checkpoint.read("model").step + 1
    output(TRAIN, "--resume model --log log.csv --steps", step)
    assert logged_steps() == list(range(1, step + 1))
    assert hidden_files() == []


@pytest.mark.parametrize(
    "other", ["--seed 7", "--lr 8", "--population 8", "--average 0", "--decay-steps 400"]
)
@pytest.mark.parametrize(("saved", "logged"), [(3, 9), (3, 3), (3, 2), (0, 9)])
def test_resume_leaves_another_runs_log_alone(other, saved, logged):
    output(TRAIN, other, "--out other --log log.csv --steps", logged)
    output(TRAIN, "--out model --steps", saved)
    resume = [TRAIN, "--resume model --steps 5 --log log.csv"]
    assert_refused(FAILURE, "log.csv: .*another run's log", *resume)
    output(*resume, "--force")
    assert logged_steps() == list(range(saved + 1, 6))


def drop_run_column():
    """Leaves the log as release 0.1.0 wrote it."""
    return write(
        "log.csv", re.sub(rb",r\w+,[\w.]+\n", b"\n", Path("log.csv").read_bytes())
    ).read_bytes()


def test_a_log_that_names_no_run_is_replayed_and_loses_no_row():
    output(TRAIN, "--out other --log log.csv --steps 9")
    before = drop_run_column()
    output(TRAIN, "--out seeded --seed 7 --steps 3")
    assert_refused(FAILURE, "another run's log", TRAIN, "--resume seeded --steps 4 --log log.csv")
    output(TRAIN, "--out model --average 0 --steps 3")
    write("same", Path("model").read_bytes())
    resume = "train text.txt --resume model --log log.csv --steps"
    assert b"log.uncut.csv" in run(resume, 4).stderr
    output(resume, 5)
    assert logged_steps() == [1, 2, 3, 4, 5]
    assert {line.count(",") for line in Path("log.csv").read_text().splitlines()} == {5}
    assert [path.read_bytes() for path in Path().glob("log.uncut*")] == [before]
    assert b"log.uncut-2.csv" in run("train text.txt --resume same --log log.csv --steps 4").stderr


def test_a_log_that_names_no_run_is_not_continued_with_another_schedule():
    output(TRAIN, "--population 256 --out other --log log.csv --steps 10")
    drop_run_column()
    output(TRAIN, "--population 256 --out model --decay-steps 400 --steps 12")
    resume = "train text.txt --resume model --steps 14 --log log.csv"
    assert_refused(FAILURE, "another run's log", resume)


REPLACED = {
    "CRLF": lambda log: log.replace(b"\n", b"\r\n"),
    "stale": lambda log: b"".join(log.splitlines(keepends=True)[:2]),
    "empty": lambda _: b"",
    "notes": lambda _: b"someone's notes",
}


@pytest.mark.parametrize("kind", [*REPLACED, "deleted"])
@pytest.mark.parametrize("waits", [False, True])
def test_a_log_that_is_replaced_during_the_run(start, kind, waits):
    process = start(TRAIN, "--out model --log log.csv --json", until="log.csv")
    said(process, "^step \\d")
    log, old = Path("log.csv"), Path("log.csv").read_bytes()
    if kind == "deleted":
        log.unlink()
    else:
        write("saved", REPLACED[kind](old)).replace(log)
    continued = Path("log.rescued.csv") if kind == "notes" else log
    deadline = time.monotonic() + PATIENCE
    while waits and not (continued.exists() and continued.stat().st_size > 2 * len(old) + 200):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    result, _ = stop(process)
    assert logged_steps(continued) == list(range(1, result["steps"] + 1))
    assert len(set(re.findall(rb"\r\n?|\n", continued.read_bytes()))) == 1
    assert kind != "notes" or log.read_bytes() == b"someone's notes"


def test_resume_cuts_no_row_that_it_cannot_confirm():
    output(TRAIN, "--out early --steps 1")
    output(TRAIN, "--out model --steps 3")
    output(TRAIN, "--resume model --steps 5 --log log.csv")
    output(TRAIN, "--resume model --steps 6 --log log.csv")
    assert logged_steps() == [4, 5, 6]
    assert_refused(FAILURE, "another run's log", TRAIN, "--resume early --log log.csv")


SAVED_AGAIN = {
    "CRLF": lambda log: log.replace("\n", "\r\n"),
    "CR": lambda log: log.replace("\n", "\r"),
    "mark and quotes": lambda log: "\ufeff" + re.sub(r"[^,\n]+", r'"\g<0>"', log),
    "no last line end": lambda log: log.replace("\n", "\r\n").rstrip(),
    "rounded": lambda log: re.sub(r"\d+\.\d{5}", lambda bits: f"{float(bits[0]):.2f}", log),
    "blank row": lambda log: log + ",,,,,\n",
    "cut row": lambda log: log + "9,0.0",
}


@pytest.mark.parametrize("kind", SAVED_AGAIN)
@pytest.mark.parametrize("logged", [2, 4])
@pytest.mark.parametrize("names_run", [True, False])
def test_resume_continues_a_log_that_was_saved_again(kind, logged, names_run):
    output(TRAIN, "--out model --steps 2")
    output(TRAIN, "--out lost --log log.csv --steps", logged)
    if not names_run:
        drop_run_column()
    content = SAVED_AGAIN[kind](Path("log.csv").read_text()).encode()
    write("log.csv", content)
    output(TRAIN, "--resume model --steps 5 --log log.csv")
    continued = Path("log.csv").read_bytes()
    assert logged_steps() == [1, 2, 3, 4, 5]
    assert continued.splitlines()[:3] == content.splitlines()[:3]
    assert len(set(re.findall(rb"\r\n?|\n", continued))) == 1


def test_a_save_that_fails_goes_elsewhere(start):
    Path("out").mkdir()
    process = start(TRAIN, "--out out/model --save-every 1 --json", until="out/model")
    Path("out").rename("moved")
    rescued = Path(said(process, "does not exist.* saved as (.*) instead")[1])
    result, errors = stop(process)
    assert process.returncode == FAILURE
    assert re.search(
        f"^egg: out/model: .* saved as {re.escape(str(rescued))}", errors, re.MULTILINE
    )
    assert Path(result["checkpoint"]) == rescued
    assert rescued.parent.samefile(".")
    assert mode_of(rescued) == 0o600
    assert report("info", rescued)["weights_hash"] == result["weights_hash"]


def test_saves_return_to_a_folder_that_is_back(start):
    Path("out").mkdir()
    process = start(TRAIN, "--out out/model --save-every 1 --json", until="out/model")
    Path("out").rename("moved")
    rescued = Path(said(process, "saved as (.*) instead")[1])
    Path("out").mkdir()
    said(process, "can be saved again")
    assert b"another run" in run(TRAIN, "--out out/model --force --steps 0").stderr
    result, _ = stop(process)
    assert process.returncode == 128 + signal.SIGTERM
    assert Checkpoint.read("out/model").step == result["steps"]
    assert not rescued.exists()


def test_a_run_that_diverges_leaves_its_best_checkpoint():
    """The rate rises for as long as the run lasts."""
    held = write("held", prose(2000, seed=1))
    train = ["train text.txt --threads 1 --valid", held]
    rising = "--width 16 --population 128 --lr 128 --warmup-steps 2000 --decay-steps 0 --average 0"
    rising += " --preset pairs"
    good = report(*train, rising, "--steps 30 --out model.safetensors")
    Path("model.safetensors").chmod(0o600)
    before = Path("model.safetensors").read_bytes()
    write("model.best.safetensors", b"someone's")

    for steps in (400, 450):
        bad = report(*train, "--resume model.safetensors --steps", steps)
        assert bad["validation_bits_per_byte"] > good["validation_bits_per_byte"] + 1
        kept = Path("model.best-2.safetensors")
        assert report("eval", kept, held)["bits_per_byte"] <= good["validation_bits_per_byte"]
        assert bad.get("best_checkpoint", kept.name) == kept.name
    assert mode_of(kept) == 0o600
    assert Path("model.best.safetensors").read_bytes() == b"someone's"
    assert hidden_files() == []
    write("again", before)
    output(*train, "--resume again --steps", Checkpoint.read(kept).step)
    assert Path("again").read_bytes() == kept.read_bytes()


def test_a_run_that_diverges_before_its_first_timed_check():
    rising = "--width 16 --population 512 --lr 128 --warmup-steps 2000 --decay-steps 0"
    train = ["train text.txt --threads 1 --valid", write("held", prose(2000, seed=1)), rising]
    train.append("--preset pairs")
    untrained = report(*train, "--steps 0")["validation_bits_per_byte"]
    diverged = report(*train, "--steps 800 --out model")
    assert diverged["best_checkpoint"] == "model.best.safetensors"
    best = report("eval model.best.safetensors held")["bits_per_byte"]
    assert best < min(untrained, diverged["validation_bits_per_byte"]) - 0.5


@pytest.mark.parametrize("flags", ["--steps 1", "--steps 15", "--model transformer --steps 60"])
def test_a_run_that_diverges_at_once_keeps_step_0(flags):
    train = ["train text.txt --threads 1 --preset pairs --population 256 --lr 60", flags]
    assert report(*train, "--out model")["best_checkpoint"] == "model.best.safetensors"
    output(train[0], re.sub(r"\d+", "0", flags), "--out first")
    assert Path("model.best.safetensors").read_bytes() == Path("first").read_bytes()
    assert hidden_files() == []


def test_the_best_checkpoint_is_from_before_the_rise():
    rising = "--width 16 --population 512 --lr 128 --warmup-steps 2000 --decay-steps 0"
    train = ["train text.txt --threads 1 --valid", write("held", prose(2000, seed=1)), rising]
    train.append("--preset pairs")
    scores = [report(*train, "--steps", step)["validation_bits_per_byte"] for step in (32, 48, 80)]
    output(*train, "--steps 400 --out model")
    assert report("eval model.best.safetensors held")["bits_per_byte"] <= min(scores) * 1.01


def test_a_run_that_improves_leaves_one_file():
    output("train text.txt --threads 1 --population 512 --steps 1 --out model")
    assert "best_checkpoint" not in report("train text.txt --threads 1 --resume model --steps 20")
    assert {path.name for path in Path().iterdir()} == {"model", "text.txt"}


def test_a_resumed_private_checkpoint_stays_private():
    output(TRAIN, "--steps 1 --out model")
    Path("model").chmod(0o600)
    write("public", b"").chmod(0o644)
    for out in ("new", "public", "model"):
        output(TRAIN, "--resume model --steps 2 --force --out", out, umask=0o022)
        assert mode_of(out) == 0o600


def test_an_access_control_list_is_kept():
    """Without it, the mask that it shows as the group's bits would let the group in."""
    output(TRAIN, "--steps 1 --out model")
    anyone = 2**32 - 1
    entries = [(1, 6, anyone), (2, 4, 4321), (4, 0, anyone), (16, 4, anyone), (32, 0, anyone)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr("model", "system.posix_acl_access", acl)
    except (AttributeError, OSError):
        pytest.skip("this file system has no POSIX access control lists")
    for out in ("new", "model"):
        output(TRAIN, "--resume model --steps 2 --out", out, umask=0o022)
        assert os.getxattr(out, "system.posix_acl_access") == acl
