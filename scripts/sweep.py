#!/usr/bin/env python3
"""Trains a grid of options over several seeds, one run at a time, and ends in one report.

example:
  scripts/sweep.py --out sweep --grid lr=0.3,0.6 --grid width=16,32 -- book.txt --seconds 20
"""

import argparse
import hashlib
import itertools
import json
import re
import shlex
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

MOST_RUNS = 10_000
# The report draws this many runs, one for each of the best settings.
MOST_CURVES = 8


class SweepError(Exception):
    pass


@dataclass(frozen=True)
class Run:
    bits: float
    unit: str
    member_tokens: int
    speed: float
    log: Path


def axis(text: str) -> list[str]:
    """`lr=1,2` as the flags `--lr=1` and `--lr=2`."""
    if not re.fullmatch(r"[a-z][a-z0-9-]*=[\w.+-]+(,[\w.+-]+)*", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE,VALUE,...")
    name, values = text.split("=")
    return [f"--{name}={value}" for value in values.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--out", type=Path, required=True, help="a folder; runs that it holds are not repeated")
    add("--grid", type=axis, action="append", default=[], help="NAME=VALUE,VALUE,...; repeatable")
    add("--also", type=str.split, action="append", default=[], help="'NAME=VALUE ...': another row")
    add("--seeds", type=int, default=3, help="seeds from 0 on (default 3)")
    add("--egg", type=Path, default=Path(__file__).parent.parent / "build" / "egg")
    add("train", nargs="+", help="after --: the arguments of `egg train` that all runs share")
    arguments = parser.parse_args()
    try:
        also = [[flag for word in row for flag in axis(word)] for row in arguments.also]
    except argparse.ArgumentTypeError as cause:
        parser.error(f"--also: {cause}")
    grid = itertools.islice(itertools.product(*arguments.grid), MOST_RUNS + 1)
    arguments.settings = [list(flags) for flags in grid] + also
    if not 1 <= arguments.seeds * len(arguments.settings) <= MOST_RUNS:
        parser.error(f"the grid times --seeds must make 1 to {MOST_RUNS} runs")
    words = [*arguments.train, *arguments.settings[0]]
    if not any(word.startswith(("--steps", "--seconds")) for word in words):
        parser.error("give --steps or --seconds after --, or the first run would never end")
    return arguments


def egg(program: Path, *words: str | Path) -> str:
    done = subprocess.run([program, *words], capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise SweepError(f"{shlex.join(map(str, words))}: {cause}")
    return done.stdout


def train(program: Path, shared: list[str], flags: list[str], out: Path) -> Run:
    """The name holds a digest of the program and its command, so that no other reuses a result."""
    digest = hashlib.sha256(program.read_bytes() + repr([shared, flags]).encode()).hexdigest()[:8]
    stem = "_".join(flag.removeprefix("--") for flag in flags)[:150] + "_" + digest
    result, log = out / f"{stem}.json", out / f"{stem}.csv"
    if not result.exists():
        print("training", *flags, file=sys.stderr)
        files: list[str | Path] = ["--out", out / f"{stem}.safetensors", "--log", log]
        partial = out / f"{stem}.partial"
        partial.write_text(egg(program, "train", *shared, *flags, *files, "--force", "--json"))
        partial.rename(result)
    found = json.loads(result.read_text())
    unit = "token" if found["validation_bits_per_byte"] is None else "byte"
    return Run(
        found[f"validation_bits_per_{unit}"],
        unit,
        found["member_tokens"],
        found["member_tokens_per_second"],
        log,
    )


def median_bits(runs: list[Run]) -> float:
    return statistics.median(run.bits for run in runs)


def table(ranked: list[tuple[list[str], list[Run]]]) -> str:
    unit = ranked[0][1][0].unit
    lines = [
        f"| Options | Held-out bits per {unit} | Range over seeds | Member-tokens | A second |",
        "|---|---|---|---|---|",
    ]
    for flags, runs in ranked:
        bits = [run.bits for run in runs]
        tokens = statistics.median(run.member_tokens for run in runs)
        speed = statistics.median(run.speed for run in runs)
        name = f"`{' '.join(flags)}`" if flags else "As given"
        lines.append(
            f"| {name} | {median_bits(runs):.3f} | {min(bits):.3f} to {max(bits):.3f} "
            f"| {tokens / 1e6:.1f}M | {speed / 1e6:.2f}M |"
        )
    return "\n".join(lines) + "\n"


def main() -> None:
    given = parse_arguments()
    runs = given.out / "runs"
    runs.mkdir(parents=True, exist_ok=True)
    seeds = [f"--seed={seed}" for seed in range(given.seeds)]
    results = [
        (flags, [train(given.egg, given.train, [*flags, seed], runs) for seed in seeds])
        for flags in given.settings
    ]
    results.sort(key=lambda result: median_bits(result[1]))
    (given.out / "sweep.md").write_text(table(results))
    print(table(results), end="")
    logs = [f"--log={each[0].log}" for _, each in results[:MOST_CURVES]]
    egg(given.egg, "report", *logs, "--html", given.out / "sweep.html")
    print(f"wrote {given.out / 'sweep.md'}, and loss curves in sweep.html", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (SweepError, OSError) as cause:
        sys.exit(f"sweep: {cause}")
    except KeyboardInterrupt:
        sys.exit(130)
