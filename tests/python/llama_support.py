"""A tiny folder of the Llama family, and Llama's equations in NumPy."""

import json
from pathlib import Path

import numpy as np
from gpt2_support import END, IDS, TOKENS, TinyModel, log_softmax
from support import write

TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


class TinyLlama(TinyModel):
    """Its weights are exact in F16 and BF16. It has GPT-2's tiny tokeniser, and a chat template."""

    def __init__(self, **changes):
        self.config = {
            "model_type": "llama",
            "vocab_size": len(TOKENS),
            "max_position_embeddings": 64,
            "hidden_size": 72,
            "intermediate_size": 100,
            "num_hidden_layers": 3,
            "num_attention_heads": 6,
            "num_key_value_heads": 2,
            "eos_token_id": IDS[END],
        } | changes
        config, random = self.config, np.random.default_rng(1)
        width, hidden = config["hidden_size"], config["intermediate_size"]
        self.size = config.get("head_dim", width // config["num_attention_heads"])
        queries, keys = (config[f"num_{n}_heads"] * self.size for n in ("attention", "key_value"))

        def draw(*shape):
            return random.integers(-127, 128, shape) * 2**-9

        def gain():
            return 1 + random.integers(-32, 32, width) * 2**-7

        self.tensors = {"embed_tokens.weight": draw(len(TOKENS), width), "norm.weight": gain()}
        if not config.get("tie_word_embeddings"):
            self.tensors["lm_head.weight"] = draw(len(TOKENS), width)
        has_bias = config.get("attention_bias"), config.get("mlp_bias")
        has_input_bias = has_bias[0] or config["model_type"] == "qwen2"
        for index in range(config["num_hidden_layers"]):
            for name in ("input_layernorm", "post_attention_layernorm"):
                self.tensors[f"layers.{index}.{name}.weight"] = gain()
            for name, outputs, inputs, is_biased in [
                ("self_attn.q_proj", queries, width, has_input_bias),
                ("self_attn.k_proj", keys, width, has_input_bias),
                ("self_attn.v_proj", keys, width, has_input_bias),
                ("self_attn.o_proj", width, queries, has_bias[0]),
                ("mlp.gate_proj", hidden, width, has_bias[1]),
                ("mlp.up_proj", hidden, width, has_bias[1]),
                ("mlp.down_proj", width, hidden, has_bias[1]),
            ]:
                self.tensors[f"layers.{index}.{name}.weight"] = draw(outputs, inputs)
                if is_biased:
                    self.tensors[f"layers.{index}.{name}.bias"] = draw(outputs)

    def save(self, folder="model", dtype="BF16", prefix="model."):
        settings = {"tokenizer_class": "GPT2Tokenizer", "eos_token": END, "chat_template": TEMPLATE}
        write(f"{folder}/tokenizer_config.json", json.dumps(settings).encode())
        super().save(folder, dtype, prefix)
        return Path(folder)

    def frequencies(self):
        rope = self.config.get("rope_scaling") or self.config.get("rope_parameters") or {}
        theta = rope.get("rope_theta", self.config.get("rope_theta", 10_000))
        plain = theta ** -(np.arange(0, self.size, 2) / self.size)
        if rope.get("rope_type") != "llama3":
            return plain / rope.get("factor", 1)
        turns = rope["original_max_position_embeddings"] * plain / (2 * np.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        return plain * (kept + (1 - kept) / rope["factor"])

    def logits(self, ids):
        tensors, count = self.tensors, len(ids)
        group = self.config["num_attention_heads"] // self.config["num_key_value_heads"]
        turn = np.exp(1j * np.outer(range(count), self.frequencies()))

        def norm(x, name):
            epsilon = self.config.get("rms_norm_eps", 1e-6)
            return x / np.sqrt((x * x).mean(1, keepdims=True) + epsilon) * tensors[f"{name}.weight"]

        def linear(x, name):
            return x @ tensors[f"{name}_proj.weight"].T + tensors.get(f"{name}_proj.bias", 0)

        def heads(x, name):
            return linear(x, name).reshape(count, -1, self.size).transpose(1, 0, 2)

        def rotated(x):
            first, second = np.split(x, 2, axis=2)
            return (first + 1j * second) * turn

        x = tensors["embed_tokens.weight"][ids]
        for index in range(self.config["num_hidden_layers"]):
            h = f"layers.{index}"
            u = norm(x, f"{h}.input_layernorm")
            q, k, v = (heads(u, f"{h}.self_attn.{name}") for name in "qkv")
            k, v = k.repeat(group, 0), v.repeat(group, 0)
            scores = (rotated(q) @ rotated(k).conj().transpose(0, 2, 1)).real / np.sqrt(self.size)
            shares = np.exp(log_softmax(np.where(np.tri(count), scores, -np.inf)))
            x = x + linear((shares @ v).transpose(1, 0, 2).reshape(count, -1), f"{h}.self_attn.o")
            u = norm(x, f"{h}.post_attention_layernorm")
            gate = linear(u, f"{h}.mlp.gate")
            x = x + linear(gate / (1 + np.exp(-gate)) * linear(u, f"{h}.mlp.up"), f"{h}.mlp.down")
        return norm(x, "norm") @ tensors.get("lm_head.weight", tensors["embed_tokens.weight"]).T
