"""`egg.tune` and `egg-tune` on tiny random models."""

import json
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from tiny_models import CHOICES, LABELLED, PROMPTS, SMALL, TinyLlama, TinyModel, letters

import egg

FREE = {"max_drift": 100, "progress": False}
COMMAND = [sys.executable, "-m", "egg._tune_command", "--model", "model", "--threads", "1"]


@pytest.fixture(autouse=True)
def folder(own_folder):
    return TinyLlama().save()


def load(threads=1):
    return egg.load("model", threads=threads)


def write_lines(examples, name="data.jsonl"):
    Path(name).write_text("".join(json.dumps(each) + "\n" for each in examples))
    return name


@pytest.mark.parametrize("family", [TinyLlama, TinyModel])
def test_choices_are_learned(family):
    model = egg.load(family().save("own"), threads=1)
    # So few are all tuned on, since a random model has nothing to generalise from.
    result = egg.tune(model, LABELLED[:40], choices=CHOICES, steps=60, **FREE)
    assert model.choose(PROMPTS[:40], CHOICES) == [each["answer"] for each in LABELLED[:40]]
    assert result.before.score < 0.7 < result.after.score


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_reward_is_learned(temperature):
    def mean_reward():
        return sum(letters(None, each) for each in model.generate(PROMPTS, 4)) / len(PROMPTS)

    model = load()
    before = mean_reward()
    egg.tune(model, PROMPTS, letters, max_tokens=4, temperature=temperature, steps=60, **FREE)
    assert mean_reward() > before + 2


def test_answers_are_learned_with_their_end():
    model = load()
    egg.tune(model, [{"prompt": each, "answer": 7} for each in PROMPTS], steps=80, **FREE)
    assert model.generate(PROMPTS).count("7") >= 54


def test_a_reward_is_found_for_a_first_token_that_no_perturbation_reaches():
    model = load()
    usual = {each[:1] for each in model.generate(PROMPTS, 1)}

    def is_new(_, reply):
        return reply[:1] not in usual

    steps = []
    egg.tune(
        model, PROMPTS, is_new, max_tokens=1, sigma=1e-4, steps=2, callback=steps.append, **FREE
    )
    assert steps[0].score == 0
    assert steps[0].preferences > 0 == steps[1].preferences


def test_drift_stays_within_its_limit():
    def drifts(limit):
        steps = []
        options = SMALL | {"steps": 100, "max_drift": limit, "callback": steps.append}
        best = egg.tune(load(), LABELLED, choices=CHOICES, **options).after
        return [step.check.drift for step in steps if step.check] + [best.drift]

    assert 0 < max(drifts(0.003)) <= math.log(1.003) < max(drifts(100)) / 3


def test_the_best_check_is_kept_when_the_reward_turns():
    steps = []

    def turning(example, reply):
        return letters(example, reply) if len(steps) < 70 else -letters(example, reply)

    model = load()
    options = SMALL | {"max_drift": 100, "callback": steps.append, "validation": PROMPTS[:8]}
    result = egg.tune(model, PROMPTS[8:], turning, steps=120, **options)
    assert 0 < result.after.step < 70
    assert result.after == max((s.check for s in steps if s.check), key=lambda c: c.fitness)
    replies = model.generate(PROMPTS[:8], 4)
    assert sum(letters(None, each) for each in replies) / 8 == pytest.approx(
        result.after.score, 0.3
    )


def tuned(model, steps, reward=letters, **more):
    return egg.tune(model, PROMPTS, reward, steps=steps, temperature=0.5, **SMALL | more)


def test_a_run_is_the_same_for_any_threads_and_pauses():
    whole = load(threads=2)
    expected = tuned(whole, 30)
    paused = load()
    tuned(paused, 7)
    paused.generate("hi")
    tuned(paused, 12, checkpoint="run", log="log.csv")
    assert tuned(paused, 11) == expected
    resumed = load()
    assert tuned(resumed, 11, checkpoint="run", log="log.csv") == expected
    assert resumed.perplexity("an egg a day") == whole.perplexity("an egg a day")
    rows = Path("log.csv").read_text().splitlines()[1:]
    assert [int(row.split(",")[0]) for row in rows] == list(range(8, 31))
    assert tuned(load(), 30, seed=1).weights_hash != expected.weights_hash


def test_a_run_resumes_although_its_template_prints_the_time():
    Path("model/chat_template.jinja").write_text(
        "{{ strftime_now('%f') }}{{ messages[0].content }}"
    )
    tuned(load(), 1, checkpoint="run")
    assert tuned(load(), 1, checkpoint="run").steps == 2


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_a_mended_reward_is_not_outranked_by_the_old_one(is_reloaded):
    model = load()
    tuned(model, 30, lambda e, r: 10 + letters(e, r), checkpoint="run")
    model = load() if is_reloaded else model
    result = tuned(model, 60, lambda e, r: -letters(e, r), checkpoint="run")
    assert result.before.score <= result.after.score <= 0


def test_a_second_run_resumes_on_the_first_ones_model_or_on_its_base():
    model = load()
    assert egg.tune(model, LABELLED[:40], choices=CHOICES, steps=8, **SMALL).after.step == 8
    model.save("first")
    tuned(model, 3, checkpoint="run")
    saved, expected = Path("run").read_bytes(), tuned(model, 3)
    for name in ("first", "model"):
        Path("run").write_bytes(saved)
        again = egg.load(name, threads=1)
        assert tuned(again, 3, checkpoint="run") == expected
        assert again.perplexity("an egg a day") == model.perplexity("an egg a day")


def test_a_callback_sees_and_saves_the_tuned_model():
    def snapshot(step):
        if step.steps == 8:
            model.save("snapshot")

    model, text = load(), "an egg a day"
    assert tuned(model, 10, callback=snapshot) == tuned(load(), 10)
    assert egg.load("snapshot").perplexity(text) != load().perplexity(text)
    with pytest.raises(RuntimeError, match="save from a callback"):
        tuned(model, 1, lambda *_: model.save("other"))


def test_a_log_is_cut_only_for_its_own_run():
    tuned(load(), 0, checkpoint="run", log="log.csv", max_drift=100)
    start = Path("run").read_bytes()
    for _ in range(2):
        # As after a kill, with rows that the checkpoint lacks.
        Path("run").write_bytes(start)
        result = tuned(load(), 18, checkpoint="run", log="log.csv", max_drift=100)
        rows = Path("log.csv").read_text().splitlines()[1:]
        assert len(rows) == result.after.step == 18
        assert float(rows[-1].split(",")[5]) == pytest.approx(result.after.score)
    other = load()
    tuned(other, 2, seed=1)
    for model, seed in [(load(), 0), (other, 1), (other, 2)]:
        with pytest.raises(FileExistsError, match="not this run's log"):
            tuned(model, 1, log="log.csv", seed=seed)
    assert Path("log.csv").read_text().splitlines()[1:] == rows
    assert tuned(other, 1, seed=1).steps == 3


def test_one_long_answer_does_not_slow_the_learning_of_the_rest():
    def gain(longest):
        examples = [{"prompt": "z", "answer": "~" * longest}]
        examples += [{"prompt": each, "answer": "q"} for each in PROMPTS * 10]
        result = egg.tune(load(), examples, steps=20, validation=examples[1:9], **FREE)
        return result.after.fitness - result.before.fitness

    assert gain(30) > 0.8 * gain(3) > 0


@pytest.mark.parametrize(
    ("choices", "answers", "meant"),
    [
        ([" yes", " no"], [True, False], [" yes", " no"]),
        ([" True", " False"], [True, False], [" True", " False"]),
        ([" 1", " 2", " 3"], [0, 1, 2], [" 1", " 2", " 3"]),
        ([" 1", " 2", " 3"], [1, 2, 3], [" 1", " 2", " 3"]),
        (None, [19.9, 1e-5], ["19.90", "0.00001"]),
    ],
)
def test_labels_mean_what_they_say(choices, answers, meant):
    spelled = map(json.dumps, answers) if choices else meant
    lines = [f'{{"prompt": "{PROMPTS[i]}", "answer": {each}}}' for i, each in enumerate(spelled)]
    Path("data.jsonl").write_text("\n".join(lines))
    plain = [{"prompt": PROMPTS[i], "answer": each} for i, each in enumerate(meant)]
    options = SMALL | {"choices": choices, "steps": 1}
    result = egg.tune(load(), "data.jsonl", **options)
    assert result == egg.tune(load(), plain, **options)
    assert not result.is_held_out


class ThreadRank:
    def __init__(self, rank, given, barrier):
        self.Get_rank, self.Get_size = lambda: rank, lambda: len(given)
        self.given, self.barrier = given, barrier

    def allgather(self, own):
        self.given[self.Get_rank()] = own
        self.barrier.wait()
        gathered = list(self.given)
        self.barrier.wait()
        return gathered


def on_ranks(count, work):
    given, barrier = [None] * count, threading.Barrier(count, timeout=120)
    with ThreadPoolExecutor(count) as pool:
        return [pool.submit(work, ThreadRank(rank, given, barrier)) for rank in range(count)]


@pytest.mark.parametrize("count", [3, 5])
def test_ranks_make_the_run_of_one_process(count):
    for run in (
        lambda comm: tuned(load(), 18, comm=comm),
        lambda comm: egg.tune(load(), LABELLED, choices=CHOICES, steps=3, comm=comm, **SMALL),
    ):
        assert [each.result() for each in on_ranks(count, run)] == [run(None)] * count


def test_one_ranks_failure_stops_them_all():
    def run(comm):
        tuned(load(), 3, lambda *_: 1 / (1 - comm.Get_rank()), comm=comm)

    first, second = (each.exception() for each in on_ranks(2, run))
    assert "rank 1 has stopped" in str(first)
    assert isinstance(second, ZeroDivisionError)


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_a_reward_that_raises_loses_no_step(failure, capsys):
    steps = []

    def failing(example, reply):
        if len(steps) == 9:
            raise failure
        return letters(example, reply)

    model, text = load(), "an egg a day"
    with pytest.raises(failure):
        tuned(model, 20, failing, callback=steps.append)
    assert model.perplexity(text) != load().perplexity(text)
    rescued = re.search(r"9 steps .* checkpoint='(.*)'", capsys.readouterr().err)[1]
    assert tuned(model, 11) == tuned(load(), 11, checkpoint=rescued) == tuned(load(), 20)


@pytest.mark.parametrize("value", [None, "1", [1], math.nan, math.inf, 1j])
def test_a_reward_that_is_no_number_is_refused(value):
    with pytest.raises((TypeError, ValueError), match=r"data.jsonl, line 1: the reward .* number"):
        egg.tune(load(), write_lines(["hi"]), lambda *_: value, steps=1, **SMALL)


def test_a_reward_that_teaches_nothing_warns():
    with pytest.warns(UserWarning, match="nothing was learned"):
        tuned(load(), 2, lambda *_: True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"prompt": "a", "answer"', "not one whole JSON object"),
        (b"[" * 100_000, "nests too deeply"),
        (b'{"prompt": "\xe9", "answer": " no"}', "not UTF-8"),
        (b"[1]", "it is a list"),
        (b'{"answer": " no"}', 'no "prompt"'),
        (b'{"prompt": " ", "answer": " no"}', "the prompt is empty"),
        (b'{"prompt": "a", "answer": NaN}', "the answer is nan"),
        (b'{"prompt": "a", "answer": 2}', "none of the choices"),
        (b'{"prompt": "a"}', 'no "answer"'),
        (b'{"prompt": "a", "answer": "maybe"}', "none of the choices"),
        (b'{"prompt": "%s", "answer": " no"}' % (b"~" * 70), "70 tokens.*context holds 64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_example_is_refused_with_its_line(line, cause):
    Path("data.jsonl").write_bytes(b'{"prompt": "a", "answer": "yes"}\r\n\r\n' + line)
    with pytest.raises((TypeError, ValueError), match=f"data.jsonl, line 3: .*{cause}"):
        egg.tune(load(), "data.jsonl", choices=CHOICES, steps=1, **SMALL)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_work(encoding):
    examples = [{"prompt": "caf\u00e9\u2028", "answer": "yes"}, {"prompt": "tea", "answer": 0}]
    text = "\r\n".join(json.dumps(each, ensure_ascii=False) for each in examples)
    Path("data.jsonl").write_bytes(text.encode(encoding))
    options = SMALL | {"choices": CHOICES, "steps": 1}
    assert egg.tune(load(), "data.jsonl", **options) == egg.tune(load(), examples, **options)


def test_what_cannot_run_is_refused_before_any_work():
    with pytest.raises(ValueError, match="no examples"):
        egg.tune(load(), [], letters)
    Path("notes").write_text("mine")
    for option in ("log", "checkpoint"):
        with pytest.raises(FileExistsError, match="notes"):
            tuned(load(), 1, **{option: "notes"})
    assert Path("notes").read_text() == "mine"
    tuned(load(), 1, checkpoint="run")
    with pytest.raises(ValueError, match="other options"):
        tuned(load(), 1, checkpoint="run", seed=1)
    TinyLlama(max_position_embeddings=2**20, head_dim=1024, num_hidden_layers=8).save()
    with pytest.raises(ValueError, match=r"tuning needs about .* may use"):
        tuned(load(), 1, max_tokens=2**16, pairs_per_example=256)


def test_the_bar_shows_a_reply_as_text_and_the_report_draws_the_log(capsys, program):
    def slow(_):
        time.sleep(0.4)

    tuned(load(), 4, lambda e, r: letters(e, r) - 9, progress=True, log="log.csv", callback=slow)
    shown = capsys.readouterr().err
    assert re.search(r"reward -\d.*held out -\d.* ['\"]", shown)
    assert not re.search(r"[\x00-\x09\x0b\x0c\x0e-\x1f]", shown)
    subprocess.run(
        [program("EGG_PROGRAM"), "report", "--log", "log.csv", "--html", "a"], check=True
    )
    assert "Score against time" in Path("a").read_text()


def test_the_command_tunes_saves_and_goes_on():
    command = [*COMMAND, write_lines(LABELLED), "--choices", *CHOICES]
    for out, steps in [("parts", 4), ("parts", 2), ("whole", 6)]:
        printed = subprocess.check_output([*command, f"--steps={steps}", "--out", out], text=True)
        assert f"The model is in {out}" in printed
    weights = [Path(out, "model.safetensors").read_bytes() for out in ("parts", "whole")]
    assert weights[0] == weights[1]
    refused = subprocess.run([*command, "--out", "model"], capture_output=True, text=True)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)


def test_the_command_reads_its_examples_from_a_pipe():
    lines = Path(write_lines(LABELLED)).read_bytes()
    subprocess.run([*COMMAND, "/dev/stdin", "--steps", "1"], input=lines, check=True)
    assert Path("tuned/model.safetensors").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_leaves_the_commands_model_and_run(number):
    command, log = [*COMMAND, write_lines(LABELLED)], Path("tuned/log.csv")
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as run:
        while run.poll() is None and not (log.exists() and log.read_text().count("\n") > 3):
            time.sleep(0.02)
        os.kill(run.pid, number)
    assert run.returncode == 130
    assert egg.load("tuned").context == 64
    rows = log.read_text().count("\n")
    subprocess.run([*command, "--steps=1"], check=True)
    assert log.read_text().count("\n") == rows + 1
