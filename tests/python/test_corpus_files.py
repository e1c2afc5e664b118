"""Which files `egg train` reads, and that it keeps reading what they held at the start."""

import os
import shutil
import signal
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
    output,
    prose,
    report,
    run,
    trained,
    write,
    zstd,
)


def weights_hash(*arguments, steps=3, **how):
    return report("train", *arguments, TINY, "--steps", steps, **how)["weights_hash"]


def test_held_out_text_is_not_trained_on_under_any_name():
    train, held = write("data/train", prose(900)), write("data/held/out", prose(400, seed=1))
    Path("data/soft").symlink_to("held/out")
    Path("data/hard").hardlink_to(held)
    write("data/copy", held.read_bytes())
    write("data/packed", zstd(held.read_bytes()))
    expected = weights_hash(train, "--valid", held)
    for valid in (held, "data/held", "data/soft", "data/packed"):
        assert weights_hash("data --valid", valid) == expected
    assert weights_hash("data --valid -", input=held.read_bytes()) == expected
    assert weights_hash(sorted(Path("data").iterdir()), "--valid", held) == expected


def test_a_corpus_that_is_all_held_out():
    train = write("data/train", prose(900))
    for paths in ("data", train):
        assert_refused(FAILURE, "empty without .*held-out", "train", paths, "--valid data")
    asked_for = run("train", train, TINY, "--steps 1 --valid", train)
    assert asked_for.returncode == 0
    assert b"trains on held-out text" in asked_for.stderr


def test_a_runs_own_files_never_join_the_folder(text):
    expected = weights_hash(".")
    assert weights_hash(". --out model --log first.csv") == expected
    shutil.copy("model", "renamed.txt")
    Path("latest").symlink_to("model")
    Path("second.csv").touch()
    assert weights_hash(". --out model --force --log second.csv") == expected
    with write("nohup.out", b"what an earlier run has printed").open("ab") as printed:
        resumed = weights_hash(". --resume model --log second.csv", steps=5, stderr=printed)
    assert resumed == weights_hash(text, steps=5)


def test_what_egg_has_printed_never_joins_the_folder(text):
    first = run("train .", TINY, "--steps 3 --out model --log log.csv --json")
    write("run.log", first.stderr)
    write("slurm.out", b"Loading modules\n" + first.stderr + first.stdout)
    write("result.json", first.stdout)
    write("failed.log", run("train absent").stderr)
    write("score", output("eval model", text))
    write("slow score", b"scored 41%  0:02 left\n")
    write("score.json", output("eval model --json", text))
    write("table", output("report --log log.csv --html page.html --markdown page.md"))
    assert weights_hash(". --resume model", steps=5) == weights_hash(text, steps=5)
    write("manual.md", b"```\n" + first.stderr)
    write("recipe", b"egg: two, size: large\nflour: a cup\n")
    assert report("train . --steps 0", TINY)["files"] == 3


def test_a_glob_leaves_out_what_egg_wrote(text):
    flags = "--out model --log log.csv --force"
    expected = weights_hash(text, flags)
    assert weights_hash(sorted(Path().iterdir()), flags) == expected
    assert weights_hash(sorted(Path().iterdir()), "--out other") == expected
    assert_refused(FAILURE, "log.csv: .*training log", "train log.csv")
    assert_refused(FAILURE, "model: .*checkpoint", "train model")


def test_another_corpus_names_the_new_files(text):
    weights_hash(". --out model")
    later = Path("model").stat().st_mtime + 10
    os.utime(write("notes", b"new"), (later, later))
    assert_refused(FAILURE, r"another corpus \(./notes changed", "train . --resume model")
    os.utime("notes", (0, 0))
    assert_refused(FAILURE, r"another corpus \(the newest .*notes", "train . --resume model")


def test_a_run_that_read_an_older_checkpoint_resumes_to_new_names():
    """As one of release 0.1.0 may have."""
    contents = [write("data/a", prose(900)).read_bytes()]
    held = write("held", prose(400, seed=1))
    old = trained("data/older", "data/a --preset tiny --steps 1")
    os.utime("data/older", (0, 0))
    old.metadata["corpus_fingerprint"] = documented.digest(
        [*contents, Path("data/older").read_bytes()]
    )
    old.metadata["checksum"] = documented.checksum(old)
    save_file(old.tensors, "data/1", old.metadata)
    for step in (2, 3, 4):
        flags = f"--resume data/{step - 1} --out data/{step} --log data/{step}.csv --steps {step}"
        result = run("train data --threads 1 --valid", held, flags)
        assert b"2 files" in result.stderr
        write(f"data/{step}.log", result.stderr)


def test_exclude_and_the_count_of_files():
    kept = [write(name, prose(500, seed)) for seed, name in enumerate(["data/a", "data/in/b"])]
    write("data/in/notes.md", b"notes")
    write("data/build/packed", b"\x1f\x8b\x08\x08 would be refused")
    Path("data/broken").symlink_to("absent")
    patterns = "--exclude *.md --exclude build --exclude data/broken"
    assert weights_hash("data", patterns) == weights_hash(kept)
    assert weights_hash(sorted(Path("data").iterdir()), patterns) == weights_hash(kept)
    config = write("run.toml", b'exclude = ["*.md", "b[ru]*", "dat*"]\n')
    assert b"text     2 files, " in run("train data --steps 0", TINY, "--config", config).stderr
    result = report("train data --steps 0", TINY, patterns, "--valid data/in/notes.md")
    assert (result["files"], result["validation_bytes"]) == (2, 5)
    assert_refused(FAILURE, "data: .*empty without excluded", "train data --exclude *")
    assert_refused(USAGE, "quote the pattern", "train data --exclude a.md b.md")


def test_a_run_that_read_every_file_of_its_folder_resumes():
    """As a checkpoint of release 0.1.0 has. Only its fingerprint tells which files those were."""
    contents = [prose(900), prose(900), prose(400, seed=1), "wide".encode("utf-16")]
    write("data/a", contents[0])
    Path("data/b").symlink_to("a")
    write("data/held", contents[2])
    write("data/wide", contents[3])
    old = trained("first", "data/a --valid data/held --preset tiny --steps 1")
    old.metadata["corpus_fingerprint"] = documented.digest(contents)
    old.metadata["checksum"] = documented.checksum(old)
    save_file(old.tensors, "data/model", old.metadata)
    for step in (2, 3):
        flags = f"--valid data/held --resume data/model --log data/log --steps {step}"
        result = run("train data", TINY, flags)
        assert b"4 files" in result.stderr
        assert b"trains on held-out text" in result.stderr
        assert Checkpoint.read("data/model").step == step
    write("data/new", b"more")
    assert_refused(FAILURE, "UTF-16", "train data --valid data/held --resume data/model")


def test_utf_16_is_refused_wherever_text_is_read(text):
    wide = write("books/wide", prose(900).decode(errors="ignore").encode("utf-16"))
    output("train", text, TINY, "--steps 0 --out model")
    for arguments in (["train books"], ["train", text, "--valid", wide], ["eval model", wide]):
        assert_refused(FAILURE, "wide: .*iconv -f UTF-16 -t UTF-8", *arguments)


def overwrite(path):
    with path.open("r+b") as file:
        file.write(prose(200_000, seed=1))


@pytest.mark.parametrize(
    "change", [overwrite, lambda path: os.truncate(path, 0)], ids=["edit", "cut"]
)
def test_a_corpus_that_changes_during_the_run(start, change):
    changing, same = write("changing", prose(200_000)), write("same", prose(200_000))
    process = start("train", changing, TINY, "--out model --save-every 1", until="model")
    change(changing)
    changed_at = report("info model")["steps"]
    while report("info model")["steps"] < changed_at + 3:
        assert process.poll() is None
    process.terminate()
    assert process.wait(PATIENCE) == 128 + signal.SIGTERM
    saved = report("info model")
    assert saved["weights_hash"] == weights_hash(same, steps=saved["steps"])
