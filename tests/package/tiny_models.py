"""The tiny pretrained models of tests/python, and tasks that they can learn."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "python"))

from gpt2_support import TinyModel
from llama_support import TinyLlama

__all__ = ["CHOICES", "LABELLED", "PROMPTS", "SMALL", "TinyLlama", "TinyModel", "letters"]

CHOICES = [" no", " yes"]
PROMPTS = [f"{first} {second}" for first in "abcdefghij" for second in "klmnop"]
LABELLED = [{"prompt": each, "answer": CHOICES[each[-1] in "kmp"]} for each in PROMPTS]
SMALL = {"progress": False, "max_tokens": 4, "examples_per_step": 4, "pairs_per_example": 4}


def letters(_, reply):
    return sum(each in "aeiou" for each in reply)
