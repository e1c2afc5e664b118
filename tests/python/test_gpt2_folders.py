"""Folders as transformers writes them. tests/gpt2 compares the same with that package."""

import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from gpt2_support import END, IDS, MERGES, TOKENS, TinyModel, egg_logits, safetensors, word_ids
from support import FAILURE, assert_refused, report, write

GENERATE = "gpt2 generate --model model --threads 1 --temperature 0 --length 12"
NEXT = len(TOKENS)
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}


def save_json(name, value):
    write(f"model/{name}", json.dumps(value).encode())


def added(index, content, **flags):
    return {"id": index, "content": content, "normalized": False, "special": True} | flags


def save_pipeline(tokens=(), bpe=None, **changes):
    """Leaves tokenizer.json alone in place of vocab.json and merges.txt."""
    for name in ("vocab.json", "merges.txt"):
        Path("model", name).unlink(missing_ok=True)
    model = {"type": "BPE", "dropout": None, "vocab": IDS, "merges": MERGES} | (bpe or {})
    steps = {"normalizer": None, "pre_tokenizer": BYTE_LEVEL, "post_processor": BYTE_LEVEL}
    tokens = [added(IDS[END], END), *tokens]
    save_json("tokenizer.json", {"added_tokens": tokens, "model": model} | steps | changes)


def template(*pieces):
    single = [{"Sequence": {"id": p}} if p == "A" else {"SpecialToken": {"id": p}} for p in pieces]
    special = {END: {"ids": [IDS[END]]}, "<s>": {"ids": [NEXT]}}
    return {"type": "TemplateProcessing", "single": single, "special_tokens": special}


def ids_of(text):
    return report("gpt2 tokenize - --model model", input=text.encode())["ids"]


def ids(*parts):
    """Each part is an id, or one word."""
    return [i for part in parts for i in ([part] if type(part) is int else word_ids(part.encode()))]


@pytest.fixture
def model(own_folder):
    made = TinyModel(vocab_size=NEXT + 4)
    made.save()
    return made


@pytest.mark.parametrize("merges", [MERGES, [" ".join(pair) for pair in MERGES]])
def test_tokenizer_json_alone_gives_the_same_ids_and_text(model, text, merges):
    expected = ids_of(text.read_text() + END), report(GENERATE)
    save_pipeline(bpe={"merges": merges})
    assert (ids_of(text.read_text() + END), report(GENERATE)) == expected


@pytest.mark.parametrize(
    ("flags", "sample", "expected"),
    [
        ({}, "a <m> b<m>>", ["a", " ", NEXT, " b", NEXT + 1]),
        ({"lstrip": True}, "a \u2003\n<m> b", ["a", NEXT, " b"]),
        ({"rstrip": True}, "a <m>\u00a0\tb<m> ", ["a", " ", NEXT, "b", NEXT]),
        ({"single_word": True}, "é<m> <m>,<m>_", ["é", "<", "m", ">", " ", NEXT, ",<", "m", ">_"]),
    ],
)
def test_added_tokens_follow_their_flags_and_the_longest_wins(model, flags, sample, expected):
    save_pipeline([added(NEXT, "<m>", **flags), added(NEXT + 1, "<m>>")])
    assert ids_of(sample) == ids(*expected)


def test_tokens_that_are_not_normalized_are_found_first(model):
    save_pipeline([added(NEXT, "ab", normalized=True, special=False), added(NEXT + 1, "bc")])
    assert ids_of("abc ab") == ids("a", NEXT + 1, " ", NEXT)
    save_json("tokenizer_config.json", {"split_special_tokens": True})
    assert ids_of("abc") == ids(NEXT, "c")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("added_tokens.json", {"<é>": NEXT}),
        ("tokenizer_config.json", {"added_tokens_decoder": {NEXT: {"content": "<é>"}}}),
    ],
)
def test_older_folders_have_added_tokens_too_which_are_generated_as_text(model, name, content):
    model.tensors["wte.weight"][NEXT, 3] = 1
    model.save()
    save_json(name, content)
    assert ids_of("a<é>") == ids("a", NEXT)
    assert report(GENERATE)["text"] == "<é>" * 12


def test_a_prefix_space_goes_before_each_piece_that_has_none(model):
    save_json("tokenizer_config.json", {"add_prefix_space": True})
    sample, expected = f"a{END} hen{END}lays", ids(" a", IDS[END], " hen", IDS[END], " lays")
    assert ids_of(sample) == expected
    Path("model/tokenizer_config.json").unlink()
    save_pipeline(pre_tokenizer=BYTE_LEVEL | {"add_prefix_space": True})
    assert ids_of(sample) == expected
    assert ids_of("") == []


@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize("kind", ["GPT2Tokenizer", "TokenizersBackend", "PreTrainedTokenizerFast"])
def test_the_class_decides_which_file_gives_the_prefix_space(model, kind, in_pipeline):
    save_pipeline(pre_tokenizer=BYTE_LEVEL | {"add_prefix_space": in_pipeline})
    save_json(
        "tokenizer_config.json", {"tokenizer_class": kind, "add_prefix_space": not in_pipeline}
    )
    assert ids_of("a") == ids(" a" if in_pipeline != (kind == "GPT2Tokenizer") else "a")


def test_nfc_leaves_composed_text_alone(model):
    save_pipeline(normalizer={"type": "NFC"})
    assert ids_of("Zoë 日本") == ids("Zoë", " 日本")


def test_without_the_regex_a_text_is_one_word(model):
    save_pipeline(pre_tokenizer=BYTE_LEVEL | {"use_regex": False})
    assert ids_of("The hen lays") == ids("The hen lays") != ids("The", " hen", " lays")


def test_ignore_merges_takes_a_whole_word_from_the_vocabulary(model):
    save_pipeline(bpe={"vocab": IDS | {"Ġyolk": NEXT}, "ignore_merges": True})
    assert ids_of(" yolk yolks") == ids(NEXT, " yolks")


def test_a_tokeniser_with_few_bytes_and_no_end_token_does_what_it_can():
    TinyModel(eos_token_id=50256).save()
    save_pipeline(bpe={"vocab": {"a": 0, "e": 1, "ae": 2}, "merges": [["a", "e"]]}, added_tokens=[])
    assert ids_of("aea") == [2, 0]
    assert len(report(GENERATE, "--prompt ae")["ids"]) == 12
    assert_refused(FAILURE, "no token for the byte 'z'", GENERATE, "--prompt az")
    assert_refused(FAILURE, "name an eos_token", GENERATE)


def test_max_tokens_leaves_the_rest_of_the_text_alone(model):
    save_pipeline(bpe={"vocab": {"a": 0, ".": 1}, "merges": []}, added_tokens=[])
    command = ["gpt2 perplexity --model model", write("text", b"a.a.a.z")]
    assert report(*command, "--max-tokens 5")["tokens"] == 5
    assert_refused(FAILURE, "no token for the byte 'z'", *command)


def test_start_and_end_tokens_go_around_each_text(model):
    save_json("added_tokens.json", {"<s>": NEXT})
    save_json("special_tokens_map.json", {"bos_token": {"content": "<s>"}})
    save_json("tokenizer_config.json", {"add_bos_token": True, "add_eos_token": True})
    assert ids_of("egg") == ids(NEXT, "egg", IDS[END])
    steps = {"type": "Sequence", "processors": [BYTE_LEVEL, template("<s>", "A")]}
    save_pipeline([added(NEXT, "<s>")], post_processor=steps)
    files = write("a.txt", b"an"), write("b.txt", b"egg")
    assert report("gpt2 tokenize --model model", *files)["ids"] == ids(NEXT, "an", NEXT, "egg")


def test_the_folders_own_end_token_stands_between_files(model):
    save_pipeline([added(NEXT, "</s>")])
    save_json("tokenizer_config.json", {"eos_token": "</s>"})
    files = write("a.txt", b"an"), write("b.txt", b"egg")
    assert report("gpt2 tokenize --model model", *files)["ids"] == ids("an", NEXT, "egg")


@pytest.mark.parametrize("name", ["config.json", "generation_config.json"])
def test_generation_follows_the_start_and_end_ids(model, name):
    def generated(prompt, **settings):
        save_json(name, model.config | settings)
        return report(GENERATE, ["--prompt", prompt])["ids"]

    whole = generated("a")
    last = whole.index(list(dict.fromkeys(whole))[-1])
    assert last > 0
    assert generated("a", eos_token_id=whole[last]) == whole[:last]
    assert generated("a", eos_token_id=[IDS[END], whole[last], 50256]) == whole[:last]
    assert generated("", bos_token_id=IDS["a"]) == whole != generated("")


def test_a_stored_head_is_used_though_the_config_ties_it():
    made = TinyModel(tie_word_embeddings=False)
    made.config["tie_word_embeddings"] = True
    assert np.abs(egg_logits(made.save(), "float32", [1, 2]) - made.logits([1, 2])).max() < 1e-4


def split_into_shards():
    content = Path("model/model.safetensors").read_bytes()
    Path("model/model.safetensors").unlink()
    size = struct.unpack_from("<Q", content)[0]
    tensors = list(json.loads(content[8 : 8 + size]).items())
    shards = {}
    for part in range(3):
        header, data = {}, b""
        for name, entry in tensors[part::3]:
            raw = content[8 + size :][slice(*entry["data_offsets"])]
            header[name] = entry | {"data_offsets": [len(data), len(data) + len(raw)]}
            data += raw
            shards[name] = f"model-{part}.safetensors"
        write(f"model/model-{part}.safetensors", safetensors(header, data))
    save_json("model.safetensors.index.json", {"weight_map": shards})
    return shards


def test_shards_give_the_logits_of_one_file(model):
    expected = egg_logits("model", "int8", [5, 6, 7])
    split_into_shards()
    assert (egg_logits("model", "int8", [5, 6, 7]) == expected).all()


@pytest.mark.parametrize(
    ("shard", "cause"),
    [
        ("gone.safetensors", "gone.safetensors: the file is missing"),
        ("model-1.safetensors", "model-1.safetensors: it has no tensor 'wte.weight'"),
        ("../model/model-0.safetensors", "a file in the same folder"),
    ],
)
def test_a_wrong_index_is_refused(model, shard, cause):
    shards = split_into_shards() | {"wte.weight": shard}
    save_json("model.safetensors.index.json", {"weight_map": shards})
    assert_refused(FAILURE, cause, GENERATE)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"normalizer": {"type": "NFKC"}}, 'normalizer.type is "NFKC"'),
        ({"pre_tokenizer": {"type": "Whitespace"}}, 'pre_tokenizer.type is "Whitespace"'),
        ({"pre_tokenizer": {"type": "Metaspace"}}, "pre_tokenizer.replacement is null"),
        ({"pre_tokenizer": None}, "decoder is null.*pre_tokenizer has no ByteLevel"),
        ({"post_processor": {"type": "RobertaProcessing"}}, 'type is "RobertaProcessing"'),
        ({"post_processor": template("A", "A")}, "has the text once"),
        ({"post_processor": template("<s>", "A")}, f"the id {NEXT} starts or ends"),
        ({"decoder": {"type": "WordPiece"}}, 'decoder.type is "WordPiece"'),
        ({"bpe": {"type": "Unigram"}}, 'model.type is "Unigram"'),
        ({"bpe": {"dropout": 0.1}}, "model.dropout is 0.1"),
        ({"bpe": {"end_of_word_suffix": "</w>"}}, "model.end_of_word_suffix is"),
        ({"bpe": {"merges": [["no", "such"]]}}, "two tokens that join"),
        ({"tokens": [added(NEXT + 1, "<gap>")]}, "added token '<gap>'"),
        ({"tokens": [added(NEXT, "")]}, "added token ''"),
        ({"tokens": [added(NEXT, "<m>", lstrip=1)]}, "lstrip is 1"),
    ],
)
def test_a_pipeline_that_is_not_followed_is_refused_by_name(model, changes, cause):
    save_pipeline(**changes)
    assert_refused(FAILURE, cause, "gpt2 tokenize - --model model", input=b"a")


@pytest.mark.parametrize(
    "setting", [{"do_lower_case": True}, {"tokenizer_class": "Bert"}, {"pad_token": "<pad>"}]
)
def test_a_setting_that_is_not_followed_is_refused_by_name(model, setting):
    save_json("tokenizer_config.json", setting)
    assert_refused(FAILURE, f"tokenizer_config.json: {next(iter(setting))} is", GENERATE)


@pytest.mark.parametrize(
    ("variable", "below"),
    [("HF_HUB_CACHE", "."), ("HF_HOME", "hub"), ("HOME", ".cache/huggingface/hub")],
)
def test_a_model_is_found_in_the_hubs_cache(variable, below):
    for repository in ("openai-community--gpt2", "someone--tuned"):
        cached = Path("home", below, f"models--{repository}")
        write(cached / "refs/main", b"abc123")
        (cached / "snapshots/abc123").mkdir(parents=True)
        for blob in TinyModel().save(cached / "blobs").iterdir():
            (cached / "snapshots/abc123" / blob.name).symlink_to(f"../../blobs/{blob.name}")
    hidden = ("HF_", "HUGGINGFACE_", "XDG_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    env[variable] = str(Path("home").resolve())
    for flags in ("", "--model openai-community/gpt2", "--model someone/tuned"):
        assert report("gpt2 generate --length 1", flags, env=env)["ids"]
    for name in ("tuned", "someone/gpt2"):
        assert_refused(FAILURE, "is no folder", "gpt2 generate --model", name, env=env)
    write("gpt2/config.json", b"{}")
    assert_refused(FAILURE, "missing", "gpt2 generate", env=env)
