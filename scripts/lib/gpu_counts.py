"""Joins the executor's counts to the machine code, for scripts/gpu-counts.

The executor says how often each `for` of the source repeats. In the machine code, a branch back on
that line closes the loop. Each instruction counts as often as the innermost loop around it repeats,
or else once for each thread. Both sides of every other branch count, as do threads that leave
early, so the total errs upward.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# An H100 SXM's: between kernels of a graph; from its L2 cache; 132 times 128 lanes at 1.75 GHz.
SECONDS_EACH = {
    "launches": 2.5e-6,
    "bytes_per_member_token": 1 / 5.5e12,
    "instructions_per_member_token": 1 / 29.6e12,
}
GOALS = {
    "paper": {
        "launches": 400,
        "bytes_per_member_token": 55_000,
        "instructions_per_member_token": 200_000,
    },
    "small": {"launches": 20},
}

Counts = dict[str, int]


@dataclass
class Kernel:
    instructions: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)  # FILE:LINE of each instruction
    labels: dict[str, int] = field(default_factory=dict)

    def target_of(self, place: int, opcode: str) -> int | None:
        found = re.search(rf"\b{opcode}\b.*`\((\S+)\)", self.instructions[place])
        return self.labels[found[1]] if found else None

    def repeats(self, threads: int, trips: Counts) -> list[float]:
        """How often each instruction runs, over all threads."""
        places = range(len(self.instructions))
        ends: dict[tuple[int, str], int] = {}
        for place in places:
            start = self.target_of(place, "BRA")
            if start is not None and start <= place and self.lines[place] in trips:
                ends[start, self.lines[place]] = place + 1
        # Inlining copies a loop, and the copies share its trips.
        copies = Counter(line for _, line in ends)
        counts = [float(threads) for _ in places]
        for (start, line), end in sorted(ends.items(), key=lambda each: each[0][0] - each[1]):
            counts[start:end] = [trips[line] / copies[line]] * (end - start)

        calls: dict[int, float] = {}
        for place in places:
            if (callee := self.target_of(place, "CALL")) is not None:
                calls[callee] = calls.get(callee, 0) + counts[place]
        starts = sorted(calls)
        for start, end in zip(starts, [*starts[1:], len(counts)], strict=False):
            counts[start:end] = [calls[start]] * (end - start)
        return counts


def demangled(name: str) -> str:
    done = subprocess.run(["c++filt", "-t", name], capture_output=True, text=True, check=True)
    return done.stdout.strip().replace("egg::detail::gpu::", "")


def read_kernels(listing: str) -> dict[str, Kernel]:
    """By the names of their tasks."""
    kernels: dict[str, Kernel] = {}
    kernel = Kernel()
    line = ""
    for text in listing.splitlines():
        if found := re.match(r"\.text\.(\S+):", text):
            kernel = kernels[re.sub(r".*>\((.*)\)$", r"\1", demangled(found[1]))] = Kernel()
        elif found := re.match(r"(\S+):", text):
            kernel.labels[found[1]] = len(kernel.instructions)
        elif found := re.search(r'//## File "(.*?)", line (\d+)', text):
            line = f"{found[1]}:{found[2]}"
        elif (found := re.match(r"\s+/\*\w+\*/\s+(.*);", text)) and "NOP" not in found[1]:
            kernel.instructions.append(found[1])
            kernel.lines.append(line)
    return kernels


def count_kernel(name: str, kernel: Kernel, seen: dict[str, Any], member_tokens: int) -> Counts:
    repeats = kernel.repeats(seen["threads"], seen.get("trips", {}))
    # The executor counts this one instruction itself, which tests the reading of the loops.
    wgmmas = sum(n for n, text in zip(repeats, kernel.instructions, strict=True) if "IGMMA" in text)
    if abs(wgmmas - seen["wgmmas"]) > 0.01 * seen["wgmmas"]:
        sys.exit(
            f"gpu-counts: the loops of {name} give {wgmmas:.0f} wgmma instructions, but the "
            f"executor ran {seen['wgmmas']}: its machine code was not understood"
        )
    return {
        "launches": seen["launches"],
        "bytes_per_member_token": round(seen["bytes"] / member_tokens),
        "instructions_per_member_token": round(sum(repeats) / member_tokens),
    }


def print_table(preset: str, member_tokens: int, rows: dict[str, Counts], total: Counts) -> None:
    def print_row(name: str, *cells: str) -> None:
        print(f"  {name:<40}" + "".join(f"{cell:>14}" for cell in cells))

    print(f"{preset}: {member_tokens:,} member-tokens in a step")
    print_row("", "launches", "bytes", "instructions")
    print_row("", "in a step", "for each", "member-token")
    ordered = sorted(rows.items(), key=lambda row: -row[1]["instructions_per_member_token"])
    for name, counts in [*ordered, ("all", total)]:
        print_row(name, *(f"{count:,}" for count in counts.values()))
    floors = {key: total[key] * each for key, each in SECONDS_EACH.items()}
    floors["launches"] /= member_tokens
    print_row("floor on an H100, in ns", *(f"{1e9 * s:.2f}" for s in floors.values()))
    most = 1e-6 / max(floors.values())
    print(f"  These counts allow at most {most:.0f} million member-tokens a second.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counted", type=Path)
    parser.add_argument("listing", type=Path)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    kernels = read_kernels(options.listing.read_text())
    totals: dict[str, Counts] = {}
    for preset, step in json.loads(options.counted.read_text()).items():
        named = {demangled(name): seen for name, seen in step["kernels"].items()}
        rows = {
            name: count_kernel(name, kernels[name], seen, step["member_tokens"])
            for name, seen in named.items()
        }
        totals[preset] = {key: sum(row[key] for row in rows.values()) for key in SECONDS_EACH}
        if not options.json:
            print_table(preset, step["member_tokens"], rows, totals[preset])
    if options.json:
        print(json.dumps(totals))
    for preset, goals in GOALS.items():
        for key, goal in goals.items():
            if options.check and totals[preset][key] > goal:
                sys.exit(f"gpu-counts: {preset} has {totals[preset][key]} {key}, above {goal}")


if __name__ == "__main__":
    main()
