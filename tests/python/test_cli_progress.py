"""What the program shows while it works."""

import os
import re
import select
import struct

import pytest
from support import (
    PATIENCE,
    TINY,
    prose,
    run,
    trained,
    write,
)


@pytest.mark.parametrize("columns", [120, 30])
def test_the_live_line_on_a_terminal(text, start, columns):
    fcntl, termios = pytest.importorskip("fcntl"), pytest.importorskip("termios")
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    flags = "--seconds 1000 --out model --log log.csv"
    environment = os.environ | {"TERM": "xterm"}
    start("train", text, TINY, flags, until="log.csv", stderr=theirs, env=environment)
    os.close(theirs)
    # Each is erased by the next, with no newline between them.
    shown, live = b"", re.compile(rb"\x1b\[K(step \d+  [^\r\n]*)(?=\r\x1b\[K)")
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        while len(lines := live.findall(shown)) < 2:
            assert len(shown) < 3000
            assert select.select([terminal], [], [], PATIENCE)[0]
            shown += terminal.read(4096)
    assert max(map(len, lines)) < columns
    fields = rb"train [\d.]+ +held-out \S+ bits/byte +\S+ tok/s +[\d:]+ left \[[#.]+\]"
    assert bool(re.search(fields, lines[-1])) == (columns == 120)


def test_long_scoring_shows_its_progress(text, start):
    trained("model", text, "--population 2 --steps 0 --valid", write("short", b"held out"))
    long = write("long", prose(1 << 16) * 64)
    slow = "--backend reference --threads 1"
    for process in (
        start("eval model", long, slow, until="model"),
        start("train", text, "--resume model --steps 0 --valid", long, slow, until="model"),
    ):
        line = next(line for line in process.stderr if line.startswith(b"scored"))
        assert re.fullmatch(rb"scored \d\d?%  [\d:]+ left\n", line)
        process.kill()
    assert run("eval model short").stderr == b""
