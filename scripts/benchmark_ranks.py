#!/usr/bin/env python3
"""Times `egg train` over MPI on two cores, checks a cost model, and projects it to many GPUs.

It needs Linux and Open MPI. The `network` part needs root, for a namespace with a slow loopback.
"""

import argparse
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MAX_POPULATION = 1 << 24
REPORT_BYTES = 80
LENGTH_BYTES = 4
SUMS_PER_RUN = 512
BOUND_BYTES = 8
PAPER = "--preset paper"
# The paper's model in steps short enough for what is sent to show.
SHORT = f"{PAPER} --population 4096 --tokens 1"

Result = dict[str, Any]


def fitness_bytes(ranks: int, population: int) -> float:
    """What a rank gives MPI to gather in a step, with sign fitness and equal shards."""
    return REPORT_BYTES + LENGTH_BYTES + math.ceil(population / 10 / ranks)


def gradient_bytes(weights: int, width: int) -> float:
    """What a rank gives MPI in a step when it sums gradients of `width` bytes a weight."""
    return REPORT_BYTES + weights * width + math.ceil(weights / SUMS_PER_RUN) * BOUND_BYTES


def ring_bytes(ranks: int, summed: float) -> float:
    """What each rank sends when an array of `summed` bytes is all-reduced around a ring."""
    return 2 * (ranks - 1) / ranks * summed


@dataclass(frozen=True)
class Cluster:
    member_tokens_per_second: float = 30e6  # of one GPU
    ranks_per_host: int = 8
    link_bytes_per_second: float = 12.5e9  # of one host; also taken for shared memory
    round_seconds: float = 5e-6
    host_seconds_per_weight: float = 7e-9  # to narrow, add and widen a gradient
    card_bytes_per_second: float = 12e9

    def step_seconds(
        self, ranks: int, population: int, tokens: int, weights: int, exchange: str
    ) -> float:
        """With sign fitness. One pair's gradient takes as many multiplies as one member-token."""
        scoring = population / ranks * tokens / self.member_tokens_per_second
        gradient = population / 2 / self.member_tokens_per_second
        # A step has two agreements, two small gathers, and the lengths or bounds of its exchange.
        rounds = 5 * 2 * math.ceil(math.log2(ranks))
        if exchange == "fitness":
            rounds += ranks - 1
            sent = (ranks - 1) * fitness_bytes(ranks, population)
        else:
            rounds += 2 * (ranks - 1)
            sent = ring_bytes(ranks, gradient_bytes(weights, 4))
            copying = 2 * 8 / self.card_bytes_per_second
            gradient = gradient / ranks + weights * (self.host_seconds_per_weight + copying)
        sharing = self.ranks_per_host if ranks > self.ranks_per_host else 1
        network = rounds * self.round_seconds + sent * sharing / self.link_bytes_per_second
        return scoring + gradient + network


class Bench:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments = arguments
        self.cores = sorted(os.sched_getaffinity(0))[:2]
        valid = folder / "valid"
        valid.write_text("held out")
        self.train = [arguments.egg, "train", arguments.text, "--valid", valid]
        self.train += ["--out", folder / "model", "--force", "--json"]

    def pinned(self, cores: list[int], flags: str) -> list[Any]:
        pin = ["taskset", "--cpu-list", ",".join(map(str, cores))]
        return [*pin, *self.train, "--threads", len(cores), *flags.split()]

    def on_ranks(self, count: int, flags: str, link: str = "sm") -> list[Any]:
        words = [self.arguments.mpiexec, "--allow-run-as-root", "--oversubscribe"]
        words += ["--bind-to", "none", "--mca", "pml", "ob1", "--mca", "btl", f"self,{link}"]
        words += ["--mca", "btl_tcp_if_include", "lo"]
        for rank in range(count):
            words += ["-n", 1, *self.pinned([self.cores[rank % 2]], flags), ":"]
        return words[:-1]

    def speed(self) -> None:
        print("Two ranks, over two threads")
        for flags in ("--steps 120", "--model transformer --steps 150", f"{PAPER} --steps 3"):
            ratios = [
                rate(self.on_ranks(2, flags)) / rate(self.pinned(self.cores, flags))
                for _ in range(self.arguments.rounds)
            ]
            print(f"  {flags}: {spread(ratios)}")

    def uneven(self) -> None:
        print("One rank slowed by two busy loops on its core, over the ranks' summed speed")
        for flags in ("--seconds 6", f"{PAPER} --seconds 20"):
            ratios, slowdowns = [], []
            with busy_loops(self.cores[1]):
                for _ in range(self.arguments.rounds):
                    fast, slow = (rate(self.pinned([core], flags)) for core in self.cores)
                    ratios.append(rate(self.on_ranks(2, flags)) / (fast + slow))
                    slowdowns.append(fast / slow)
            print(f"  {flags}: {spread(ratios)}; slowed by {spread(slowdowns)}")

    def traffic(self) -> None:
        print("Bytes that a rank gives MPI in a step: measured, and the model's")
        for ranks in (2, 3, 5, 8):
            for exchange in ("fitness", "votes"):
                result = run(self.on_ranks(ranks, f"{SHORT} --steps 1 --exchange {exchange}"))
                sent = statistics.mean(rank["bytes_sent_per_step"] for rank in result["ranks"])
                if exchange == "fitness":
                    model = f"{fitness_bytes(ranks, 4096):.0f}"
                else:
                    both = (gradient_bytes(result["parameters"], width) for width in (2, 4))
                    model = "{:.0f} with 2 bytes a weight, {:.0f} with 4".format(*both)
                print(f"  {ranks} ranks by {exchange}: {sent:.0f}; {model}")

    def network(self) -> None:
        print("Seconds that a slow link adds to summing gradients: measured, and the model's")
        flags = f"{SHORT} --steps 6 --exchange votes"
        for ranks in (2, 4):
            words = self.on_ranks(ranks, flags, "tcp")
            fast = 4096 / rate(words)
            for megabits in (1000, 250):
                with slow_loopback(megabits) as inside:
                    result = run([*inside, *words])
                added = 4096 / result["member_tokens_per_second"] - fast
                summed = sum(rank["bytes_sent_per_step"] for rank in result["ranks"])
                model = 8e-6 * ring_bytes(ranks, summed) / megabits
                print(f"  {ranks} ranks sharing {megabits} Mbit/s: {added:.2f}; {model:.2f}")

    def host(self) -> None:
        # With so few members, the exchange is all that tells the two apart.
        flags = f"{PAPER} --population 64 --tokens 1 --steps 40 --exchange"
        summing = run(self.on_ranks(2, f"{flags} votes"))
        added = 64 / summing["member_tokens_per_second"]
        added -= 64 / rate(self.on_ranks(2, f"{flags} fitness"))
        print(f"Summing gradients takes {added / summing['parameters'] * 1e9:.1f} ns a weight")

    def projection(self) -> None:
        weights = run(self.pinned(self.cores, f"{SHORT} --steps 0"))["parameters"]
        gpus = Cluster()
        print(f"Projected efficiency of {PAPER}, assuming {gpus}")
        for ranks in (8, 64, 1024):
            population = min(262_144 * ranks, MAX_POPULATION)
            ideal = population / ranks * 100.5 / gpus.member_tokens_per_second
            efficiencies = (
                f"{ideal / gpus.step_seconds(ranks, population, 100, weights, way):.0%} by {way}"
                for way in ("fitness", "votes")
            )
            print(f"  {ranks} GPUs, {population} members: {', '.join(efficiencies)}")


def run(words: list[Any]) -> Result:
    done = subprocess.run([str(word) for word in words], capture_output=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr.decode(errors="replace"))
    result: Result = json.loads(done.stdout)
    return result


def rate(words: list[Any]) -> float:
    return float(run(words)["member_tokens_per_second"])


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.3f} ({min(values):.3f} to {max(values):.3f})"


@contextlib.contextmanager
def busy_loops(core: int) -> Iterator[None]:
    words = ["taskset", "--cpu-list", str(core), "sh", "-c", "while :; do :; done"]
    with contextlib.ExitStack() as cleanup:
        for _ in range(2):
            cleanup.callback(cleanup.enter_context(subprocess.Popen(words)).kill)
        yield


@contextlib.contextmanager
def slow_loopback(megabits: int) -> Iterator[list[str]]:
    """Gives the words that run a command inside it."""
    name = f"egg-{os.getpid()}"
    inside = ["ip", "netns", "exec", name]
    subprocess.run(["ip", "netns", "add", name], check=True)
    try:
        subprocess.run([*inside, "ip", "link", "set", "lo", "up"], check=True)
        limit = f"tc qdisc add dev lo root tbf rate {megabits}mbit burst 256kb latency 2s"
        subprocess.run([*inside, *limit.split()], check=True)
        yield inside
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)


def main() -> None:
    parts = ["speed", "uneven", "traffic", "network", "host", "projection"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="what to train on")
    parser.add_argument("--only", choices=parts, action="append", help="repeatable; else all")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=9, metavar="N")
    parser.add_argument("--mpiexec", default="mpiexec")
    parser.add_argument("--egg", type=Path, default=Path(__file__).parent.parent / "build" / "egg")
    arguments = parser.parse_args()
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("it needs two cores")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments, Path(folder))
        for part in arguments.only or parts:
            try:
                getattr(bench, part)()
            except (OSError, subprocess.CalledProcessError) as cause:
                sys.exit(f"{part}: {cause}")


if __name__ == "__main__":
    main()
