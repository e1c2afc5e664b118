"""Tokenisers that transformers saves, beside that package. tests/gpt2/check runs this."""

import random
import sys
from pathlib import Path

import pytest
from transformers import AddedToken, AutoTokenizer

sys.path.append(str(Path(__file__).parents[1] / "python"))

from support import report

GPT2 = Path(__file__).parents[2] / "models" / "gpt2"
ADDED = ["<|user|>", "<|u", "<m>", "é x", "hen", "  ", "\n\n", "日本", "[PAD]", "s egg"]
PIECES = [
    *ADDED,
    "<|endoftext|>",
    " ",
    "\t",
    "\n",
    "\u2003",
    "a",
    "é",
    "_",
    "7",
    ",",
    "'s",
    " lays",
]


@pytest.mark.parametrize("seed", range(16))
def test_the_same_ids_under_any_settings(tmp_path, seed):
    draw = random.Random(seed)

    def flags(*names):
        return {name: draw.random() < 0.4 for name in names}

    options = flags("add_prefix_space", "add_bos_token", "add_eos_token")
    tokenizer = AutoTokenizer.from_pretrained(GPT2, **options)
    for content in draw.sample(ADDED, 6):
        settings = flags("single_word", "lstrip", "rstrip", "normalized", "special")
        if content.isspace():
            # The package itself fails where one such token strips into the next.
            settings["lstrip"] = False
        tokenizer.add_tokens([AddedToken(content, **settings)])
    tokenizer.add_special_tokens({"eos_token": draw.choice(["<|endoftext|>", "</s>"])})
    tokenizer.save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    for text in ["", "".join(draw.choices([*PIECES, "</s>"], k=3000))]:
        ids = report("gpt2 tokenize - --model", tmp_path, input=text.encode())["ids"]
        assert ids == tokenizer.encode(text)
