"""Training and sampling from Python, beside the egg program."""

import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest

import egg

TEXT = "".join(f"{i * 7 % 10} eggs in a basket\n" for i in range(400)).encode()


@pytest.fixture
def text():
    Path("text.txt").write_bytes(TEXT)
    return Path("text.txt")


def tiny(**options):
    return egg.Trainer(TEXT, preset="tiny", threads=1, **options)


@pytest.mark.parametrize(
    "options", [{}, {"ngrams": 0, "seed": 3}, {"estimator": "projected", "decay_steps": 9}]
)
def test_it_reaches_the_programs_weights_score_and_sample(program, text, options):
    def output(*words):
        return subprocess.check_output([program("EGG_PROGRAM"), *words, "--threads=1"], text=True)

    options |= {"population": 64}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    expected = json.loads(output("train", text, "--steps=3", "--out=model", "--json", *flags))
    corpus, held_out = egg.Corpus(text), len(TEXT) // 20
    trainer = egg.Trainer(corpus[:-held_out], threads=1, **options)
    trainer.run(steps=3)
    assert trainer.weights_hash == expected["weights_hash"]
    assert trainer.model.options.items() >= options.items()
    model = egg.load("model", threads=1)
    assert model.evaluate(corpus[-held_out:]).bits_per_byte == expected["validation_bits_per_byte"]
    sampled = output("sample", "model", "--prompt=3 e", "--length=20", "--temperature=0", "--raw")
    assert model.generate(["3 e"], max_tokens=20)[0] in sampled


def test_it_learns_and_reports_each_step():
    trainer, steps = egg.Trainer(TEXT, population=64, threads=1), []
    trainer.run(steps=150, callback=steps.append)
    assert [step.step for step in steps] == list(range(1, 151))
    assert steps[-1].bits_per_byte < steps[0].bits_per_byte / 3
    assert trainer.model.generate("3 eggs in", 9) == " a basket"
    first, second = trainer.model.generate(["", ""], 200, temperature=2)
    assert first != second == trainer.model.generate("", 200, temperature=2, seed=1)


def test_a_callback_stops_it_by_true_alone_and_so_does_time():
    trainer = tiny()
    trainer.run(callback=lambda step: step.step == 4 or 17)
    assert trainer.steps == 4
    trainer.run(seconds=0)
    trainer.run(steps=2)
    assert trainer.steps == 6


def interrupt_soon():
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()


def test_ctrl_c_saves_and_the_run_resumes_exactly():
    trainer = tiny()
    with pytest.raises(KeyboardInterrupt):
        trainer.run(out="model", callback=lambda step: step.step == 1 and interrupt_soon())
    resumed, straight = egg.Trainer.resume("model", TEXT), tiny()
    assert resumed.steps == trainer.steps > 0
    resumed.run(steps=2, out="model")
    straight.run(steps=resumed.steps)
    assert egg.load("model").weights_hash == straight.weights_hash


def test_ctrl_c_stops_sampling_and_scoring():
    model, long_text = tiny().model, egg.Corpus(TEXT * 20_000)
    for work in (lambda: model.generate("", 2**30), lambda: model.evaluate(long_text)):
        interrupt_soon()
        with pytest.raises(KeyboardInterrupt):
            work()
    assert len(model.generate("a", 5)) > 0


def test_a_callback_that_raises_loses_no_step():
    with pytest.raises(ZeroDivisionError):
        tiny().run(out="model", callback=lambda step: 1 / (3 - step.step))
    assert egg.Trainer.resume("model", TEXT).steps == 3


def test_init_starts_from_the_weights_on_another_text():
    first = tiny()
    first.run(steps=2, out="model")
    second = egg.Trainer(TEXT[::-1], init="model", lr=0.5)
    assert (second.steps, second.model.options["lr"]) == (0, 0.5)
    assert second.model.evaluate(TEXT) == first.model.evaluate(TEXT)


@pytest.mark.parametrize(
    ("kind", "cause", "call"),
    [
        (FileNotFoundError, "missing", lambda: egg.Trainer("missing")),
        (FileNotFoundError, "missing", lambda: egg.load("missing")),
        (ValueError, "as bytes", lambda: egg.Trainer(TEXT.decode())),
        (ValueError, "empty|short|no text", lambda: egg.Trainer(b"")),
        (TypeError, "no option 'widht'", lambda: tiny(widht=32)),
        (TypeError, "width is -16", lambda: tiny(width=-16)),
        (TypeError, "width is 32.5", lambda: tiny(width=32.5)),
        (ValueError, "width is 33", lambda: tiny(width=33)),
        (ValueError, "choose from gru", lambda: tiny(model="lstm")),
        (ValueError, "abacus", lambda: tiny(backend="abacus")),
        (ValueError, "memory", lambda: tiny(width=4096, layers=64, population=2**24)),
        (ValueError, "text.txt", lambda: egg.load("text.txt")),
        (FileExistsError, "text.txt", lambda: tiny().run(steps=1, out="text.txt")),
        (ValueError, "no/model", lambda: tiny().run(out="no/model")),
        (ValueError, "temperature", lambda: tiny().model.generate("", temperature=-1)),
        (TypeError, "prompt 1", lambda: tiny().model.generate(["", 3])),
    ],
)
def test_a_mistake_is_named_and_costs_nothing(text, kind, cause, call):
    with pytest.raises(kind, match=cause):
        call()
    assert text.read_bytes() == TEXT
