"""A run that is stopped by a signal resumes exactly."""

import json
import signal
import time

import pytest
from support import (
    PATIENCE,
    TINY,
    Checkpoint,
    log_rows,
    report,
    weights_hash,
)


def assert_resumes_exactly(text, step):
    flags = [text, TINY, "--steps", step + 3]
    assert report("train", *flags, "--resume model")["weights_hash"] == weights_hash(*flags)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_a_checkpoint(text, start, number, status):
    # Rows reach the log only once signals are watched, and no periodic save is ever due.
    flags = "--out model --log log.csv --save-every 1000000000 --json"
    process = start("train", text, TINY, flags, until="log.csv")
    while not log_rows():
        assert process.poll() is None
        time.sleep(0.002)
    process.send_signal(number)
    printed, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == status
    step = Checkpoint.read("model").step
    assert step == json.loads(printed)["steps"] == int(log_rows()[-1]["step"]) > 0
    assert_resumes_exactly(text, step)


@pytest.mark.parametrize("delay", [0, 0.003, 0.007, 0.013, 0.029, 0.061])
def test_a_kill_leaves_a_whole_checkpoint(text, start, delay):
    """A tiny step is much shorter than a save, so most kills land inside one."""
    process = start("train", text, TINY, "--out model --save-every 1", until="model")
    time.sleep(delay)
    process.kill()
    assert process.wait(PATIENCE) == -signal.SIGKILL
    assert_resumes_exactly(text, report("info model")["steps"])
