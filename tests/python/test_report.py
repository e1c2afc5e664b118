"""`egg report`, on runs whose figures can be worked out in the head."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from report_support import (
    HEADER,
    SHAPES,
    Page,
    case,
    layers,
    log_text,
    products,
    run_file,
    run_list,
)
from support import FAILURE, TINY, USAGE, assert_refused, output, report, write


@pytest.fixture
def matrix(own_folder):
    return run_file(
        case("peak/registers/typical/sse4", 50),
        case("peak/registers/typical/avx2", 80, 100, 90),
        products("avx2", "typical", [20, 80, 40, 40]),
        products("avx2", "full-range", 30),
        products("native", "typical", 50),
        products("native", "typical", 60, dimensions="static"),
        # Right on typical inputs, but not an exact peer there either.
        products("onednn-gemm", "typical", 80, peer=1),
        products("onednn-gemm", "full-range", 75, peer=1, wrong=25),
        products("xnnpack", "typical", 20, peer=1),
        products("xnnpack", "full-range", 20, peer=1),
        case("gemm/1x64x64/typical/avx2", 3),
        case("gemm/1x64x64/typical/xnnpack", 4, peer=1),
        case(f"gemm/{SHAPES[0]}/typical/avx2", 120, threads=2),
        products("avx2", "typical", 40, kernel="gemm-requantize"),
        products("avx2", "typical", 36, kernel="gemm-perturbed"),
        case("step/paper/fresh/avx2", 30, items=1000, bounded_share=0.625),
        case("step/paper/fresh/onednn-matmul", 50, peer=1),
        case("step/paper/fresh/xnnpack", 90, peer=1),
        case("inference/paper/fresh/avx2", 20, items=2000),
        case("step/pairs/fresh/avx2", 10),
        case("step/pairs-x10/fresh/avx2", 11, macs=1e7, real_time=9e5),
        processor="Hen 9000",
        compiler="GCC 12.2",
        native="avx2",
        host_name="private-host",
    )


def test_the_summary(matrix):
    page = Page(matrix)
    assert page.tables["Summary", ""][0] == ["ratio", "avx2", "native", "native/static"]
    assert {row[0]: row[1] for row in page.rows("Summary")} == {
        "gemm / fastest peer, typical": "0.50",
        "gemm / fastest exact peer, typical": "2.00",
        "gemm / fastest peer, full-range": "0.40",
        "gemm / fastest exact peer, full-range": "1.50",
        "gemm / fastest exact peer, lowest": "0.75",
        "shape of the lowest": "1x64x64",
        "inputs of the lowest": "typical",
        "gemm-perturbed / gemm-requantize, typical": "0.90",
        "step / oneDNN's products, paper, fresh": "0.60",
        "step / inference, paper, fresh": "0.75",
        "dispatched / native, gemm, typical": "0.80",
        "time of step pairs-x10 / pairs, fresh": "9.00",
    }


def test_shares_ratios_exactness_and_the_machine(matrix):
    page = Page(matrix)
    shares = [row[:4] for row in page.rows("gemm", "Share of peak")]
    assert [SHAPES[0], "typical", "1", "20.0%"] in shares
    assert [SHAPES[0], "typical", "2", "60.0%"] in shares
    assert page.rows("gemm", "Ratio")[0][3] == "0.25 (1.00)"
    assert page.rows("step", "Share of multiplies") == [["paper", "fresh", "1", "62.5%"]]
    verdicts = {row[0]: (row[1], row[-1]) for row in page.rows("Exactness")}
    assert verdicts["onednn-gemm"] == ("inexact", "25.0%")
    assert verdicts["avx2"] == ("exact", "0%")
    assert verdicts["onednn-matmul"] == ("unchecked", "")
    assert ["compiler", "GCC 12.2"] in page.rows("Machine and compiler")
    assert "private-host" not in page.text


@pytest.fixture
def by_backend(own_folder):
    widest = run_file(
        case("peak/registers/typical/avx512-vnni", 200),
        layers("avx512-vnni", [40, 180, 80]),
        layers("onednn-matmul", [10, 90, 160], peer=1),
        layers("onnxruntime", [80, 360, 160], peer=1),
        layers("avx512-vnni", [10, 100, 80], "uint8"),
        layers("onednn-fused", [10, 100, 160], "uint8", peer=1, wrong=1),
        layers("avx512-vnni", [60, 300, 200], threads=2),
        layers("onednn-matmul", [20, 150, 200], threads=2, peer=1),
        products("avx512-vnni", "typical", 150),
        products("onednn-matmul", "typical", 100, peer=1),
        case("small-gemm/1x32x32/typical/native", 10),
        case("small-gemm/1x32x32/typical/native", 45, dimensions="static"),
        case("small-gru/1x64/typical/native", 10),
        case("small-gru/1x64/typical/native", 5, dimensions="static"),
        name="widest",
        backend="avx512-vnni",
    )
    narrower = run_file(
        case("peak/registers/typical/avx2", 100),
        layers("avx2", [30, 60, 30]),
        layers("onednn-matmul", [10, 20, 10], peer=1, wrong=4),
        products("avx2", "typical", 60),
        products("onednn-matmul", "typical", 30, peer=1),
        name="narrower",
        backend="avx2",
    )
    return run_list(widest, narrower)


def test_real_networks_have_means_and_worst_cases(by_backend):
    page = Page(by_backend)

    def lines(caption):
        return [" ".join(row) for row in page.rows("Real networks", caption)]

    assert lines("Speed over oneDNN") == [
        "avx512-vnni int32 calibrated 1 3 1.59 0.50 conv-3x3 exact",
        "avx512-vnni uint8 calibrated 1 3 0.79 0.50 conv-3x3 12.5% wrong",
        "avx512-vnni int32 calibrated 2 3 1.82 1.00 conv-3x3 exact",
        "avx2 int32 calibrated 1 3 3.00 3.00 decode 50.0% wrong",
    ]
    assert lines("Speed over onnx") == ["avx512-vnni int32 calibrated 1 3 0.50 0.50 decode exact"]
    assert lines("Share of the register peak") == [
        "avx512-vnni int32 calibrated 1 1 90.0% 90.0% prompt",
        "avx512-vnni uint8 calibrated 1 1 50.0% 50.0% prompt",
        "avx2 int32 calibrated 1 1 60.0% 60.0% prompt",
    ]
    assert dict(page.rows("Static shapes")) == {
        "gemm 1x32x32": "4.50",
        "gru 1x64": "0.50",
        "geometric mean": "1.50",
    }


def test_a_back_end_meets_only_the_peers_and_the_peak_of_its_process(by_backend):
    page = Page(by_backend)
    assert page.rows("Summary")[:2] == [
        ["gemm / fastest peer, typical", "1.50", "2.00"],
        ["gemm / fastest exact peer, typical", "1.50", ""],
    ]
    assert page.rows("gemm", "Share of peak")[0][3:] == ["75.0%", "60.0%", "50.0%", "30.0%"]
    verdicts = {row[0]: row[1] for row in page.rows("Exactness")}
    assert (verdicts["onednn-matmul"], verdicts["onednn-matmul@avx2"]) == ("exact", "inexact")
    assert "0 moved beyond noise" in Page(by_backend, by_backend).terminal


def test_a_page_opens_with_the_verdict_and_its_charts(by_backend):
    page = Page(by_backend, "--markdown report.md --svg chart.svg")
    onednn, onnxruntime, peak, static, exact = page.paragraphs["Verdict"]
    assert re.match(r"With avx512-vnni, egg is faster than oneDNN.* 1.59 .* 3 shapes", onednn)
    assert re.search(r"ahead on 2 .* conv-3x3, at 0.50.* 3.00 with avx2.* 0.79, for uint8", onednn)
    assert "slower than onnxruntime" in onnxruntime
    assert "90.0% of its peak" in peak
    assert re.search("faster than dynamic.* 1.50 .* 0.50 .* gru 1x64", static)
    assert re.fullmatch("egg was exact.*: onednn-fused, onednn-matmul@avx2.", exact)

    order = [tag for tag, _ in page.tags if tag in ("p", "svg", "nav", "table")]
    assert order[:11] == ["p"] * 5 + ["svg"] * 5 + ["nav"]
    assert {"conv-3x3", "0.50"} <= set(ElementTree.parse("chart.svg").getroot().itertext())
    title, opening, *_ = Path("report.md").read_text(encoding="utf-8").split("\n## ")
    assert "|" not in title
    assert re.search(r"(?s)^Verdict.*\| prompt +\| █{24} \| +2.00 .*conv-3x3 +\| █{6} +\|", opening)


def test_the_verdict_without_networks_or_peers(matrix):
    speed, exact = Page(matrix).paragraphs["Verdict"]
    assert speed.startswith("With avx2, gemm is slower than the fastest peer: 0.50 ")
    assert exact.endswith(": onednn-gemm.")

    failed = case("gru/8x8/typical/neon", 9, error_occurred=True)
    page = Page(run_file(layers("neon", [1, 2, 3]), failed), "--svg chart.svg")
    alone, exact = page.paragraphs["Verdict"]
    assert alone.startswith("Neither oneDNN nor onnxruntime")
    assert exact.startswith("1 of egg's cases failed")
    assert {"GMAC/s", "2.00"} <= set(ElementTree.parse("chart.svg").getroot().itertext())


def test_only_the_summary_is_printed_on_request(by_backend):
    page = Page(by_backend, "--summary")
    titles = re.findall(r"(?m)^(.+)\n=+$", page.terminal)
    assert titles == ["Verdict", "Real networks", "Static shapes", "Summary"]
    assert len(page.rows("network-int32")) == 6


def test_a_gpu_is_not_held_to_the_processors_peak():
    run = run_file(
        case("peak/registers/typical/avx2", 100),
        case("gpu-gemm/256x256x256/typical/cuda", 5000),
        case("gpu-step/small-256/fresh/cuda", 2000, items=125),
        case("step/small/fresh/avx2", 2000, items=125),
    )
    page = Page(run)
    shared = {section for section, caption in page.tables if caption == "Share of peak"}
    assert shared == {"peak", "step"}
    assert page.rows("gpu-step", "Member-tokens")[0][3] == page.rows("step", "Member-tokens")[0][3]


def test_every_format_agrees_and_the_page_stands_alone(matrix):
    page = Page(matrix, "--markdown report.md --svg chart.svg")
    markdown = Path("report.md").read_text(encoding="utf-8")
    for label, value, *_ in page.rows("Summary"):
        assert re.search(rf"(?m)^  {re.escape(label)} +{value}", page.terminal)
        assert re.search(rf"(?m)^\| {re.escape(label)} +\| +{value} \|", markdown)
    assert "40.0" in ElementTree.parse("chart.svg").getroot().itertext()
    assert [tag for tag, _ in page.tags].count("svg") == 5
    for tag, fields in page.tags:
        assert tag not in ("script", "link", "img")
        assert fields.get("href", "#").startswith("#")


def test_an_unknown_kernel_gets_a_section_with_the_median():
    samples = case("attention/8x8/typical/neon", 1, 1, 1, macs=0, items=500)
    for sample, time, unit in zip(samples, (1, 9e6, 2000), ("ms", "ns", "us"), strict=True):
        sample.update(real_time=time, time_unit=unit)
    statistic = samples[0] | {"run_type": "aggregate", "wrong": float("nan")}
    assert Page(run_file(samples, [statistic])).rows("attention")[0][3].startswith("250k/s ±")


def test_a_case_that_failed_once_has_no_speed():
    name = "gru/8x8/typical/avx2"
    page = Page(run_file(case(name, 5), case(name, 9, error_occurred=True, error_message="NaN")))
    assert page.rows("Failed cases") == [[f"{name}/threads:1", "NaN"]]
    assert page.rows("gru") == [["8x8", "typical", "1", "failed"]]


def test_two_runs_show_what_moved_beyond_noise():
    def run_of(name, wrong, **rates):
        cases = [case(f"gru/{shape}/typical/avx2", *each) for shape, each in rates.items()]
        checked = case("gru/checked/typical/avx2", 10, 10, 10, outputs=9, wrong=wrong)
        return run_file(*cases, checked, name=name)

    quiet = [9.9, 10, 10.1]
    older = run_of("older", 0, same=quiet, slower=quiet, faster=quiet, noisy=[5, 10, 20], old=quiet)
    newer = run_of(
        "newer", 1, same=[10.5] * 3, slower=[5] * 3, faster=[13] * 3, noisy=[7, 14, 28], new=quiet
    )
    page = Page(older, newer)

    def listed(caption, *columns):
        rows = page.rows("Changes", caption)
        return [(row[0].split("/")[1], *(row[column] for column in columns)) for row in rows]

    assert listed("Moved", 3) == [("slower", "-50%"), ("faster", "+30%")]
    assert listed("Too noisy", 3) == [("noisy", "+40%")]
    assert listed("Changed exactness", 1, 2) == [("checked", "exact", "inexact")]
    assert (listed("Appeared"), listed("Vanished")) == ([("new",)], [("old",)])
    assert "0 moved beyond noise" in Page(older, older).terminal


def test_two_runs_on_different_machines_are_marked():
    cases = case("gru/64x64/typical/avx2", 10)
    hen, duck = (run_file(cases, name=name, processor=name) for name in ("hen", "duck"))
    assert "The runs differ" in Page(hen, duck).terminal
    assert "The runs differ" not in Page(hen, hen).terminal


def test_labels_stay_text():
    label = '<b x="1">&amp;|*a*[l](u)`\x1b[2J\n\uffff'
    shown = label.replace("\x1b", r"\x1b").replace("\n", r"\x0a")[:-1]
    first = run_file(
        products(label, label, 5),
        case(f"{label}/{label}/i/n", 5),
        case(f"network-{label}/{label}/{label}/{label}", 5),
        case(f"network-{label}/{label}/{label}/onednn{label}", 5, peer=1, wrong=1),
        processor=label,
    )
    run = run_list(first, run_file(case("a/b/c/d", 1, peer=1), name="second", backend=label))
    log = write(f"{label}.csv", log_text(4).encode())
    page = Page(run, "--log", log, "--markdown report.md --svg chart.svg")
    assert "b" not in [tag for tag, _ in page.tags]
    assert page.rows("Machine and compiler")[0][1].startswith(shown)
    assert page.rows("Training")[0][0].startswith(shown)
    assert shown in "".join(ElementTree.parse("chart.svg").getroot().itertext())
    assert "\x1b" not in page.terminal
    markdown = Path("report.md").read_text(encoding="utf-8").partition("\n")[2]
    assert shown in re.sub(r"\\(.)", r"\1", markdown)
    assert not re.search(r"[<\[`&\x1b]|;\||\*a", re.sub(r"\\.", "", markdown))


def test_the_log_of_a_real_training(text):
    report("train", text, TINY, "--steps 3 --out model --log log.csv")
    report("train", text, "--threads 1 --steps 6 --resume model --log log.csv")
    last = Path("log.csv").read_text().splitlines()[-1].split(",")
    (row,) = Page("--log log.csv").rows("Training")
    assert (row[1], row[4]) == ("6", f"{float(last[4]):.4f}")


def test_curves_fall_against_steps_and_against_time():
    rows = "1,1,0,9,8,\n2,3,0,9,7,\n3,4,0,9,6,\n"
    page = Page("--log", write("log.csv", (HEADER + rows).encode()))
    assert page.rows("Training")[0][2] == "4.0"
    for curve, middle in zip(page.curves(), (1 / 2, 2 / 3), strict=True):
        (x0, y0), (x1, y1), (x2, y2) = curve
        assert (x1 - x0) / (x2 - x0) == pytest.approx(middle, abs=0.01)
        assert y0 < y1 < y2


@pytest.mark.parametrize(
    "saved",
    [
        lambda log: log.replace("\n", "\r\n"),
        lambda log: "\ufeff" + log.replace("\n", "\r\n").rstrip(),
        lambda log: "".join('"' + row.replace(",", '","') + '"\n' for row in log.splitlines()),
        lambda log: log.replace(",\n", "\n") + ",,,,,\n\n",
        lambda log: log + "11,5.500,1100,200,3.",
        lambda log: log.replace("\n", "\r\n") + "11,5.5",
    ],
    ids=["crlf", "bom", "quotes", "ragged", "cut", "crlf-cut"],
)
def test_logs_as_people_save_them(saved):
    (row,) = Page("--log", write("log.csv", saved(log_text(10)).encode())).rows("Training")
    assert row == ["log.csv", "10", "5.0", "200", "4.0000", "3.5000 at 10", "3.5000 at 10"]


def test_a_million_rows_make_a_small_page():
    write("long.csv", log_text(1_000_000).encode())
    write("short.csv", log_text(10).encode())
    page = Page("--log long.csv --log short.csv")
    assert [row[1] for row in page.rows("Training")] == ["1000000", "10"]
    assert len(page.curves()) == 8
    assert Path("page.html").stat().st_size < 100_000


def one_sample(**fields):
    return json.dumps({"benchmarks": [case("a/b/c/d", 1)[0] | fields]})


BAD_RUNS = {
    "not a whole JSON": one_sample()[:-2],
    "deeper than 32": '{"a":' * 100_000 + "1" + "}" * 100_000,
    "no `benchmarks`": "{}",
    "names no `backend`": f"[{one_sample()}, {one_sample()}]",
    "two of its entries time 'd'": json.dumps(
        [json.loads(one_sample()) | {"context": {"backend": "d"}}] * 2
    ),
    "it has no timed sample": "[]",
    "no timed sample": '{"benchmarks": [1, []]}',
    "'BM_other' is not KERNEL": one_sample(name="BM_other"),
    "longer than 256": one_sample(name="a" * 257),
    "`real_time` is missing or zero": one_sample(real_time=0),
    "`real_time` is neither": one_sample(real_time=float("inf")),
    "`macs` is neither": one_sample(macs=-1),
    "`time_unit`": one_sample(time_unit="days"),
    "`bounded_share`": one_sample(bounded_share=2),
}
BAD_LOGS = {
    "first line is not step,": "a,b\n1,2\n",
    "no whole row": HEADER,
    "line 2: train_bits_per_byte is not": HEADER + "1,1,1,1,nan,\n2,2,2,2,2,\n",
    "line 3: the steps do not rise": HEADER + "2,1,1,1,1,\n1,2,2,2,2,\n",
    "line 2 is longer than": HEADER + "1" * 70_000,
}


@pytest.mark.parametrize("cause", [*BAD_RUNS, *BAD_LOGS])
def test_a_bad_file(cause):
    write("bad", (BAD_RUNS | BAD_LOGS)[cause].encode())
    flag = "--log" if cause in BAD_LOGS else ""
    assert_refused(FAILURE, f"bad: .*{cause}", "report --html page.html", flag, "bad")


def test_limits_and_wrong_usage(matrix):
    assert_refused(FAILURE, "larger than 64 MiB", "report", write("big", b" " * (65 << 20)))
    crowd = run_file(*(case(f"a/b/c/{number}", 1) for number in range(65)), name="crowd")
    assert_refused(FAILURE, "more than 64 implementations", "report", crowd)
    assert_refused(FAILURE, "absent: .*No such file", "report absent")
    assert_refused(USAGE, "nothing to report", "report")
    assert_refused(USAGE, "more than two", "report", matrix, matrix, matrix)
    assert_refused(USAGE, "both name", "report --html out --markdown ./out", matrix)
    assert_refused(USAGE, "--svg draws a benchmark", "report --svg out --log absent")
    few = run_file(case("a/b/c/d", 1), name="few")
    assert_refused(FAILURE, "few: it lacks the products", "report --svg out", few)


def test_only_a_report_is_replaced_without_force(matrix):
    notes = write("notes", b"mine")
    Path("link").symlink_to(matrix)
    assert_refused(FAILURE, "notes: .*--force", "report --markdown new --html notes", matrix)
    assert_refused(FAILURE, "link: .*inputs", "report --force --html link", matrix)
    assert_refused(FAILURE, "does not exist", "report --markdown new --html absent/page", matrix)
    output("report --force --html notes", matrix)
    assert b"<html" in notes.read_bytes()
    output("report --markdown notes", matrix)
    assert b"# egg report" in notes.read_bytes()
