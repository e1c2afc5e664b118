#!/usr/bin/env python3
"""Tunes a pretrained model on one task, and grades the saved folder on other examples."""

import argparse
import importlib
import json
import random
import resource
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lib import tuning_tasks
from lib.tuning_tasks import Task

import egg

BATCH = 16
WINDOW = 1024
TEXT_TOKENS = 4096


def load(name: str, threads: int) -> egg.PretrainedModel:
    model = egg.load(name, threads=threads)
    assert isinstance(model, egg.PretrainedModel)
    return model


class InTransformers:
    """What grading needs of `egg.PretrainedModel`."""

    def __init__(self, name: str, threads: int) -> None:
        self.torch = importlib.import_module("torch")
        self.torch.set_num_threads(threads)
        self.torch.set_grad_enabled(False)
        library = importlib.import_module("transformers")
        self.tokenizer = library.AutoTokenizer.from_pretrained(name, padding_side="left")
        self.model = library.AutoModelForCausalLM.from_pretrained(name, dtype=self.torch.float32)

    def choice_logits(self, prompts: list[str], choices: list[str]) -> Any:
        """Each choice must be one token."""
        tokens = [token for (token,) in self.tokenizer(choices)["input_ids"]]
        batch = self.tokenizer(prompts, padding=True, return_tensors="pt")
        return self.model(**batch, logits_to_keep=1).logits[:, -1, tokens]

    def choose(self, prompts: list[str], choices: list[str]) -> list[str]:
        logits = (self.choice_logits(some, choices) for some in batches(prompts))
        return [choices[index] for each in logits for index in each.argmax(1)]

    def generate(self, prompts: list[str], max_tokens: int) -> list[str]:
        replies = []
        for some in batches(prompts):
            chats = [[{"role": "user", "content": prompt}] for prompt in some]
            batch = self.tokenizer.apply_chat_template(
                chats, add_generation_prompt=True, padding=True, return_tensors="pt"
            )
            ids = self.model.generate(**batch, max_new_tokens=max_tokens, do_sample=False)
            new = ids[:, batch["input_ids"].shape[1] :]
            replies += self.tokenizer.batch_decode(new, skip_special_tokens=True)
        return replies

    def perplexity(self, text: str, max_tokens: int) -> float:
        ids = self.tokenizer(text, return_tensors="pt")["input_ids"][:, :max_tokens]
        losses = [self.model(each, labels=each).loss for each in ids.split(WINDOW, 1)]
        return float(self.torch.stack(losses).mean().exp())


def batches(prompts: list[str]) -> Iterator[list[str]]:
    return (prompts[first : first + BATCH] for first in range(0, len(prompts), BATCH))


def grade(model: egg.PretrainedModel | InTransformers, task: Task, text: Path | None) -> str:
    test = sorted(task.test, key=lambda example: len(example["prompt"]))
    prompts = [example["prompt"] for example in test]
    if "choices" in task.options:
        replies = model.choose(prompts, task.options["choices"])
    else:
        replies = model.generate(prompts, task.options.get("max_tokens", 32))
    right = statistics.mean(map(task.is_right, test, replies))
    length = statistics.mean(map(len, replies))
    line = f"{right:.1%} right, {length:.0f} characters, such as {replies[0]!r}"
    if text is None:
        return line
    return f"{line}, perplexity {model.perplexity(text.read_text()[:40_000], TEXT_TOKENS):.2f}"


def memory() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:.0f} MB"


def run_egg(task: Task, given: argparse.Namespace) -> None:
    options = task.options | {name: json.loads(value) for name, value in given.option}
    model = load(given.model, given.threads)
    with tempfile.TemporaryDirectory() as scratch:
        stages = []
        # All the tuning comes first, so that its memory is its own.
        for before, seconds in zip([0, *given.seconds], given.seconds, strict=False):
            result = egg.tune(
                model,
                task.training,
                seconds=seconds - before,
                seed=given.seed,
                log=given.log,
                progress=False,
                **options,
            )
            model.save(f"{scratch}/{seconds}")
            stages.append(f"{result.steps} steps, best at {result.after.step}, {memory()}")
        for seconds, stage in zip(given.seconds, stages, strict=True):
            saved = (load if given.quick else InTransformers)(f"{scratch}/{seconds}", given.threads)
            print(f"{seconds:g} s, {stage}: {grade(saved, task, given.text)}", flush=True)


def run_lora(task: Task, given: argparse.Namespace) -> None:
    """Rank 8 on every linear layer, with AdamW at a rate that falls from 3e-4 to zero."""
    peer, peft = InTransformers(given.model, given.threads), importlib.import_module("peft")
    torch, choices, draws = peer.torch, task.options["choices"], random.Random(given.seed)
    torch.manual_seed(given.seed)
    settings = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")
    peer.model = peft.get_peft_model(peer.model, settings)
    optimizer = torch.optim.AdamW(each for each in peer.model.parameters() if each.requires_grad)
    # Neighbours in length waste little on padding.
    examples = sorted(task.training, key=lambda example: len(example["prompt"]))
    start, steps, seconds = time.monotonic(), 0, given.seconds[-1]
    while (left := 1 - (time.monotonic() - start) / seconds) > 0:
        first = draws.randrange(0, len(examples), 4 * BATCH)
        some = draws.choices(examples[first : first + 4 * BATCH], k=BATCH)
        answers = torch.tensor([choices.index(example["answer"]) for example in some])
        with torch.enable_grad():
            logits = peer.choice_logits([example["prompt"] for example in some], choices)
            torch.nn.functional.cross_entropy(logits, answers).backward()
        optimizer.param_groups[0]["lr"] = 3e-4 * left
        optimizer.step()
        optimizer.zero_grad()
        steps += 1
    print(f"{seconds:g} s, {steps} steps, {memory()}: {grade(peer, task, given.text)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("task", choices=[*tuning_tasks.GENERATED, "sst2"])
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--sst2", type=Path, metavar="FOLDER", help="with train.txt and dev.txt")
    add("--text", type=Path, help="unrelated text, whose perplexity is shown")
    add("--seconds", type=float, nargs="+", default=[600], help="grade at each; 0 is the base")
    add("--seed", type=int, default=0)
    add("--threads", type=int, default=2)
    add("--option", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"))
    add("--log", type=Path, help="for egg report")
    add("--quick", action="store_true", help="grade in egg, and not in transformers")
    add("--lora", action="store_true", help="backpropagate instead, with peft; only for choices")
    given = parser.parse_args()
    if given.task == "sst2" and given.sst2 is None:
        parser.error("sst2 needs --sst2")
    is_generated = given.task in tuning_tasks.GENERATED
    task = tuning_tasks.GENERATED[given.task]() if is_generated else tuning_tasks.sst2(given.sst2)
    if given.lora and "choices" not in task.options:
        parser.error("--lora needs a task with choices")
    (run_lora if given.lora else run_egg)(task, given)


if __name__ == "__main__":
    main()
