#!/usr/bin/env python3
"""Times egg's int8 GPT-2 beside llama.cpp and PyTorch, in rounds in which they take turns."""

import argparse
import importlib
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RUNS = 3

# Tokens a second: of the prompt, and of decoding after it.
Speeds = tuple[float, float]


def output_of(*words: object) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{words[0]} failed: {done.stderr.strip()}")
    return done.stdout


def time_egg(options: argparse.Namespace) -> Speeds:
    backend = options.backend or json.loads(output_of(options.egg, "info", "--json"))["backends"][0]
    flags = ["--model", options.model, "--prompt-tokens", options.prompt, "--runs", RUNS]
    flags += ["--length", options.tokens, "--threads", options.threads, "--backend", backend]
    samples = json.loads(output_of(options.egg, "gpt2", "compare", "--json", *flags))["benchmarks"]

    def speed(kernel: str) -> float:
        own = [s for s in samples if s["name"].startswith(kernel) and "/float32-" not in s["name"]]
        return statistics.median(float(each["items"] / each["real_time"]) for each in own)

    print(f"egg decodes at {samples[-1]['share_of_memory_speed']:.0%} of memory's speed")
    return speed("gpt2-prompt"), speed("gpt2-decode")


def time_llama(options: argparse.Namespace) -> Speeds:
    def speed(*flags: object) -> float:
        common = ["-m", options.gguf, "-t", options.threads, "-r", RUNS, "-o", "json"]
        results = json.loads(output_of(options.llama_bench, *common, "-fa", "0,1", *flags))
        return max(float(statistics.median(each["samples_ts"])) for each in results)

    prompt = speed("-p", options.prompt, "-n", 0)
    return prompt, speed("-p", 0, "-n", options.tokens, "-d", options.prompt)


def time_pytorch(options: argparse.Namespace) -> Speeds:
    torch = importlib.import_module("torch")
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    model = importlib.import_module("transformers").GPT2LMHeadModel.from_pretrained(options.model)
    prompts, decodings = [], []
    for _ in range(RUNS):
        start = time.perf_counter()
        out = model(torch.arange(options.prompt)[None], logits_to_keep=1)
        middle = time.perf_counter()
        for _ in range(options.tokens):
            out = model(out.logits[:, -1:].argmax(-1), past_key_values=out.past_key_values)
        prompts.append(options.prompt / (middle - start))
        decodings.append(options.tokens / (time.perf_counter() - middle))
    return statistics.median(prompts), statistics.median(decodings)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--egg", type=Path, default=ROOT / "build/egg")
    parser.add_argument("--model", type=Path, default=ROOT / "models/gpt2")
    parser.add_argument("--backend", help="egg's; by default the best")
    parser.add_argument("--llama-bench", type=Path, help="llama.cpp's, built for this processor")
    parser.add_argument("--gguf", type=Path, help="the same model at Q8_0")
    parser.add_argument("--pytorch", action="store_true", help="needs torch and transformers")
    parser.add_argument("--prompt", type=int, default=128, help="tokens")
    parser.add_argument("--tokens", type=int, default=64, help="to decode")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if (options.llama_bench is None) != (options.gguf is None):
        parser.error("give both --llama-bench and --gguf, or neither")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main() -> None:
    options = parse_arguments()
    engines: dict[str, Callable[[argparse.Namespace], Speeds]] = {"egg": time_egg}
    if options.llama_bench:
        engines["llama.cpp"] = time_llama
    if options.pytorch:
        engines["PyTorch"] = time_pytorch
    rounds = [{name: run(options) for name, run in engines.items()} for _ in range(options.rounds)]
    for part, title in enumerate(["prompt", "decoding"]):
        for name in engines:
            speed = statistics.median(each[name][part] for each in rounds)
            ratios = sorted(each["egg"][part] / each[name][part] for each in rounds)
            spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            print(f"{title:<9}{name:<10}{speed:8.1f} tokens a second; egg's ratio {spread}")


if __name__ == "__main__":
    main()
