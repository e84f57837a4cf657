"""Configs as people save them, break them and name them."""

import copy
import json
import math
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planner
from planner.spec import catalogue


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_is_read_as_editors_save_it(saved, encoding):
    path = saved(author="Zoë") / "config.json"
    expected = planner.show(path)
    text = path.read_text().replace("\\u00eb", "ë").replace("\n", "\r\n")
    path.write_bytes(text.encode(encoding))
    assert planner.show(path) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ('{"hidden_size": 40', "line 1, column 19. It seems to be cut off"),
        ("[1]", "must hold one JSON object, not a list"),
        ("<!doctype html>", "is a web page"),
        ('{"a": 1, "a": 2}', 'gives the key "a" twice'),
        ("[" * 100_000, "nested too deeply"),
        ('{"a": ' + "9" * 5000 + "}", "too many digits"),
        ("\0\1", "is not a text file"),
    ],
    ids=lambda text: text[:20].replace("\0", ""),
)
def test_a_broken_file_is_explained(tmp_path, cli, text, cause):
    (tmp_path / "config.json").write_text(text)
    result = cli(f"show {tmp_path}")
    assert result.exit_code == 2
    assert result.stderr.startswith(f"Error: {tmp_path / 'config.json'}: ")
    assert cause in result.stderr


@pytest.mark.parametrize(
    "value", [0, -1, 10**30, 1e300, math.nan, math.inf, 2.5, "32", True, [32], {}]
)
@pytest.mark.parametrize("key", ["num_hidden_layers", "hidden_size", "num_key_value_heads"])
def test_a_bad_size_names_its_place(read, plain, key, value):
    with pytest.raises(planner.InputError, match=rf"config\.json, text_config, {key}: must be "):
        read({"text_config": plain | {key: value}})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"num_key_value_heads": 5}, "num_key_value_heads: must divide the 32"),
        ({"n_layer": 12}, "n_layer: is 12, but num_hidden_layers is 32"),
        ({"layer_types": ["full_attention"]}, "has 1 entries, and there are 32 layers"),
        ({"num_experts": 4, "num_experts_per_tok": 8}, "must not exceed the 4 experts"),
        ({"num_experts_per_tok": 8}, '"n_routed_experts" is missing'),
        ({"max_position_embeddings": None}, '"max_position_embeddings" is missing'),
        ({"tie_word_embeddings": "no"}, "must be true or false"),
    ],
)
def test_keys_that_disagree_are_explained(read, keys, cause):
    with pytest.raises(planner.InputError, match=cause):
        read(**keys)


MIXED = {
    "num_hidden_layers": 4,
    "sliding_window": 64,
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "num_nextn_predict_layers": 1,
    "rope_scaling": {"type": "yarn", "factor": 2},
    "quantization_config": {
        "quant_method": "compressed-tensors",
        "config_groups": {"a": {"targets": ["Linear"], "weights": {"num_bits": 4}}},
        "ignore": ["re:.*o_proj", "model.layers.1*"],
    },
}
MAMBA = {"mamba_num_heads": 8, "mamba_head_dim": 8, "n_groups": 1, "ssm_state_size": 8}
BLOCK = {"attention": {"n_heads_in_group": 4, "no_op": False}, "ffn": {"ffn_mult": 2}}
LATENT = {"kv_lora_rank": 8, "qk_nope_head_dim": 8, "qk_rope_head_dim": 8, "v_head_dim": 8}
SEEDS = [
    MIXED | {"layer_types": ["sliding_attention", "full_attention"] * 2, "moe_layer_freq": 2},
    MIXED | MAMBA | {"hybrid_override_pattern": "M*E-", "conv_kernel": 4, "sliding_window": None},
    MIXED | LATENT | {"sliding_window": None, "first_k_dense_replace": 1, "model_type": "new"},
    {"num_hidden_layers": 1, "intermediate_size": None, "block_configs": [BLOCK]},
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("seed", SEEDS)
def test_the_fuzzers_seeds_are_read_and_timed(saved, seed):
    answer = planner.estimate(saved(**seed), gpu="h200", tp=2, batch=4)
    assert 0 < answer.tpot_ms < 100


@settings(max_examples=max(300, settings().max_examples))
@given(seed=st.sampled_from(SEEDS), data=st.data())
def test_any_config_gives_a_model_or_an_error_with_its_place(tmp_path, plain, seed, data):
    config = copy.deepcopy({"text_config": plain | seed})
    for _ in range(data.draw(st.integers(1, 2))):
        spots = list(places(config))
        holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
        holder[key] = data.draw(VALUES)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(config))
    try:
        facts = planner.show(path)
    except planner.InputError as error:
        assert error.place.startswith(str(path))
    else:
        assert 0 < facts.active_parameters <= facts.parameters
        assert 0 < facts.weights_gib * 2**30 <= 2.5 * facts.parameters


@pytest.mark.parametrize("model", ["Mine", "Mine/config.json", "./Mine/"])
def test_a_scenarios_model_starts_from_its_folder(saved, model):
    scenario = saved().parent / "chat.toml"
    scenario.write_text(f'[[service]]\nmodel = "{model}"\n[gpu.h100]\n')
    assert planner.plan(scenario).services[0].model_title == "Mine"


@pytest.mark.parametrize(
    "command",
    [
        "plan {} --gpu h100",
        "frontier {}/config.json --gpu h100",
        "estimate {} --gpu h100",
        "roofline {} --gpu h100 --batch 8 --context 1k",
        "napkin {} --gpu h100 --rate 1 --speed 20",
    ],
)
def test_commands_take_a_config(saved, cli, command):
    result = cli(command.format(saved()))
    assert (result.exit_code, "Mine" in result.stdout) == (0, True)


@pytest.mark.parametrize(
    ("path", "cause"), [(".", "is a folder with no config.json"), ("a/b/c.json", "cannot be read")]
)
def test_a_missing_config_is_explained(tmp_path, monkeypatch, path, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(planner.InputError, match=cause):
        planner.show(path)


@pytest.mark.parametrize("name", catalogue.models())
def test_a_catalogue_models_file_loads_back_the_same(cli, tmp_path, name):
    (tmp_path / "copy.toml").write_text(cli(f"show {name} --toml").stdout)
    assert planner.show(tmp_path / "copy.toml") == planner.show(name)


def test_any_title_survives_a_model_file(saved, cli, tmp_path):
    folder = saved(**SEEDS[1]).rename(tmp_path / 'Zoë "😀"')
    (tmp_path / "copy.toml").write_text(cli(f"show '{folder}' --toml").stdout, encoding="ascii")
    assert planner.show(tmp_path / "copy.toml") == planner.show(folder)


@pytest.mark.parametrize("line", ["show h100 --toml", "show qwen3-8b --toml --json"])
def test_only_a_model_alone_is_written_as_toml(cli, line):
    result = cli(line)
    assert (result.exit_code, result.stdout) == (2, "")


def test_catalogue_ids_need_no_network_nor_its_library(root):
    ids = ["qwen/QWEN3-8B", "meta-llama/Llama-3.1-8B", "deepseek-ai/DeepSeek-R1"]
    code = (
        "import sys, planner; sys.modules['huggingface_hub'] = None;"
        f"print(*(planner.show(id).name for id in {ids}))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert done.stdout.split() == ["qwen3-8b", "llama-3.1-8b", "deepseek-v3"]
