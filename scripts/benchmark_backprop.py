#!/usr/bin/env python3
"""Trains a byte model by backpropagation in PyTorch, for the time that `egg train` would have.

It prints the best of its held-out checks, which favours it over egg's last step.
"""

import argparse
import importlib
import math
import time
from pathlib import Path
from typing import Any

# Imported by name, so that checking this file's types does not need PyTorch.
torch: Any = importlib.import_module("torch")
CHUNK = 2048
CHECKS = 8


class Gru:
    """An embedding, a GRU and an MLP on a residual stream, and a head."""

    def __init__(self, width: int, _size: int) -> None:
        nn = torch.nn
        self.embedding, self.head = nn.Embedding(256, width), nn.Linear(width, 256)
        self.gru = nn.GRU(width, width, batch_first=True)
        up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), up, nn.ReLU(), down)
        parts = nn.ModuleList([self.embedding, self.gru, self.mlp, self.head])
        self.optimizers = [torch.optim.AdamW(parts.parameters(), lr=0.01, weight_decay=0.1)]

    def inputs(self, tokens: Any) -> Any:
        return tokens

    def __call__(self, inputs: Any) -> Any:
        x = self.embedding(inputs)
        x = x + self.gru(x)[0]
        return self.head(x + self.mlp(x))


class Tables:
    """egg's default model: the sum of a row for each of the latest 1 to 8 bytes, and a head."""

    ORDERS = 8

    def __init__(self, width: int, size: int) -> None:
        self.rows = max(size // 16, 256)
        self.tables = torch.nn.EmbeddingBag(self.ORDERS * self.rows, width, mode="sum")
        torch.nn.init.zeros_(self.tables.weight)
        torch.nn.init.normal_(self.tables.weight[:256])
        self.head = torch.nn.Linear(width, 256)
        # Adam's decay holds the head, and the tables' own does what egg's prior does.
        self.optimizers = [
            torch.optim.AdamW(self.head.parameters(), lr=0.01, weight_decay=1.0),
            torch.optim.Adagrad(
                self.tables.parameters(), lr=0.3, eps=1e-5, weight_decay=0.3 / size, fused=True
            ),
        ]

    def inputs(self, tokens: Any) -> Any:
        rows, hashes = [tokens], tokens
        for order in range(1, self.ORDERS):
            hashes = (hashes.roll(1) * 0x2F0B4A87 + tokens + 1) % (2**31 - 1)
            rows.append(order * self.rows + hashes % self.rows)
        return torch.stack(rows, dim=-1)

    def __call__(self, inputs: Any) -> Any:
        return self.head(self.tables(inputs.flatten(0, 1))).unflatten(0, inputs.shape[:2])


def bits(model: Gru | Tables, inputs: Any, targets: Any) -> Any:
    loss = torch.nn.functional.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())
    return loss / math.log(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="its last twentieth is held out")
    parser.add_argument("--tables", action="store_true", help="in place of the GRU")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--batch", type=int, default=64, help="runs of 32 bytes in a step")
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    targets = torch.frombuffer(bytearray(options.text.read_bytes()), dtype=torch.uint8).long()
    size = len(targets) - len(targets) // 20
    if len(targets) - size < CHUNK:
        parser.error(f"{options.text} is too short: give at least {20 * CHUNK} bytes")
    torch.manual_seed(0)
    model = (Tables if options.tables else Gru)(options.width, size)
    inputs = model.inputs(targets.roll(1))
    held_out = torch.arange(size, size + (len(targets) - size) // CHUNK * CHUNK).view(-1, CHUNK)

    scores: list[float] = []
    spent, steps = 0.0, 0
    while len(scores) < CHECKS:
        start = time.perf_counter()
        places = torch.randint(size - 32, (options.batch, 1)) + torch.arange(32)
        bits(model, inputs[places], targets[places]).mul(math.log(2)).backward()
        for optimizer in model.optimizers:
            group = optimizer.param_groups[0]
            group["lr"] = optimizer.defaults["lr"] * max(1 - spent / options.seconds, 0.02)
            optimizer.step()
            optimizer.zero_grad()
        spent, steps = spent + time.perf_counter() - start, steps + 1
        if spent >= options.seconds * (len(scores) + 1) / CHECKS:
            with torch.no_grad():
                scores.append(float(bits(model, inputs[held_out], targets[held_out])))
    tokens = steps * options.batch * 32
    print(f"{min(scores):.3f} held-out bits per byte at best, and {scores[-1]:.3f} at the end")
    print(f"{tokens / 1e6:.1f} million tokens in {spent:.0f} s")


if __name__ == "__main__":
    main()
