"""The default run: n-gram tables, the presets that flags lead to, --init, and the 5-gram."""

import random
import re
from pathlib import Path

import pytest
from support import (
    FAILURE,
    USAGE,
    assert_refused,
    log_rows,
    output,
    prose,
    report,
    run,
    trained,
    write,
)

BRIEF = "--population 64"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {"estimator": "nodes", "ngrams": 8, "layers": 0}),
        ("--model transformer", {"estimator": "nodes", "ngrams": 8, "layers": 1}),
        ("--ngrams 0", {"estimator": "nodes", "ngrams": 0, "layers": 1}),
        ("--ngrams 0 --model transformer", {"estimator": "nodes", "ngrams": 0, "layers": 1}),
        ("--ngrams 3 --layers 2", {"estimator": "nodes", "ngrams": 3, "layers": 2}),
        ("--estimator rows", {"estimator": "rows", "ngrams": 0, "width": 64}),
        ("--fitness sign", {"estimator": "projected", "ngrams": 0, "width": 64}),
        ("--int8-logits", {"estimator": "projected", "ngrams": 0}),
        ("--optimizer adamw --rank 1", {"estimator": "nodes", "ngrams": 8}),
        ("--ngrams 4 --optimizer sgd", {"estimator": "nodes", "ngrams": 4}),
        ("--estimator nodes --optimizer sgd", {"estimator": "nodes", "optimizer": "sgd"}),
        ("--preset tiny --ngrams 3", {"estimator": "projected", "ngrams": 3}),
    ],
)
def test_flags_start_from_the_preset_that_suits_them(text, flags, expected):
    model = trained("model", text, BRIEF, flags, "--steps 2")
    assert {name: model.options[name] for name in expected} == expected
    tables = [name for name in model.tensors if name.startswith("ngrams.")]
    assert len(tables) == max(expected.get("ngrams", 8) - 1, 0)
    assert all(model.tensors[name].any() for name in tables)
    output("train", text, "--resume model --steps 3", BRIEF, flags)
    assert len(output("sample model --length 20 --raw")) == 20


def test_a_run_that_only_memorises_leaves_its_best_checkpoint():
    """Its training loss falls all the while, and it may end before the first check is due."""
    noise = write("noise", random.Random(0).randbytes(8000))
    result = report("train", noise, "--steps 100 --out model")
    other = write("other", random.Random(1).randbytes(4000))
    assert result["validation_bits_per_byte"] >= 7.98
    assert 7.98 <= report("eval", result["best_checkpoint"], other)["bits_per_byte"] < 8.6


def test_a_default_run_resumes_to_the_same_file(text):
    output("train", text, "--steps 6 --threads 2 --out whole")
    output("train", text, "--steps 3 --threads 1 --out halves")
    output("train", text, "--steps 6 --threads 3 --resume halves --preset small")
    assert Path("whole").read_bytes() == Path("halves").read_bytes()


def test_a_default_run_writes_words(text):
    output("train", text, "--steps 150 --out model")
    words = output("sample model --length 300").decode().split()[1:-1]
    known = set(text.read_text(errors="ignore").split())
    assert sum(word in known for word in words) > 0.85 * len(words)


def test_init_carries_a_model_on_after_an_added_line(text):
    held_out = write("held-out.txt", prose(2000, 5))
    first = report("train", text, "--valid", held_out, BRIEF, "--steps 60 --out first")
    write(text, text.read_bytes() + b"One more line.\n")
    assert_refused(FAILURE, "another corpus.*--init", "train", text, "--resume first --out second")

    same = report("train", text, "--valid", held_out, "--init first --steps 0 --out same")
    assert same["validation_bits_per_byte"] == first["validation_bits_per_byte"]
    second = trained("second", text, "--valid", held_out, "--init first --lr 0.2 --steps 20")
    assert (second.step, second.options["lr"], second.options["population"]) == (20, 0.2, 64)
    assert report("eval second", held_out)["bits_per_byte"] < first["validation_bits_per_byte"]
    output("train", text, "--valid", held_out, "--resume second --steps 21")


def test_init_makes_another_run_than_the_same_options_do_alone(text):
    output("train", text, BRIEF, "--steps 2 --out first --log first.csv")
    output("train", text, "--init first --steps 2 --out second --log second.csv")
    resume = ["train", text, "--resume second --steps 3 --log"]
    assert_refused(FAILURE, "another run's log", *resume, "first.csv")
    output(*resume, "second.csv")
    output("train", text, "--resume second --steps 4 --log second.csv")


def test_init_keeps_the_architecture_under_a_preset(text):
    trained("first", text, "--preset tiny --steps 1")
    options = trained("second", text, "--init first --preset small --steps 1").options
    assert (options["layers"], options["ngrams"], options["estimator"]) == (2, 0, "nodes")


@pytest.mark.parametrize(
    ("status", "cause", "flags"),
    [
        (USAGE, "have width 32, not 64", "--init first --width 64"),
        (USAGE, "have ngrams 8, not 4", "--init first --ngrams 4"),
        (USAGE, "excludes", "--init first --resume first"),
        (FAILURE, "first.*--out", "--init first --out first --force"),
        (FAILURE, "absent", "--init absent"),
        (USAGE, "ngrams is 1", "--ngrams 1"),
        (USAGE, "ngrams is 17", "--ngrams 17"),
        (USAGE, "ngram-rows", "--ngram-rows 5"),
        (USAGE, "draws", "--draws 0"),
        (USAGE, "discount", "--discount 1"),
        (USAGE, "unclipped logits", "--estimator nodes --int8-logits"),
        (USAGE, "no rank", "--estimator nodes --rank 2"),
    ],
)
def test_bad_requests_are_refused(text, status, cause, flags):
    trained("first", text, BRIEF, "--steps 0")
    assert_refused(status, cause, "train", text, "--steps 1", flags)


def test_the_five_gram_is_in_the_introduction_the_log_and_the_chart(text):
    result = run("train", text, BRIEF, "--steps 3 --out model --log log.csv")
    scores = re.search(rb"bigram ([\d.]+), Kneser-Ney 5-gram ([\d.]+) bits", result.stderr)
    bigram, five_gram = map(float, scores.groups())
    assert five_gram < bigram
    logged = [float(row["five_gram"]) for row in log_rows()]
    assert logged == pytest.approx([five_gram] * 3, abs=1e-3)
    output("report --log log.csv --html page.html")
    assert Path("page.html").read_text().count("Kneser-Ney 5-gram") == 2


def test_the_score_of_a_run_that_gets_worse_is_that_of_its_last_step(text):
    held_out = write("held-out.txt", prose(2000, 5))
    output("train", text, BRIEF, "--steps 60 --out good")
    result = run("train", text, "--valid", held_out, "--init good --lr 128 --steps 30 --out bad")
    last = report("eval bad", held_out)["bits_per_byte"]
    best = report("eval bad.best.safetensors", held_out)["bits_per_byte"]
    assert best < last - 0.1
    *_, score, kept = result.stderr.decode().splitlines()
    assert f"{last:.4f} held-out" in score
    assert "bad.best.safetensors" in kept
    assert f"{best:.4f}" not in kept
