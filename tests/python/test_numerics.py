"""egg gives the bits that docs/numerics.md and docs/checkpoints.md say it gives."""

import documented
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file
from support import probe, prose, report, trained, write

# Short, so that members cross a file's start, a zero byte and the end of the text in every step.
FILES = [prose(70, seed=1), prose(40, seed=2) + b"\0" + prose(50, seed=3), b"\xff\x80\0\0z"]
DOCUMENT = prose(150, seed=4) + b"\0" + prose(50, seed=5) + bytes(range(255, 200, -1))


def corpus_arguments():
    """All of FILES is trained on, since another text is held out."""
    paths = [write(f"part{i}", content) for i, content in enumerate(FILES)]
    return [*paths, "--valid", write("valid", b"held out")]


def differing(tensors, expected):
    assert tensors.keys() == expected.keys()
    return [name for name in expected if not np.array_equal(tensors[name], expected[name])]


def rewrite(checkpoint, path):
    checkpoint.metadata["checksum"] = documented.checksum(checkpoint)
    save_file(checkpoint.tensors, path, checkpoint.metadata)


def assert_same_logits(checkpoint, path):
    found = np.frombuffer(probe("logits", path, write("document", DOCUMENT)), np.int16)
    tokens, _ = documented.tokens_and_targets([DOCUMENT])
    assert_array_equal(found.reshape(-1, 256), documented.Model(checkpoint).logits(tokens[None])[0])


def assert_same_step(before, after):
    assert after.step == before.step + 1
    assert "layers.0.mlp.up" in differing(after.tensors, before.tensors)
    assert differing(after.tensors, documented.training_step(before, FILES)) == []


@pytest.mark.parametrize(
    "flags",
    [
        "--preset pairs --population 4 --tokens 7 --seed 18446744073709551615",
        "--preset paper --width 48 --layers 2 --population 4 --tokens 7 --seed 9876543210",
        "--preset tiny --head-bias --head-deviation 70.3 --seed 5",
    ],
)
def test_first_weights(flags):
    start = trained("model", corpus_arguments(), flags, "--steps 0")
    options = start.options
    expected = documented.first_weights(options, b"".join(FILES))
    zeros = {documented.STATES: np.zeros((4, options["layers"], options["width"]))}
    for name, value in list(expected.items()):
        if options["optimizer"] == "sgd":
            zeros[documented.FRACTION + name] = 0 * value
        if options["average"]:
            expected[documented.AVERAGE + name] = value * 2**24
        if options["estimator"] == "projected" and value.ndim == 2 and name != "embedding":
            zeros[documented.INPUT_MEAN + name] = 0 * value[0]
            zeros[documented.SCALE] = np.zeros(2)
    assert differing(start.tensors, expected | zeros) == []
    sizes = {documented.FRACTION: 2, documented.INPUT_MEAN: 2, documented.AVERAGE: 4}
    sizes[documented.SCALE] = 8
    for name, tensor in start.tensors.items():
        size = next((size for start, size in sizes.items() if name.startswith(start)), 1)
        assert tensor.dtype == np.dtype(f"i{size}")


@pytest.mark.parametrize("width", [16, 48])
@pytest.mark.parametrize(
    "flags",
    [
        "--activation relu --head-bias --no-int8-logits",
        "--activation clip --no-head-bias --int8-logits",
        "--activation relu --head-bias --int8-logits --head-deviation 60",
    ],
)
def test_logits_of_a_trained_model(text, width, flags):
    size = f"--preset pairs --width {width} --layers 2 --population 64 --tokens 8 --steps 20"
    assert_same_logits(trained("model", text, size, flags), "model")


@pytest.mark.parametrize("largest", [1, 127])
def test_logits_and_a_step_with_extreme_weights(largest):
    """Training reaches neither the norm's floor nor most of the clips in a test's time."""
    flags = "--width 48 --layers 2 --population 16 --optimizer sgd --average 0 --steps 0"
    model = trained("model", corpus_arguments(), flags)
    generator = np.random.default_rng(largest)
    for name in documented.parameters(model.options):
        shape = model.tensors[name].shape
        model.tensors[name] = generator.choice([-largest, 0, largest], shape).astype(np.int8)
    rewrite(model, "extreme")
    assert_same_logits(model, "extreme")
    assert_same_step(model, trained("after", corpus_arguments(), "--resume extreme --steps 1"))


def test_evaluation(text):
    model = trained(
        "model", text, "--preset pairs --width 16 --layers 2 --population 128 --steps 30"
    )
    files = [prose(3000, seed=6), prose(4000, seed=7) + b"\0" + prose(2000, seed=8)]
    paths = [write(f"valid{i}", content) for i, content in enumerate(files)]
    logits, targets = documented.evaluation(model, files)
    integer = documented.loss(logits, targets) / 2**16
    real = np.log2(np.exp2(logits / 16).sum(axis=1)) - logits[np.arange(len(targets)), targets] / 16
    assert np.abs(integer - real).max() < 0.002 + 256 * 2**-24

    size = len(targets)
    for limit in (None, size, size - 1, 3 * 2048 + 5, 2 * 2048, 1):
        score = report("eval model --threads 1", paths, f"--max-tokens {limit}" if limit else "")
        chunks = documented.scored_chunks(size, limit or size)
        scored = np.isin(np.arange(size) // documented.CHUNK, chunks)
        assert score["bytes"] == scored.sum()
        assert score["bits_per_byte"] == pytest.approx(integer[scored].mean(), abs=1e-9)
        assert score["bits_per_byte"] == pytest.approx(real[scored].mean(), abs=0.005)


@pytest.mark.parametrize("rule", ["sgd", "threshold"])
def test_metadata_and_digests(rule):
    model = trained("model", corpus_arguments(), f"--preset tiny --optimizer {rule} --steps 2")
    assert {key: value for key, value in model.metadata.items() if key != "options"} == {
        "format": "egg",
        "format_version": "2",
        "numerics_version": "1",
        "step": "2",
        "corpus_fingerprint": documented.digest(FILES),
        "checksum": documented.checksum(model),
    }
    assert report("info model")["weights_hash"] == documented.weights_hash(model)


def test_the_held_out_tail_is_neither_fingerprinted_nor_counted(text):
    model = trained("model", text, "--preset tiny --head-bias --steps 0")
    kept = text.read_bytes()[: text.stat().st_size * 95 // 100]
    assert model.metadata["corpus_fingerprint"] == documented.digest([kept])
    expected = documented.first_weights(model.options, kept)
    assert_array_equal(model.tensors["head.bias"], expected["head.bias"])


STEP_CASES = [
    f"--estimator plain --noise {noise} --optimizer {rule} --fitness {fitness}"
    for noise in ("sign", "uniform", "gaussian")
    for rule in ("sgd", "threshold --alpha 0.3")
    for fitness in ("sign", "magnitude")
] + [
    "--preset pairs",
    "--preset paper",
    "--activation gelu",
    "--noise sign --rank 3 --sigma 2.5 --optimizer sgd --group 6",
    "--estimator plain --noise uniform --rank 2 --sigma 0.7 --optimizer threshold --alpha 0"
    " --group 38",
    "--estimator plain --noise gaussian --rank 5 --sigma 1.3 --embedding-scale 0.6 --group 4",
    "--estimator plain --fitness rank --optimizer momentum --beta1 0.5 --no-shared-state",
    "--estimator rows --fitness dead-zone --dead-zone 0.8 --optimizer threshold --average 1",
    "--estimator plain --fitness dead-zone --optimizer adamw --beta2 0.6 --weight-decay 3",
    "--estimator projected --fitness sign --optimizer adamw --warmup-steps 5 --lr 4 --rank 2",
    "--estimator projected --optimizer threshold --average 0 --no-shared-state",
    "--schedule linear --decay-steps 4 --weight-decay 16 --lr 128",
    "--noise sign --sigma 0.3 --optimizer sgd --lr 0.37 --decay-steps 0 --seed 9",
    "--noise sign --sigma 20 --optimizer sgd --lr 16 --decay-steps 1 --int8-logits --head-bias",
]


@pytest.mark.parametrize("flags", STEP_CASES)
@pytest.mark.parametrize(("width", "step"), [(16, 0), (48, 3)])
def test_training_step(flags, width, step):
    preset = "" if "--preset" in flags else "--preset pairs"
    size = f"{preset} --width {width} --layers 2 --population 38 --tokens 7"
    before = trained("before", corpus_arguments(), flags, size, f"--steps {step}")
    after = trained("after", corpus_arguments(), f"--resume before --steps {step + 1}")
    assert_same_step(before, after)
