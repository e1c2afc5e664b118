#!/usr/bin/env python3
"""Times a pretrained model in egg's int8, llama.cpp and PyTorch, which take turns."""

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

# Tokens a second: of the prompt, of decoding after it, and in egg of many sequences in all.
Speeds = dict[str, float]


def output_of(*words: object) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{words[0]} failed: {done.stderr.strip()}")
    return done.stdout


def time_egg(options: argparse.Namespace) -> Speeds:
    backend = options.backend or json.loads(output_of(options.egg, "info", "--json"))["backends"][0]
    flags = ["--model", options.model, "--prompt-tokens", options.prompt, "--runs", RUNS]
    flags += ["--length", options.tokens, "--threads", options.threads, "--backend", backend]
    flags += ["--sequences", options.sequences]
    samples = json.loads(output_of(options.egg, "llm", "compare", "--json", *flags))["benchmarks"]

    runs: dict[str, list[float]] = {}
    for each in samples:
        if "/float32-" not in each["name"]:
            part = each["name"].split("/")[0].split("-")[1]
            runs.setdefault(part, []).append(each["items"] / each["real_time"])
    share = [each["share_of_memory_speed"] for each in samples if "-decode/" in each["name"]][-1]
    print(f"egg decodes at {share:.0%} of memory's speed")
    return {part: statistics.median(speeds) for part, speeds in runs.items()}


def time_llama(options: argparse.Namespace) -> Speeds:
    def speed(*flags: object) -> float:
        common = ["-m", options.gguf, "-t", options.threads, "-r", RUNS, "-o", "json"]
        results = json.loads(output_of(options.llama_bench, *common, "-fa", "0,1", *flags))
        return max(float(statistics.median(each["samples_ts"])) for each in results)

    prompt = speed("-p", options.prompt, "-n", 0)
    return {"prompt": prompt, "decode": speed("-p", 0, "-n", options.tokens, "-d", options.prompt)}


def time_pytorch(options: argparse.Namespace) -> Speeds:
    torch = importlib.import_module("torch")
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    library = importlib.import_module("transformers")
    model = library.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    prompts, decodings = [], []
    for _ in range(RUNS):
        start = time.perf_counter()
        out = model(torch.arange(options.prompt)[None], logits_to_keep=1)
        middle = time.perf_counter()
        for _ in range(options.tokens):
            out = model(out.logits[:, -1:].argmax(-1), past_key_values=out.past_key_values)
        prompts.append(options.prompt / (middle - start))
        decodings.append(options.tokens / (time.perf_counter() - middle))
    return {"prompt": statistics.median(prompts), "decode": statistics.median(decodings)}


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
    parser.add_argument("--sequences", type=int, default=0, help="that egg also decodes at once")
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

    def show(part: str, engine: str, its_part: str) -> None:
        speed = statistics.median(each[engine][its_part] for each in rounds)
        ratios = sorted(each["egg"][part] / each[engine][its_part] for each in rounds)
        spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(
            f"{its_part:<10}{engine:<10}{speed:8.1f} tokens a second; egg's {part} ratio {spread}"
        )

    for part in ("prompt", "decode"):
        for name in engines:
            show(part, name, part)
    if options.sequences:
        show("members", "egg", "members")
        show("members", "egg", "sequences")
        for name in engines:
            show("members", name, "decode")


if __name__ == "__main__":
    main()
