"""`egg llm` on tiny models of the Llama family that are made here."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from gpt2_support import TOKENS, egg_logits, word_ids
from llama_support import TinyLlama
from support import FAILURE, USAGE, assert_refused, output, report

SOME_IDS = random.Random(1).choices(range(len(TOKENS)), k=64)
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA_3 |= {"original_max_position_embeddings": 50}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"tie_word_embeddings": True, "num_key_value_heads": 6, "rms_norm_eps": 0.01},
        {"rope_scaling": LLAMA_3, "rope_theta": 500.0, "head_dim": 34},
        {"rope_parameters": {"rope_type": "linear", "factor": 2.5, "rope_theta": 300.0}},
        {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 1},
        {"model_type": "qwen2", "use_sliding_window": False, "sliding_window": 4},
        {"model_type": "mistral", "sliding_window": None},
    ],
)
def test_logits_follow_the_equations(changes):
    made = TinyLlama(**changes)
    folder = made.save()
    expected = made.logits(SOME_IDS)
    assert np.abs(egg_logits(folder, "float32", SOME_IDS) - expected).max() < 2e-4
    assert 0 < (egg_logits(folder, "int8", SOME_IDS) - expected).std() < 0.1 * expected.std()


def test_the_commands_run_it():
    made = TinyLlama()
    made.save()
    held = word_ids(b"egg")
    for _ in range(20):
        held.append(int(made.logits(held)[-1].argmax()))
    flags = "llm generate --model model --precision float32 --temperature 0 --length 20"
    assert report(flags, "--prompt egg")["ids"] == held[-20:]
    output("llm compare --model model --length 4 --runs 1 --sequences 3 --threads 1 --out run.json")
    names = [each["name"] for each in json.loads(Path("run.json").read_text())["benchmarks"]]
    kernels = {f"llama-{each}" for each in ("prompt", "decode", "sequences", "members")}
    assert {name.split("/")[0] for name in names} == kernels
    assert b"llama-decode" in output("report run.json")
    assert_refused(USAGE, "--model is required", "llm generate")


def test_a_sliding_window_limits_the_context():
    TinyLlama(model_type="mistral", sliding_window=4).save()
    assert_refused(FAILURE, "context holds 4", "llm generate --model model --prompt xxxxx")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("model_type", "gemma", 'model_type is "gemma"'),
        ("architectures", ["LlamaForSequenceClassification"], "architectures is"),
        ("hidden_act", "gelu", 'hidden_act is "gelu"'),
        ("rope_scaling", {"rope_type": "yarn", "factor": 4}, 'rope_type is "yarn"'),
        ("rope_scaling", {"type": "dynamic", "factor": 4}, 'type is "dynamic"'),
        ("rope_scaling", {"rope_type": "llama3", "factor": 4}, "low_freq_factor"),
        ("partial_rotary_factor", 0.5, "partial_rotary_factor is 0.5"),
        ("use_sliding_window", True, "use_sliding_window is true"),
        ("layer_types", ["sliding_attention"] * 3, "sliding_attention"),
        ("quantization_config", {"bits": 4}, "quantization_config"),
        ("num_key_value_heads", 4, "num_key_value_heads is 4"),
        ("hidden_size", None, "hidden_size"),
        ("num_hidden_layers", 2, "more layers than the 2"),
        ("attention_bias", True, "no tensor 'layers.0.self_attn.q_proj.bias'"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused_by_name(key, value, cause):
    made = TinyLlama()
    made.config[key] = value
    made.save()
    assert_refused(FAILURE, cause, "llm generate --model model")
