"""A tiny GPT-2 folder, and GPT-2's equations and tokeniser in plain Python."""

import itertools
import json
import struct
from collections import Counter
from pathlib import Path

import numpy as np
from support import probe, prose, write

END = "<|endoftext|>"
VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
HIDDEN = [byte for byte in range(256) if byte not in VISIBLE]
LETTERS = {byte: chr(byte) for byte in VISIBLE} | {b: chr(256 + i) for i, b in enumerate(HIDDEN)}


def written(word):
    return [LETTERS[byte] for byte in word]


def joined(parts, pair):
    out = []
    for part in parts:
        if out and (out[-1], part) == pair:
            out[-1] += part
        else:
            out.append(part)
    return out


def learn_merges():
    """Over raw text, so that some rules cross the borders of words, where they must not apply."""
    parts = written(prose(1500) + "I'll  we'RE\t\t\r\n   aaaaaaa 日本 ".encode() * 9)
    merges = []
    while len(merges) < 150:
        known = {"".join(pair) for pair in merges}
        pairs = Counter(pair for pair in itertools.pairwise(parts) if "".join(pair) not in known)
        merges.append(min(pairs, key=lambda pair: (len("".join(pair)) > 6, -pairs[pair])))
        parts = joined(parts, merges[-1])
    return merges


MERGES = learn_merges()
TOKENS = [*LETTERS.values(), *("".join(pair) for pair in MERGES), END]
IDS = {token: index for index, token in enumerate(TOKENS)}


def word_ids(word):
    parts = written(word)
    while pairs := [pair for pair in MERGES if pair in itertools.pairwise(parts)]:
        parts = joined(parts, pairs[0])
    return [IDS[part] for part in parts]


def decoded(ids):
    bytes_of = {letter: byte for byte, letter in LETTERS.items()}
    return bytes(bytes_of[letter] for index in ids for letter in TOKENS[index])


def stored(values, dtype):
    if dtype == "BF16":
        return (values.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
    return values.astype({"F32": "<f4", "F16": "<f2", "I32": "<i4"}[dtype]).tobytes()


def safetensors(header, data):
    """The header's length is odd, so that no tensor is aligned."""
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)
    return struct.pack("<Q", len(text)) + text + data


class TinyModel:
    """Its weights are exact in F16 and BF16, and some of its features are outliers."""

    def __init__(self, **changes):
        self.config = {"model_type": "gpt2", "n_embd": 72, "n_head": 3, "n_layer": 2}
        self.config |= {"n_positions": 40, "vocab_size": len(TOKENS), "n_inner": None} | changes
        width = self.config["n_embd"]
        hidden = self.config["n_inner"] or 4 * width
        random = np.random.default_rng(1)

        def draw(*shape, size=2**-9):
            return random.integers(-127, 128, shape) * size

        self.tensors = {"wte.weight": draw(self.config["vocab_size"], width)}
        self.tensors["wpe.weight"] = draw(self.config["n_positions"], width)
        if not self.config.get("tie_word_embeddings", True):
            self.tensors["lm_head.weight"] = draw(self.config["vocab_size"], width)
        layers = {"ln_f": [width]}
        for index in range(self.config["n_layer"]):
            shapes = {"ln_1": [width], "attn.c_attn": [width, 3 * width], "ln_2": [width]}
            shapes |= {"attn.c_proj": [width, width], "mlp.c_fc": [width, hidden]}
            shapes |= {"mlp.c_proj": [hidden, width]}
            layers |= {f"h.{index}.{name}": shape for name, shape in shapes.items()}
        for name, shape in layers.items():
            self.tensors[f"{name}.weight"] = draw(*shape, size=2**-7 if len(shape) == 1 else 2**-9)
            self.tensors[f"{name}.bias"] = draw(shape[-1])
        self.tensors["ln_f.bias"][[3, 40]] = 512
        for name in {"wte.weight", "lm_head.weight"} & set(self.tensors):
            self.tensors[name][:, [3, 40]] /= 512

    def save(self, folder="model", dtype="F32", prefix=""):
        header, data = {}, b""
        # The hub's file also holds each layer's causal mask.
        for name, values in (self.tensors | {"h.0.attn.bias": np.ones((1, 1, 4, 4))}).items():
            raw = stored(values, dtype)
            header[name if name.startswith("lm_head") else prefix + name] = {
                "dtype": dtype,
                "shape": values.shape,
                "data_offsets": [len(data), len(data) + len(raw)],
            }
            data += raw
        write(f"{folder}/model.safetensors", safetensors(header, data))
        write(f"{folder}/config.json", json.dumps(self.config).encode())
        write(f"{folder}/vocab.json", json.dumps(IDS).encode())
        lines = ["#version: 0.2", *(" ".join(pair) for pair in MERGES), ""]
        write(f"{folder}/merges.txt", "\n".join(lines).encode())
        return Path(folder)

    def logits(self, ids):
        tensors, count, heads = self.tensors, len(ids), self.config["n_head"]

        def norm(x, name):
            x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
            return x * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

        def linear(x, name):
            return x @ tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

        x = tensors["wte.weight"][ids] + tensors["wpe.weight"][:count]
        for index in range(self.config["n_layer"]):
            h = f"h.{index}"
            together = linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn")
            q, k, v = together.reshape(count, 3, heads, -1).transpose(1, 2, 0, 3)
            scores = q @ k.transpose(0, 2, 1)
            if self.config.get("scale_attn_weights", True):
                scores /= np.sqrt(q.shape[2])
            if self.config.get("scale_attn_by_inverse_layer_idx"):
                scores /= index + 1
            shares = np.exp(log_softmax(np.where(np.tri(count), scores, -np.inf)))
            x = x + linear((shares @ v).transpose(1, 0, 2).reshape(count, -1), f"{h}.attn.c_proj")
            u = linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
            u *= (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3))) / 2
            x = x + linear(u, f"{h}.mlp.c_proj")
        return norm(x, "ln_f") @ tensors.get("lm_head.weight", tensors["wte.weight"]).T


def log_softmax(logits):
    below = logits - logits.max(-1, keepdims=True)
    return below - np.log(np.exp(below).sum(-1, keepdims=True))


def egg_logits(folder, precision, ids):
    raw = probe("gpt2", folder, precision, *map(str, ids))
    return np.frombuffer(raw, "<f4").reshape(len(ids), -1)
