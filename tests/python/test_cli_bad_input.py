"""Bad input gets one line that names the cause, a status of 1 or 2, and harms no file.

No training here has a step limit, so a check that came only after the work would never be reached.
"""

import ctypes
import gzip
import io
import lzma
import os
import re
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import documented
import pytest
from safetensors.numpy import save_file
from support import (
    FAILURE,
    PATIENCE,
    TINY,
    USAGE,
    Checkpoint,
    assert_refused,
    files_here,
    prose,
    report,
    trained,
    write,
    zstd,
)

TRAIN = f"train {TINY}"
needs_dev_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")


@pytest.fixture
def model(text):
    trained("model", text, "--preset tiny --steps 2")
    return Path("model")


def flipped(content, position):
    changed = bytearray(content)
    changed[position] ^= 1
    return bytes(changed)


def zipped(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("text.txt", content)
    return archive.getvalue()


def test_no_corpus():
    assert_refused(FAILURE, r"input\.txt", TRAIN)
    assert_refused(FAILURE, "absent: .*No such file", TRAIN, "absent")
    assert_refused(FAILURE, r"two\\x0alines: .*No such file", TRAIN, Path("two\nlines"))
    Path("link").symlink_to("absent")
    assert_refused(FAILURE, "link: .*No such file", TRAIN, "link")


def test_an_empty_or_short_corpus():
    Path("folder").mkdir()
    assert_refused(FAILURE, "folder: .*(empty|no file)", TRAIN, "folder")
    assert_refused(FAILURE, "standard input: .*empty", TRAIN, "-", input=b"")
    assert_refused(FAILURE, "one: .*too short", TRAIN, write("one", b"a"))
    assert_refused(FAILURE, "few: .*too short", TRAIN, write("few", prose(500)), "--tokens 1000")


BAD_TEXTS = {
    "empty": (lambda _: b"", "empty"),
    "empty zstd": (lambda _: zstd(b""), "empty"),
    "zstd cut in its signature": (lambda text: zstd(text)[:3], "truncated|corrupt"),
    "zstd cut in half": (lambda text: zstd(text)[: len(zstd(text)) // 2], "truncated"),
    "zstd without its last byte": (lambda text: zstd(text)[:-1], "truncated"),
    "zstd with a second frame cut": (lambda text: zstd(text) + zstd(text)[:40], "truncated"),
    "zstd with a wrong signature": (lambda text: flipped(zstd(text), 0), "corrupt"),
    "zstd with a wrong byte": (lambda text: flipped(zstd(text), 1000), "corrupt"),
    "zstd with a wrong checksum": (lambda text: flipped(zstd(text), -1), "corrupt"),
    "zstd and then text": (lambda text: zstd(text) + text, "corrupt"),
    "gzip": (gzip.compress, "gzip"),
    "xz": (lzma.compress, "xz"),
    "zip": (zipped, r"\bzip"),
}


@pytest.mark.parametrize("kind", BAD_TEXTS)
def test_a_bad_text(text, model, kind):
    spoil, cause = BAD_TEXTS[kind]
    bad = write("bad.zst" if "zstd" in kind else "bad.txt", spoil(prose(300_000)))
    for arguments in ([TRAIN, bad], [TRAIN, text, "--valid", bad], ["eval", model, bad]):
        assert_refused(FAILURE, f"{bad}: .*({cause})", *arguments)
    if cause != "empty":
        assert_refused(FAILURE, f"{bad}: .*({cause})", TRAIN, text, bad)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--population 7", "population.*even"),
        ("--population 0", "population is 0"),
        ("--population -2", "population.*-2"),
        ("--population 1000000000000", "population is 1000000000000"),
        ("--population 99999999999999999999999", "population"),
        ("--population many", "population.*many"),
        ("--group 3", "group.*even"),
        ("--width 40", "width.*16"),
        ("--layers 257", "layers is 257"),
        ("--tokens 0", "tokens is 0"),
        ("--rank 0", "rank is 0"),
        ("--sigma nan", "sigma"),
        ("--lr -1", "lr"),
        ("--alpha 2", "alpha"),
        ("--seconds -1", "seconds"),
        ("--save-every 0", "save-every"),
        ("--threads 0", "threads"),
        ("--noise pink", "noise.*pink.*gaussian"),
        ("--preset huge", "huge.*small"),
        ("--backend abacus", "abacus.*reference"),
        ("--colour", "--colour"),
    ],
)
def test_a_bad_option(text, flags, cause):
    assert_refused(USAGE, cause, "train", text, flags)


def test_wrong_usage(model):
    assert_refused(USAGE, "no command")
    assert_refused(USAGE, "hatch.*not a command", "hatch")
    assert_refused(USAGE, "PATH", "eval", model)
    assert_refused(USAGE, "temperature", "sample", model, "--temperature -1")
    assert_refused(USAGE, "min-p", "sample", model, "--min-p 2")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"widht = 32\n", "widht"),
        (b"width = wide\n", "width"),
        (b"population = 7\n", "population"),
        (b"lr = 0.5\nseed = 1\nlr = 0.25\n", "line 3 .*'lr'"),
        (b"[train]\nlr = 1\n", "'train' is not a string"),
        (b"lr = [1, 2]\n", "lr"),
        (b"out = 2026-01-01\n", "dates in quotes"),
        ("lr = 1\n".encode("utf-16"), "save it as UTF-8"),
        (b"lr = " + b"[" * 100_000, "nested"),
        (b"a." * 400_000 + b"a = 1", "10,000 dots"),
        (b"a." * 10_000 + b"a = 1", "'a' is not a string"),
        (b"#" * 2**21, "larger than 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_file(text, content, cause):
    assert_refused(USAGE, cause, TRAIN, text, "--config", write("run.toml", content))


def test_a_config_file_that_cannot_be_read(text):
    assert_refused(FAILURE, "absent.toml", TRAIN, text, "--config absent.toml")


def test_a_size_that_cannot_fit(text):
    # The recurrent states alone take 2^24 * 1024 * 64 bytes.
    size = "--population 16777216 --width 1024 --layers 64"
    assert_refused(FAILURE, r"needs 1\.\d TiB of memory", TRAIN, text, size)


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("absent/model", "does not exist"),
        ("text.txt/model", "Not a directory"),
        ("folder", "folder"),
        ("pipe", "not a regular file"),
        ("n" * 300, "too long"),
    ],
    ids=lambda value: value[:20],
)
def test_an_output_that_cannot_be_a_file(text, out, cause):
    Path("folder").mkdir()
    os.mkfifo("pipe")
    assert_refused(FAILURE, f"{out}: .*{cause}", TRAIN, text, "--force --out", out)


def obey_permissions():
    """Makes a child of root subject to permission bits, like anyone else."""
    if os.geteuid() == 0 and sys.platform == "linux":
        pr_capbset_drop, cap_dac_override = 24, 1
        ctypes.CDLL(None).prctl(pr_capbset_drop, ctypes.c_ulong(cap_dac_override))


@pytest.mark.parametrize(("locked", "out"), [("folder", "folder/model"), ("model", "model")])
def test_an_output_without_permission(text, model, locked, out):
    Path("folder").mkdir()
    Path(locked).chmod(0o555)
    if subprocess.call(["test", "-w", locked], preexec_fn=obey_permissions) == 0:
        pytest.skip("this user can write anywhere, and cannot give that up")
    arguments = [TRAIN, text, "--force --out", out]
    assert_refused(FAILURE, f"{out}: .*Permission denied", *arguments, preexec_fn=obey_permissions)


@pytest.mark.parametrize("flag", ["--out", "--log"])
@pytest.mark.parametrize(
    "target", ["text.txt", "books/../text.txt", "soft", "hard", "books/a", "valid", "run.toml"]
)
def test_an_output_that_is_an_input(text, flag, target):
    write("books/a", prose(300))
    Path("soft").symlink_to(text)
    Path("hard").hardlink_to(text)
    inputs = [text, "books", "--valid", write("valid", b"held out")]
    inputs += ["--config", write("run.toml", b"seed = 1\n")]
    out = "--out new" if flag == "--log" else ""
    assert_refused(
        FAILURE, f"{target}: {flag} .*input", TRAIN, inputs, out, "--force", flag, target
    )


def test_an_output_that_is_standard_input(text):
    with text.open("rb") as file:
        assert_refused(FAILURE, "--out .*input", TRAIN, "- --force --out", text, stdin=file)


def test_an_output_that_exists(text, model):
    other = write("other", model.read_bytes())
    assert_refused(FAILURE, "model: .*exists.*--force", TRAIN, text, "--out", model)
    assert_refused(FAILURE, "model: .*exists", TRAIN, text, "--resume", other, "--out", model)
    assert_refused(FAILURE, "model: --log exists", TRAIN, text, "--out new --log", model)
    assert_refused(FAILURE, "model: --log", TRAIN, text, "--force --resume", model, "--log", model)


def test_a_refused_run_leaves_no_checkpoints_folder(text):
    assert_refused(FAILURE, "absent/log.csv: .*does not exist", TRAIN, text, "--log absent/log.csv")


def assert_no_command_loads(text, path, cause):
    for arguments in (["info", path], ["eval", path, text], ["sample", path]):
        assert_refused(FAILURE, f"{path}: .*({cause})", *arguments)
    assert_refused(FAILURE, f"{path}: .*({cause})", "train", text, "--resume", path)


BAD_CHECKPOINTS = {
    "empty": (lambda _: b"", "truncated|empty|too short"),
    "cut in its header": (lambda content: content[:100], "truncated"),
    "without its last byte": (lambda content: content[:-1], "truncated"),
    "with a byte added": (lambda content: content + b"\0", "corrupt"),
    "with another weight": (lambda content: flipped(content, len(content) // 2), "checksum"),
    "with another last byte": (lambda content: flipped(content, -1), "checksum"),
    "with another step": (lambda content: content.replace(b'p":"2"', b'p":"3"'), "checksum"),
    "text": (lambda _: prose(1000), "not a"),
}


@pytest.mark.parametrize("kind", BAD_CHECKPOINTS)
def test_a_damaged_checkpoint(text, model, kind):
    spoil, cause = BAD_CHECKPOINTS[kind]
    assert_no_command_loads(text, write("bad", spoil(model.read_bytes())), cause)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("format_version", "999", "newer"),
        ("numerics_version", "999", "newer"),
        ("format", "pt", "not an egg checkpoint"),
        ("options", "{", "options"),
    ],
)
def test_a_checkpoint_from_another_program(text, model, key, value, cause):
    other = Checkpoint.read(model)
    other.metadata[key] = value
    other.metadata["checksum"] = documented.checksum(other)
    save_file(other.tensors, "other", other.metadata)
    assert_no_command_loads(text, "other", cause)


def test_a_missing_checkpoint(text):
    assert_no_command_loads(text, "absent", "No such file")


@pytest.mark.parametrize(
    "flags", ["--width 64", "--population 8", "--seed 1", "--sigma 0.77", "--preset paper"]
)
def test_resuming_with_other_options(text, model, flags):
    cause = f"model was trained with .*{flags.split()[0]}"
    assert_refused(USAGE, cause, "train", text, "--resume", model, flags)


def test_resuming_on_another_text(text, model):
    other = write("other", flipped(text.read_bytes(), 100))
    assert_refused(FAILURE, "model: .*another corpus", TRAIN, other, "--resume", model)


@pytest.mark.parametrize("flags", ["--out new", "--out model --force", "--resume model"])
def test_a_disk_that_is_full_at_the_start(text, model, flags):
    room = model.stat().st_size - 1

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    assert_refused(FAILURE, "(new|model): .*too large", TRAIN, text, flags, preexec_fn=limit)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="this needs prlimit")
def test_a_disk_that_fills_during_training(text, start):
    process = start(TRAIN, text, "--out model --save-every 1", until="model")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (5000, 5000))
    _, progress = process.communicate(timeout=PATIENCE)
    assert process.returncode == FAILURE
    (message,) = re.findall("^egg: .*", progress.decode(), re.MULTILINE)
    assert re.search("model: .*too large", message)
    assert report("info model")["steps"] > 0
    assert set(files_here()) == {text, Path("model")}


def test_a_new_run_keeps_an_earlier_log(text):
    report("train", text, "--preset tiny --steps 3 --out first --log log.csv")
    assert_refused(FAILURE, "log.csv: --log exists", TRAIN, text, "--out new --log log.csv")


@pytest.mark.parametrize("name", ["lr", "seconds", "population"])
def test_an_empty_number(text, name):
    assert_refused(
        USAGE, name, TRAIN, text, "--config", write("empty.toml", f'{name} = ""'.encode())
    )


@needs_dev_full
def test_a_log_on_a_full_disk(text):
    assert_refused(FAILURE, "/dev/full: .*No space", TRAIN, text, "--out new --log /dev/full")


@needs_dev_full
@pytest.mark.parametrize(
    "arguments",
    [
        "info",
        "eval model text.txt --json",
        "sample model --length 9000",
        "parity --trace",
        "--help",
    ],
)
def test_standard_output_on_a_full_disk(model, arguments):
    with Path("/dev/full").open("wb") as full:
        assert_refused(FAILURE, "standard output", arguments, stdout=full)
