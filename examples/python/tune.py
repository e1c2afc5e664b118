"""Teaches SmolLM2 to answer a kind of question rightly and briefly, from a reward alone."""

import argparse
import random
import re

import egg

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--seconds", type=float, default=600)
parser.add_argument("--out", default="tuned")
given = parser.parse_args()


def question(draws: random.Random) -> dict[str, str]:
    first, second = draws.sample(range(10, 100), 2)
    return {"prompt": f"Which is less, {first} or {second}?", "answer": str(min(first, second))}


def reward(example: dict[str, str], reply: str) -> float:
    """Only the right number may appear, or naming both would win."""
    return (set(re.findall(r"\d+", reply)) == {example["answer"]}) - len(reply) / 200


draws = random.Random(0)
examples = [question(draws) for _ in range(1000)]
model = egg.load(given.model)
assert isinstance(model, egg.PretrainedModel)

print("before:", model.generate("Which is less, 71 or 38?"))
result = egg.tune(model, examples, reward, seconds=given.seconds)
print("after:", model.generate("Which is less, 71 or 38?"))
model.save(given.out)
print(f"held-out reward {result.before.score:.2f} -> {result.after.score:.2f}")
