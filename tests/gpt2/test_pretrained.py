"""The real GPT-2, DistilGPT-2 and SmolLM2, beside transformers. tests/gpt2/check runs this."""

import copy
import os
import pydoc_data.topics
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.append(str(Path(__file__).parents[1] / "python"))

from gpt2_support import egg_logits
from support import report

MODELS = Path(__file__).parents[2] / "models"
PROMPT = "In a shocking finding, a farmer's hen laid 12 eggs in one day.\n\nThe"
TEXTS = [
    "a  b   c    \n\n\n d \t\t e\t\r\nf\r\n\r\n  g   ",
    "I'm sure they'll say it's Bob's; I'M SURE THEY'LL SAY IT'S BOB'S. we've 'd ''s don\u2019t",
    "café naïve Ångström e\u0301 straße İstanbul привет ελληνικά עברית العربية हिन्दी ไทย",
    "日本語のテキスト、中文。한국어 ①②③ ½ ٣٤ 3.14159 1,000,000",
    "🥚🐣 👩‍👩‍👧 🇬🇧 ❤️ a🙂b",
    "one<|endoftext|>two <|endoftext|> three<|endoftext|><|endoftext|>\n<|endoftext <|",
    "\ufeffa\u00a0 b\u0085 c\u180e d\u2028 e\u3000\u3000f \x1c\x1f g\x0b\x0c h\u200b \x00",
    "=" * 300 + " " * 300 + "a" * 300,
]


@pytest.fixture(
    scope="module", params=["gpt2", "distilgpt2", "SmolLM2-135M-Instruct", "SmolLM2-360M-Instruct"]
)
def folder(request):
    return MODELS / request.param


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def peer(folder):
    torch.set_grad_enabled(False)
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


@pytest.fixture(scope="module")
def real_text():
    """EGG_TEXT names a file; else it is Python's own manual."""
    if "EGG_TEXT" in os.environ:
        return Path(os.environ["EGG_TEXT"]).read_bytes().decode()
    return "\n".join(pydoc_data.topics.topics.values())


def test_the_same_token_ids(folder, tokenizer, real_text):
    jumble = "".join(random.Random(1).choices("".join(TEXTS[:-1]), k=50_000))
    for whole in [*TEXTS, jumble, real_text]:
        # SmolLM2 has no token for a few control characters, which egg refuses.
        text = whole.translate(
            {ord(each): None for each in set(whole) if not tokenizer.encode(each)}
        )
        ids = report("gpt2 tokenize - --model", folder, input=text.encode())["ids"]
        assert ids == tokenizer.encode(text)


def logits_of(model, ids):
    return model(torch.tensor([ids])).logits[0].numpy()


def test_float32_logits_within_a_thousandth(folder, tokenizer, peer, real_text):
    """A miss is a failure, unless the peer's own rounding is the larger part: then it is known."""
    exact = copy.deepcopy(peer).double()
    gaps = []
    for text in [PROMPT, *TEXTS, real_text[:2000]]:
        ids = tokenizer.encode(text)[:128]
        own = egg_logits(folder, "float32", ids)
        peers, true = logits_of(peer, ids), logits_of(exact, ids)
        gaps.append([np.abs(a - b).max() for a, b in ((own, peers), (own, true), (peers, true))])
    worst, own_error, peers_error = np.max(gaps, axis=0)
    figures = f"differ by {worst:.1e}; from float64, egg {own_error:.1e}, peer {peers_error:.1e}"
    print(f"\n{folder.name}: float32 logits {figures}")
    if worst >= 1e-3 and own_error < peers_error:
        pytest.xfail(f"the target is missed: logits {figures}")
    assert worst < 1e-3


def test_a_whole_window_is_as_near_to_float64_as_the_peer(folder, tokenizer, peer, real_text):
    """At a few positions, float32's rounding alone moves the peer's logits by over a thousandth."""
    ids = tokenizer.encode(real_text[:20_000])[:1024]
    exact = logits_of(copy.deepcopy(peer).double(), ids)
    own = np.abs(egg_logits(folder, "float32", ids) - exact).max()
    peers = np.abs(logits_of(peer, ids) - exact).max()
    print(f"\n{folder.name}: from float64, egg errs by {own:.1e} and transformers by {peers:.1e}")
    assert own < max(peers, 1e-3)


def test_the_same_greedy_tokens(folder, tokenizer, peer):
    prompt = torch.tensor([tokenizer.encode(PROMPT)])
    expected = peer.generate(prompt, max_new_tokens=64, do_sample=False)[0, prompt.shape[1] :]
    flags = "gpt2 generate --precision float32 --temperature 0 --length 64 --model"
    assert len(expected) == 64
    assert report(flags, folder, ["--prompt", PROMPT])["ids"] == expected.tolist()


def test_int8_perplexity_within_a_hundredth(folder, tokenizer, peer, real_text):
    windows = torch.tensor([tokenizer.encode(real_text[:100_000])[:10_000]]).split(1024, 1)
    nats = sum(peer(each, labels=each).loss.item() * (each.shape[1] - 1) for each in windows)
    expected = np.exp(nats / (10_000 - len(windows)))
    int8 = report("llm perplexity - --max-tokens 10000 --model", folder, input=real_text.encode())
    print(f"\n{folder.name}: perplexity {expected:.3f}, egg's int8 {int8['perplexity']:.3f}")
    assert int8["tokens"] == 10_000
    assert int8["perplexity"] == pytest.approx(expected, rel=0.01)
