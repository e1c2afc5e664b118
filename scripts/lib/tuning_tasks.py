"""Tasks for egg.tune, each with examples to tune on and others to grade on."""

import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Example = dict[str, Any]


def words(text: str) -> list[str]:
    return text.split()


THINGS = words("dogs cats shells apples books pens coins cups hats keys stones birds cars eggs")
NAMES = words("Ann Ben Cora Dev Eli Fay Gus Hana Ivo Jun Kim Lev Mia Noor Omar Pia")
CITIES = words("Paris Lima Oslo Cairo Tokyo Quito Delhi Rome Lagos Seoul Hanoi Berlin")
NUMBERS = words("zero one two three four five six seven eight nine ten eleven twelve")
KINDS = {
    " wildlife": "lion wolf otter eagle shark horse zebra whale tiger rabbit moose heron frog bear",
    " groceries": "bread rice cheese butter pasta milk flour sugar onion honey beans yogurt "
    "oats jam",
    " hardware": "hammer saw wrench drill chisel pliers nail screw bolt clamp axe ladder "
    "file hinge",
    " clothing": "shirt coat scarf glove boot skirt jacket sock belt dress jeans vest hat sweater",
}


@dataclass(frozen=True)
class Task:
    training: list[Example]
    test: list[Example]
    options: dict[str, Any] = field(default_factory=dict)
    """For egg.tune."""
    is_right: Callable[[Example, str], bool] = lambda example, reply: (
        reply.strip() == example["answer"].strip()
    )


def generated(make: Callable[[random.Random], Example]) -> tuple[list[Example], list[Example]]:
    """Up to 2,000 to tune on, and 300 others."""
    draws = random.Random(0)
    distinct = {example["prompt"]: example for example in (make(draws) for _ in range(6000))}
    examples = list(distinct.values())
    return examples[300:2300], examples[:300]


def has_right_number(example: Example, reply: str) -> bool:
    """The reply has that number, in digits or as a word, and no other."""
    parts = re.findall(r"\d+|[a-z]+", reply.lower())
    found = {
        int(w) if w.isdigit() else NUMBERS.index(w) for w in parts if w.isdigit() or w in NUMBERS
    }
    return found == {int(example["answer"])}


def right_and_short(example: Example, reply: str) -> float:
    return has_right_number(example, reply) - len(reply) / 200


def counting() -> Task:
    def make(draws: random.Random) -> Example:
        things, counts = draws.sample(THINGS, 2), draws.sample(range(2, 10), 2)
        asked = draws.randrange(2)
        prompt = (
            f"We have {counts[0]} {things[0]} and {counts[1]} {things[1]}. "
            f"How many {things[asked]} do we have?"
        )
        return {"prompt": prompt, "answer": str(counts[asked])}

    return Task(*generated(make), {"reward": right_and_short}, has_right_number)


def larger() -> Task:
    def make(draws: random.Random) -> Example:
        first, second = draws.sample(range(13, 100), 2)
        return {"prompt": f"Which is larger, {first} or {second}?", "answer": max(first, second)}

    return Task(*generated(make), {"reward": right_and_short}, has_right_number)


def whereabouts(draws: random.Random) -> Example:
    names, cities, asked = draws.sample(NAMES, 3), draws.sample(CITIES, 3), draws.randrange(3)
    facts = " ".join(f"{name} lives in {city}." for name, city in zip(names, cities, strict=True))
    return {"prompt": f"{facts} Where does {names[asked]} live?", "answer": cities[asked]}


def one_word() -> Task:
    """The reward has no partial credit for the right city, and the base model is rarely brief."""

    def is_right(example: Example, reply: str) -> bool:
        return [city for city in CITIES if city in reply] == [example["answer"]]

    def reward(example: Example, reply: str) -> float:
        return is_right(example, reply) / max(len(reply.split()), 1)

    return Task(*generated(whereabouts), {"reward": reward}, lambda e, r: reward(e, r) == 1)


def shouting() -> Task:
    """A style that no reply has at first."""

    def make(draws: random.Random) -> Example:
        name, city, things = map(draws.choice, (NAMES, CITIES, THINGS))
        return {"prompt": f"Tell {name} in {city} about {things}."}

    def reward(_: Example, reply: str) -> float:
        return sum(map(str.isupper, reply)) / max(sum(map(str.isalpha, reply)), 20)

    options = {"reward": reward, "max_tokens": 16}
    return Task(*generated(make), options, lambda example, reply: reward(example, reply) > 0.8)


def records() -> Task:
    """Answers to imitate, in a form that the prompt does not ask for."""

    def make(draws: random.Random) -> Example:
        example = whereabouts(draws)
        return example | {"answer": json.dumps({"city": example["answer"]})}

    return Task(*generated(make))


def letters() -> Task:
    """Answers of about 25 tokens, which are nothing like the model's own replies."""

    def make(draws: random.Random) -> Example:
        name, city, things = map(draws.choice, (NAMES, CITIES, THINGS))
        count = draws.randrange(2, 10)
        return {
            "prompt": f"name={name}; city={city}; item={things}; count={count}",
            "answer": f"Dear {name}, your order of {count} {things} has left our store "
            f"and will reach {city} soon. Thank you!",
        }

    return Task(*generated(make))


def aisles() -> Task:
    """Four choices. The words to grade on are never tuned on."""
    frames = [f"{name} {verb} the" for name in NAMES for verb in ("saw", "wants", "likes", "drew")]

    def examples(part: slice) -> list[Example]:
        return [
            {"prompt": f"{frame} {word}. Topic:", "answer": kind}
            for kind, listed in KINDS.items()
            for word in words(listed)[part]
            for frame in frames
        ]

    return Task(examples(slice(10)), examples(slice(10, None))[::3], {"choices": list(KINDS)})


def sst2(folder: Path) -> Task:
    """train.txt and dev.txt have a label, 1 for positive, and a sentence on each line."""
    choices = [" terrible", " great"]

    def read(name: str) -> list[Example]:
        lines = (folder / name).read_text(errors="replace").splitlines()
        return [{"prompt": f"{line[2:]} It was", "answer": choices[int(line[0])]} for line in lines]

    return Task(read("train.txt"), read("dev.txt"), {"choices": choices})


GENERATED = {
    task.__name__: task for task in (counting, larger, one_word, shouting, records, letters, aisles)
}
