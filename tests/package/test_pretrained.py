"""`egg.load` of a pretrained model, its replies, and `save`."""

import json
import math
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from tiny_models import CHOICES, LABELLED, PROMPTS, TinyLlama, TinyModel

import egg


@pytest.fixture
def model():
    return egg.load(TinyLlama().save(), threads=1)


def set_template(source):
    Path("model/chat_template.jinja").write_text(source)
    return egg.load("model", threads=1)


def test_a_chat_goes_through_the_models_template(model):
    def plain(text):
        return model.generate(text, 8, chat=False)

    assert model.generate(["hi"], 8) == [plain("user: hi<|endoftext|>assistant:")] != [plain("hi")]
    chat = [{"role": "system", "content": "{{ 1 }}"}, {"role": "user", "content": "hi"}]
    written = "system: {{ 1 }}<|endoftext|>user: hi<|endoftext|>assistant:"
    assert model.generate([chat], 8) == [plain(written)]
    assert set_template("{{ messages[0].content }}!").generate("hi", 8) == plain("hi!")
    assert model.generate([]) == []


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ raise_exception('no \x1b users') }}", r"no \\x1b users"),
        ("\n{% if %}", "line 2 of the chat template"),
    ],
)
def test_a_template_that_fails_or_leaves_its_sandbox_is_refused(model, source, cause):
    with pytest.raises(ValueError, match=cause):
        set_template(source).generate("hi")


def test_the_likeliest_choice_counts_all_of_its_tokens():
    made = TinyLlama()
    model = egg.load(made.save(), precision="float32", threads=1)
    choices = [" qz", " qxj", " jq", " zzz"]

    def log_probability(prompt, choice):
        ids, start = model.encode(prompt + choice), len(model.encode(prompt))
        logits = made.logits(ids)[start - 1 : -1]
        return sum(logits[range(len(logits)), ids[start:]] - np.log(np.exp(logits).sum(1)))

    expected = [max(choices, key=lambda c: log_probability(prompt, c)) for prompt in PROMPTS]
    assert model.choose(PROMPTS, choices) == expected
    assert len(set(expected)) > 1


def test_bad_prompts_are_refused_with_their_place(model):
    with pytest.raises(ValueError, match=r"prompt 1: the prompt has 65 tokens.* holds 64"):
        model.generate(["a", "~" * 65], chat=False)
    with pytest.raises(TypeError, match="prompt 1: the prompt is a int"):
        model.generate(["a", 3])
    with pytest.raises(TypeError, match="prompts is a dict"):
        model.generate({"role": "user", "content": "a"})
    with pytest.raises(ValueError, match="can never be likelier"):
        model.choose(["a"], [" q", " qz"])


@pytest.mark.parametrize("family", [TinyLlama, TinyModel])
def test_a_saved_model_has_every_bit_of_the_tuning(family):
    made = family()
    model = egg.load(made.save(dtype="BF16"), threads=1)
    # So small a change would be lost in BF16, and in int8.
    egg.tune(model, LABELLED[:40], choices=CHOICES, steps=8, lr=0.0007, progress=False)
    shutil.rmtree("model")
    model.save("new/tuned")
    text = " ".join(PROMPTS)
    assert egg.load("new/tuned", threads=1).perplexity(text) == model.perplexity(text)
    assert json.loads(Path("new/tuned/config.json").read_text())["dtype"] == "float32"
    saved = {
        name.removeprefix("model."): values
        for name, values in load_file("new/tuned/model.safetensors").items()
    }
    changes = [saved[name] - values for name, values in made.tensors.items()]
    changed = [change for change in changes if change.any()]
    assert len(changed) in (2, 4)
    assert all(np.median(np.abs(each)) < 2**-12 and (each != 0).mean() > 0.9 for each in changed)


def test_saving_replaces_only_what_egg_saved(model):
    before = Path("model/model.safetensors").read_bytes()
    with pytest.raises(ValueError, match="did not save"):
        model.save("model")
    assert Path("model/model.safetensors").read_bytes() == before
    model.save("copy")
    again = egg.load("copy", threads=1)
    again.save("copy")
    assert again.generate("hi") == egg.load("copy").generate("hi") == model.generate("hi")


def test_a_name_is_downloaded_but_a_mistyped_path_is_not(monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    folder, asked = TinyLlama().save(), []
    monkeypatch.setattr(hub, "hf_hub_download", lambda name, file: str(folder / file))
    monkeypatch.setattr(hub, "snapshot_download", lambda name, **_: asked.append(name) or folder)
    assert egg.load("someone/tiny").context == 64
    for path in ("model/tiny", "./tiny", "tiny.safetensors", Path("tiny")):
        with pytest.raises(FileNotFoundError):
            egg.load(path)
    TinyLlama(model_type="gemma").save()
    with pytest.raises(ValueError, match='model_type is "gemma"'):
        egg.load("someone/other")
    assert asked == ["someone/tiny"]


def test_a_model_that_cannot_fit_in_memory_is_refused():
    """Its file has terabytes, and is all a hole."""
    made = TinyLlama(num_attention_heads=4, num_key_value_heads=4, num_hidden_layers=20)
    made.config |= {"hidden_size": 2**16, "intermediate_size": 2**18, "head_dim": 1024}
    made.save()
    header, end = {}, 0
    for name, values in made.tensors.items():
        shape = [{72: 2**16, 100: 2**18}.get(size, size) for size in values.shape]
        if "self_attn" in name:
            shape["o_proj" in name] = 4096
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with Path("model/model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
    try:
        with pytest.raises(ValueError, match=r"weights need .* may use .* smaller model"):
            egg.load("model")
    finally:
        Path("model/model.safetensors").unlink()


def test_a_missing_library_names_the_extra(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(ModuleNotFoundError, match=r"egg-kernels\[llm\]"):
        model.generate("hi")
