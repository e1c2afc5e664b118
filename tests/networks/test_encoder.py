"""The standard layers and examples/encoder_block.cpp, beside PyTorch and onnxruntime.

pytest checks the results, and with `-s` prints the errors. Run as a script, this times the layers.
It compiles what it needs with CXX and CXXFLAGS, and downloads GPT-2.
"""

import ctypes
import pydoc_data.topics
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import torch
from building import build
from torch.nn import functional

AUTOMATIC, INT16, FLOAT32 = range(3)
# In the order of the probe's `layer`. `other` has the shape of x.
LAYERS = {
    "layer_norm": lambda x, other: functional.layer_norm(x, x.shape[1:], other[0], other[1]),
    "rms_norm": lambda x, other: functional.rms_norm(x, x.shape[1:], other[0], 2**-23),
    "softmax": lambda x, _: functional.softmax(x, 1),
    "silu": lambda x, _: functional.silu(x),
    "gelu": lambda x, _: functional.gelu(x),
    "gelu, tanh": lambda x, _: functional.gelu(x, approximate="tanh"),
    "swiglu": lambda x, other: functional.silu(x) * other,
}

torch.set_grad_enabled(False)
torch.set_num_threads(1)


class Probe:
    def __init__(self, library):
        self.library = ctypes.CDLL(str(library))

    @classmethod
    def built_in(cls, folder):
        return cls(
            build("tests/networks/layers_probe.cpp", folder / "probe.so", "-shared", "-fPIC")
        )

    def call(self, name, *arguments):
        """Tensors become their addresses, which are as wide as the sizes."""
        words = [each.data_ptr() if torch.is_tensor(each) else each for each in arguments]
        getattr(self.library, name)(*map(ctypes.c_size_t, words))

    def attention(self, q, k, v, mask=None, causal=False, products=AUTOMATIC, threads=1):
        """For one sequence, with a mask of queries x keys or 1 x keys."""
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        out = torch.empty_like(q)
        shape = (q.shape[1], k.shape[1], q.shape[2], *k.shape[2:])
        mask, rows = (0, 0) if mask is None else (mask, len(mask))
        self.call("attention", q, k, v, mask, out, *shape, rows, causal, products, threads)
        return out

    def layer(self, name, x, other):
        out = torch.empty_like(x)
        self.call("layer", list(LAYERS).index(name), x, other, out, *x.shape)
        return out


def error(actual, exact):
    return ((actual - exact).norm() / exact.norm()).item()


def worst_row_error(actual, exact):
    return ((actual - exact).norm(dim=-1) / exact.norm(dim=-1)).max().item()


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    return Probe.built_in(tmp_path_factory.mktemp("probe"))


@pytest.fixture(scope="module")
def run_block(tmp_path_factory):
    folder = tmp_path_factory.mktemp("block")
    program = build("examples/encoder_block.cpp", folder / "encoder_block")

    def run(x, parameters, heads, padding, norm_first, is_gpt2):
        hidden = len(parameters[4])
        settings = torch.tensor([*x.shape, heads, hidden, padding, norm_first, is_gpt2]).float()
        torch.cat([each.flatten() for each in (settings, *parameters, x)]).numpy().tofile(
            folder / "in"
        )
        subprocess.run([program, folder / "in", folder / "out"], check=True)
        return torch.frombuffer(bytearray((folder / "out").read_bytes()), dtype=x.dtype).view_as(x)

    return run


@pytest.fixture(scope="module")
def gpt2():
    """Each block, with its input and output on 512 tokens of English."""
    transformers = pytest.importorskip("transformers")
    name = "openai-community/gpt2"
    model = transformers.GPT2Model.from_pretrained(name).eval()
    text = " ".join(pydoc_data.topics.topics["types"].split())[:4000]
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    seen = []

    def keep(block, inputs, output):
        seen.append((block, inputs[0][0], (output if torch.is_tensor(output) else output[0])[0]))

    for block in model.h:
        block.register_forward_hook(keep)
    model(tokens[:, :512])
    return seen


@pytest.mark.parametrize("name", LAYERS)
def test_layers_on_real_hidden_states(probe, gpt2, name):
    torch.manual_seed(0)
    x = gpt2[6][1]
    other = torch.randn_like(x)
    exact = LAYERS[name](x.double(), other.double())
    ours = worst_row_error(probe.layer(name, x, other), exact)
    print(f"\n{name}: {ours:.1e}; PyTorch {worst_row_error(LAYERS[name](x, other), exact):.1e}")
    assert ours < 1e-6


def test_attention_on_real_queries_and_keys(probe, gpt2):
    for index, (block, x, _) in enumerate(gpt2):
        q, k, v = block.attn.c_attn(block.ln_1(x)).view(1, -1, 3, 12, 64).permute(2, 0, 3, 1, 4)
        exact = functional.scaled_dot_product_attention(
            q.double(), k.double(), v.double(), is_causal=True
        )
        short = probe.attention(q, k, v, causal=True)
        full = probe.attention(q, k, v, causal=True, products=FLOAT32)
        print(
            f"\nlayer {index}: int16 {error(short, exact):.1e}, in the worst row of a head "
            f"{worst_row_error(short, exact):.1e}; float32 {error(full, exact):.1e}",
            end="",
        )
        assert error(short, exact) < 2e-3
        assert error(full, exact) < 2e-5


@pytest.mark.parametrize(("queries", "keys"), [(512, 512), (1, 32768), (16, 32768)])
def test_attention_with_a_mask_and_grouped_queries(probe, queries, keys):
    torch.manual_seed(0)
    q, (k, v) = torch.randn(1, 4, queries, 64), torch.randn(2, 1, 2, keys, 64)
    mask = torch.rand(queries, keys) < 0.8
    exact = functional.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), mask, enable_gqa=True
    )
    found = error(probe.attention(q, k, v, mask, threads=2), exact)
    print(f"\n{queries} x {keys}: {found:.1e}")
    assert found < 4e-4


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("inputs", ["normal", "gpt2"])
def test_encoder_layer(run_block, request, inputs, norm_first):
    torch.manual_seed(0)
    x = request.getfixturevalue("gpt2")[6][1] if inputs == "gpt2" else torch.randn(512, 768)
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, 0, "gelu", norm_first=norm_first).eval()
    for vector in (each for each in layer.parameters() if each.dim() == 1):
        vector += 0.1 * torch.randn_like(vector)
    exact = layer(x, src_key_padding_mask=torch.arange(512) >= 448)
    ours = run_block(x, list(layer.state_dict().values()), 12, 64, norm_first, False)
    print(f"\n{error(ours, exact):.2%}, in the worst row {worst_row_error(ours, exact):.2%}")
    assert error(ours, exact) < 0.02


def test_blocks_of_gpt2(run_block, gpt2):
    for index, (block, x, exact) in enumerate(gpt2):
        linears = (block.attn.c_attn, block.attn.c_proj, block.mlp.c_fc, block.mlp.c_proj)
        parameters = [each for linear in linears for each in (linear.weight.T, linear.bias)]
        parameters += [*block.ln_1.parameters(), *block.ln_2.parameters()]
        ours = run_block(x, parameters, 12, 0, True, True)
        # The first token's state is so large that it would hide the others' errors.
        found = error(ours[1:], exact[1:])
        print(
            f"\nblock {index}: {found:.2%}, in the worst row {worst_row_error(ours, exact):.2%}, "
            f"of the block's change {error((ours - x)[1:], (exact - x)[1:]):.2%}",
            end="",
        )
        assert found < 0.02


def test_dynamic_quantisation_has_the_bits_of_onnxruntime(probe):
    parser = pytest.importorskip("onnx.parser")
    onnxruntime = pytest.importorskip("onnxruntime")
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]>
        round_trip (float[M, N] x) => (uint8[M, N] bytes, float[M, N] y) {
            bytes, scale, zero = DynamicQuantizeLinear(x)
            y = DequantizeLinear(bytes, scale, zero)
        }""")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    torch.manual_seed(0)
    for trial in range(300):
        x = (torch.randn(7, 1 + trial) + trial % 9 - 4) * 10.0 ** (trial % 7 - 3) * (trial > 0)
        if trial % 5 == 1:
            x = torch.randint(-255, 256, x.shape) / 2
        ours = torch.empty(x.shape, dtype=torch.uint8), torch.empty_like(x)
        probe.call("round_trip", x, *ours, *x.shape)
        for actual, expected in zip(ours, session.run(None, {"x": x.numpy()}), strict=True):
            assert actual.numpy().tobytes() == expected.tobytes()


def compare(label, ours, theirs):
    """The best of 15 rounds, in which the two take turns."""
    best = [float("inf")] * 2
    for _ in range(15):
        for index, work in enumerate((ours, theirs)):
            start = time.perf_counter()
            work()
            best[index] = min(best[index], time.perf_counter() - start)
    print(f"| {label} | {best[0] * 1e3:.3f} | {best[1] * 1e3:.3f} | {best[1] / best[0]:.2f} |")


def time_attention(probe, label, shape, mask=None, causal=False, threads=1):
    heads, kv_heads, queries, keys, size = shape
    q, (k, v) = torch.randn(1, heads, queries, size), torch.randn(2, 1, kv_heads, keys, size)
    torch.set_num_threads(threads)
    compare(
        f"{queries} x {keys} x {heads}/{kv_heads} x {size}, {label}",
        lambda: probe.attention(q, k, v, mask, causal, threads=threads),
        lambda: functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal, enable_gqa=heads != kv_heads
        ),
    )
    torch.set_num_threads(1)


def time_all(probe):
    print(f"| Case | egg, ms | PyTorch {torch.__version__}, ms | Ratio |\n|---|---|---|---|")
    bert = (12, 12, 512, 512, 64)
    time_attention(probe, "no mask", bert)
    time_attention(probe, "a random mask", bert, torch.rand(512, 512) < 0.8)
    time_attention(probe, "the last quarter padding", bert, torch.arange(512)[None] < 384)
    time_attention(probe, "a causal mask", bert, torch.ones(512, 512).tril().bool())
    time_attention(probe, "causal", bert, causal=True)
    time_attention(probe, "no mask, two threads", bert, threads=2)
    time_attention(probe, "no mask", (12, 12, 128, 128, 64))
    time_attention(probe, "causal", (8, 2, 2048, 2048, 128), causal=True)
    time_attention(probe, "decoding", (12, 12, 1, 1024, 64))
    time_attention(probe, "decoding", (12, 12, 8, 1024, 64))
    time_attention(probe, "decoding", (32, 8, 1, 4096, 128))
    x, other = torch.randn(2, 512, 768)
    for name, theirs in LAYERS.items():
        compare(
            f"{name}, 512 x 768",
            lambda name=name: probe.layer(name, x, other),
            lambda theirs=theirs: theirs(x, other),
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        time_all(Probe.built_in(Path(scratch)))
