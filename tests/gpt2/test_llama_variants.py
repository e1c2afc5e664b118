"""Tiny random models that transformers writes, and tuned ones that it reads back."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

sys.path.append(str(Path(__file__).parents[1] / "python"))

from gpt2_support import TOKENS, egg_logits
from llama_support import TinyLlama

import egg

IDS = np.random.default_rng(1).integers(len(TOKENS), size=200).tolist()
SIZES = {"vocab_size": len(TOKENS), "hidden_size": 96, "intermediate_size": 130}
SIZES |= {"num_hidden_layers": 3, "num_attention_heads": 6, "num_key_value_heads": 2}
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 1.0}
LLAMA_3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 128}


def written_by_transformers(folder, kind, changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | changes)
    peer = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, values in peer.named_parameters():
        values.data.normal_(1 if "norm" in name else 0, 0.1)
    peer.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(TinyLlama().save(folder / "tiny")).save_pretrained(
        folder
    )
    return peer


def logits_of(peer):
    return peer(torch.tensor([IDS])).logits[0].detach().numpy()


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {"rope_parameters": LLAMA_3, "tie_word_embeddings": True}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0}, "head_dim": 40}),
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("qwen2", {}),
        ("mistral", {}),
    ],
)
def test_a_variant_has_the_same_logits_before_and_after_tuning(tmp_path, kind, changes):
    before = logits_of(written_by_transformers(tmp_path, kind, changes))
    assert np.abs(egg_logits(tmp_path, "float32", IDS) - before).max() < 2e-4

    model = egg.load(tmp_path)
    egg.tune(model, [{"prompt": "an egg", "answer": "a hen"}], steps=10, progress=False)
    model.save(tmp_path / "tuned")
    after = logits_of(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "tuned"))
    assert np.abs(egg_logits(tmp_path / "tuned", "float32", IDS) - after).max() < 2e-4
    assert np.abs(after - before).max() > 0.01


def test_a_chat_gets_the_reply_that_transformers_gives():
    folder = Path(__file__).parents[2] / "models/SmolLM2-135M-Instruct"
    chats = [[{"role": "user", "content": text}] for text in ("Name a bird.", "What is  2 + 2?\n")]
    chats.append([{"role": "system", "content": "Reply in French."}, *chats[0]])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    peer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    ids = peer.generate(**batch, max_new_tokens=32, do_sample=False)[
        :, batch["input_ids"].shape[1] :
    ]
    expected = tokenizer.batch_decode(ids, skip_special_tokens=True)
    assert egg.load(folder, precision="float32").generate(chats) == expected
