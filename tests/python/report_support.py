"""Makes up benchmark runs and logs for `egg report`, and reads its pages back."""

import json
from html.parser import HTMLParser
from pathlib import Path

from support import output, write

SHAPES = ["1024x256x256", "1024x1024x256", "1024x256x1024", "256x2048x512"]
NETWORKS = ["decode-1x4096x4096", "prompt-128x512x512", "conv-3x3-3136x64x576"]
HEADER = (
    "step,seconds,member_tokens,member_tokens_per_second,train_bits_per_byte,"
    "validation_bits_per_byte\n"
)


def case(name, *gmacs, threads=1, dimensions="dynamic", **fields):
    """A sample for each rate. `name` is KERNEL/SHAPE/INPUTS/IMPLEMENTATION."""
    common = {
        "name": f"{name}/{dimensions}/threads:{threads}/min_time:0.010/real_time",
        "run_type": "iteration",
        "time_unit": "ns",
        "macs": 1e6,
    }
    return [common | {"real_time": 1e6 / rate} | fields for rate in gmacs]


def products(name, inputs, rates, kernel="gemm", **fields):
    """One rate for all the model shapes, or a list with one for each."""
    rates = rates if isinstance(rates, list) else [rates] * len(SHAPES)
    return [
        sample
        for shape, rate in zip(SHAPES, rates, strict=True)
        for sample in case(f"{kernel}/{shape}/{inputs}/{name}", rate, outputs=100, **fields)
    ]


def run_file(*cases, name="run.json", **context):
    samples = [sample for each in cases for sample in each]
    return write(name, json.dumps({"context": context, "benchmarks": samples}).encode())


def run_list(*paths, name="list.json"):
    """One run from those of several processes, as scripts/benchmark joins them."""
    return write(name, b"[" + b",".join(path.read_bytes() for path in paths) + b"]")


def layers(name, rates, output="int32", **fields):
    """A rate for each of the networks."""
    return [
        sample
        for shape, rate in zip(NETWORKS, rates, strict=True)
        for sample in case(f"network-{output}/{shape}/calibrated/{name}", rate, outputs=8, **fields)
    ]


def log_text(steps):
    """The loss falls from 8 to 4, and every second step is checked."""
    rows = []
    for step in range(1, steps + 1):
        bits = 8 - 4 * step / steps
        held_out = "" if step % 2 else f"{bits - 0.5:.5f}"
        rows.append(f"{step},{step / 2:.3f},{step * 100},200,{bits:.5f},{held_out}\n")
    return HEADER + "".join(rows)


class Page(HTMLParser):
    """`tables[section, caption]` is a list of rows, the header first."""

    def __init__(self, *arguments):
        super().__init__()
        self.terminal = output("report", *arguments, "--html page.html").decode()
        self.tags, self.tables, self.text, self.words = [], {}, "", ""
        self.section = self.caption = ""
        self.paragraphs = {}
        self.feed(Path("page.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag == "tr":
            self.tables.setdefault((self.section, self.caption), []).append([])
        if tag != "small":
            self.words = ""

    def handle_data(self, data):
        self.words += data
        self.text += data

    def handle_endtag(self, tag):
        if tag == "h2":
            self.section, self.caption = self.words, ""
        elif tag == "h3":
            self.caption = self.words
        elif tag == "p":
            self.paragraphs.setdefault(self.section, []).append(self.words)
        elif tag in ("th", "td"):
            self.tables[self.section, self.caption][-1].append(self.words)

    def rows(self, section, caption=""):
        """The rows of the section's first table whose caption starts so."""
        return next(
            rows[1:]
            for (title, words), rows in self.tables.items()
            if title == section and words.startswith(caption)
        )

    def curves(self):
        """The points of every polyline that is more than a straight stroke."""
        lines = [fields["points"].split() for tag, fields in self.tags if tag == "polyline"]
        return [[tuple(map(float, at.split(","))) for at in line] for line in lines if line[2:]]
