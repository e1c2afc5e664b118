"""The transformer, which reads a token at a time, against NumPy on whole windows."""

import random

import documented
import pytest
from support import USAGE, assert_refused, output, report, run, trained, write
from test_numerics import FILES, assert_same_logits, assert_same_step, corpus_arguments, differing

SMALL = "--model transformer --width 32 --layers 2 --population 38 --tokens 7"
OPTIONS = [
    "--heads 1",
    "--heads 4 --rope-base 10000 --activation gelu",
    "--positions learned --activation relu",
    "--biases --embedding-mlp",
    "--tied-head",
    "--tied-head --estimator rows --positions learned --optimizer momentum",
    "--rescale-qkv --biases",
    "--rescale-residual --embedding-mlp --int8-logits --no-head-bias",
    "--transform walsh --transform-span 8 --optimizer threshold",
    "--transform ntt257 --transform-span 4 --optimizer adamw",
    "--transform ntt65537 --transform-span 2 --estimator plain --noise gaussian --rank 2",
    "--preset d-eggs --width 48 --heads 2",
]


@pytest.mark.parametrize("flags", OPTIONS)
def test_first_weights_a_step_and_logits_past_the_window(flags):
    size = SMALL.replace("--width 32", "") if "--width" in flags else SMALL
    size += "" if "--preset" in flags else " --preset pairs"
    start = trained("start", corpus_arguments(), size, flags, "--steps 0")
    expected = documented.first_weights(start.options, b"".join(FILES))
    assert differing({name: start.tensors[name] for name in expected}, expected) == []
    assert documented.weights_hash(start) == report("info start")["weights_hash"]

    before = trained("before", corpus_arguments(), "--resume start --steps 3")
    after = trained("after", corpus_arguments(), "--resume before --steps 4")
    assert_same_step(before, after)
    assert_same_logits(after, "after")
    straight = trained("straight", corpus_arguments(), size, flags, "--steps 4")
    assert differing(straight.tensors, after.tensors) == []


def test_random_bytes_cannot_be_predicted():
    """A leak of the target, through any option, would show as a score below 8."""
    noise = write("noise", random.Random(0).randbytes(200_000))
    flags = "--width 16 --population 512 --steps 300 --transform ntt65537 --embedding-mlp --biases"
    result = report("train --preset pairs --model transformer --threads 1 --out m", noise, flags)
    assert 7.98 <= result["validation_bits_per_byte"] < 8.2


def test_many_transform_tables_do_not_drown_the_embedding(text):
    def score(flags):
        """One seed alone moves it by 0.1."""
        train = "train --preset pairs --model transformer --threads 1 --force --out m"
        size = "--width 16 --population 512 --tokens 8 --steps 300"
        results = [report(train, text, size, flags, f"--seed {seed}") for seed in range(3)]
        return sum(result["validation_bits_per_byte"] for result in results) / 3

    assert score("--transform ntt65537 --transform-span 16") < score("--transform none") + 0.1


def copying_task(lines, seed):
    """Each line is eight random letters out of four, and then the same again."""
    chooser = random.Random(seed)
    return b"".join(bytes(chooser.choices(b"acgt", k=8)) * 2 for _ in range(lines))


def test_attention_learns_to_copy_from_eight_places_back():
    """Any eight bytes in a row are independent and uniform, so with no more context than seven the
    best score is exactly 2."""
    texts = [
        write("train", copying_task(20_000, 0)),
        "--valid",
        write("valid", copying_task(500, 1)),
    ]
    flags = "--width 16 --heads 1 --population 512 --lr 0.5 --steps 1500"
    result = report("train --preset pairs --model transformer --threads 1 --out m", texts, flags)
    assert result["validation_bits_per_byte"] < 1.9


def test_the_d_eggs_preset(text):
    write("valid", b"held out")
    model = trained("model", text, "--valid valid --preset d-eggs --population 2 --steps 0")
    wanted = {"model": "transformer", "layers": 4, "width": 256, "heads": 4, "tokens": 64}
    wanted |= {"positions": "rope", "activation": "gelu", "tied-head": True, "optimizer": "adamw"}
    wanted |= dict.fromkeys(["biases", "embedding-mlp", "rescale-qkv", "rescale-residual"], True)
    assert {name: model.options[name] for name in wanted} == wanted
    assert "head.weight" not in model.tensors


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--width 64 --heads 3", "heads is 3, which does not divide the width 64"),
        ("--width 48 --heads 4", "heads of 12.*multiple of 8"),
        ("--heads 0", "heads is 0"),
        ("--tokens 4097", "tokens is 4097.*4096"),
        ("--transform walsh --transform-span 3", "transform-span is 3"),
        ("--positions absolute", "learned, rope"),
    ],
)
def test_bad_shapes(text, flags, cause):
    assert_refused(USAGE, cause, "train --model transformer --out model", text, flags)


def test_an_option_of_the_other_model_is_warned_of(text):
    result = run("train --preset tiny --steps 0 --out model --tied-head", text)
    assert b"--tied-head has no effect without --model transformer" in result.stderr


def test_a_sample_is_streamed_and_goes_on_past_the_window(text, start):
    trained("model", text, SMALL, "--steps 5")
    short = output("sample model --raw --length 40 --top-k 5 --presence-penalty 0.5")
    assert len(short) == 40
    endless = start(
        "sample model --raw --length 1000000000 --top-k 5 --presence-penalty 0.5", until="model"
    )
    assert endless.stdout.read(40) == short
    assert endless.poll() is None
