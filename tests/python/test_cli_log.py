"""The log of egg train, in one run and across resumes."""

from pathlib import Path

import pytest
from support import (
    TINY,
    log_rows,
    output,
    report,
    write,
)


def test_the_log_has_a_row_for_each_step_and_continues_on_resume(text):
    result = report("train", text, TINY, "--steps 6 --out whole --log log.csv")
    whole = log_rows()
    counts = [(int(row["step"]), int(row["member_tokens"])) for row in whole]
    assert counts == [(step, step * 4 * 8) for step in range(1, 7)]
    last = float(whole[-1]["validation_bits_per_byte"])
    assert last == pytest.approx(result["validation_bits_per_byte"], abs=1e-5)

    output("train", text, TINY, "--steps 2 --out parts --log log.csv --force")
    output("train", text, TINY, "--steps 6 --resume parts --log log.csv")
    for key in ("step", "member_tokens", "train_bits_per_byte"):
        assert [row[key] for row in log_rows()] == [row[key] for row in whole]


def test_a_resumed_log_continues_the_clock(text):
    output("train", text, TINY, "--steps 1 --out saved")
    output("train", text, TINY, "--steps 2 --out lost --log log.csv")
    header = Path("log.csv").read_text().splitlines()[0]
    one, two = [row["train_bits_per_byte"] for row in log_rows()]
    write("log.csv", f"{header}\n1,5000.5,32,9,{one},\n2,9000,64,9,{two},\n".encode())
    output("train", text, TINY, "--steps 3 --resume saved --log log.csv")
    first, *later = [float(row["seconds"]) for row in log_rows()]
    assert first == 5000.5
    assert first <= later[0] <= later[1] < 9000


def test_the_log_repeats_no_step_after_resuming_from_an_earlier_save(text):
    """A crash leaves a log that is ahead of the checkpoint."""
    output("train", text, TINY, "--steps 2 --out saved --log log.csv")
    output("train", text, TINY, "--steps 4 --resume saved --out lost --log log.csv")
    output("train", text, TINY, "--steps 5 --resume saved --log log.csv")
    assert [int(row["step"]) for row in log_rows()] == [1, 2, 3, 4, 5]
