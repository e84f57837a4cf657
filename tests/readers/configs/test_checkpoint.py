"""Unknown keys, and the files beside a config that say what a checkpoint is."""

import json

import pytest

import planner
from planner.spec.notes import is_warning

# The Hub's count for Llama-3.1-8B, whose shape the plain config has.
COUNT = 8_030_261_248


@pytest.fixture
def counted(saved):
    def read(metadata, **keys):
        folder = saved(**keys)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": metadata}))
        return planner.show(folder)

    return read


@pytest.mark.parametrize(
    "keys",
    [
        {"output_gate_type": "swish"},
        {"expert_selection_fn": "sigmoid"},
        {"use_grouped_gemm_for_moe": True},
        {"cla_share_factor": 2, "use_cla": False},
    ],
)
def test_a_key_that_can_change_no_size_is_named_and_ignored(read, keys):
    facts = read(**keys)
    assert facts.shape() == read().shape()
    assert f'"{next(iter(keys))}"' in facts.notes[0]


@pytest.mark.parametrize(
    "keys",
    [
        {"output_gate_type": "low_rank"},
        {"fusion_layers": 4},
        {"cla_share_factor": 2, "use_cla": True},
    ],
)
def test_a_like_key_that_could_change_one_is_refused(read, keys):
    with pytest.raises(planner.InputError, match=next(iter(keys))):
        read(**keys)


@pytest.mark.parametrize("metadata", [{"total_parameters": COUNT}, {"total_size": 2 * COUNT}])
def test_the_checkpoints_count_excuses_a_key_about_weights(counted, metadata):
    (note,) = counted(metadata, mlp_groups=2).notes
    assert '"mlp_groups"' in note
    assert "8,030,261,248" in note


def test_another_count_is_a_refusal_that_gives_both(counted):
    with pytest.raises(planner.InputError, match=r"has 8,100,000,000 parameters.* give 8,029,9"):
        counted({"total_parameters": 8_100_000_000}, mlp_groups=2)


@pytest.mark.parametrize(
    "keys",
    [
        {"kv_reuse_factor": 2},
        {"attention_window": 512},
        {"total_ut_steps": 4},
        {"num_active_experts": 2},
        {"attention_type": "retention"},
        {"layer_plan": [0, 1]},
    ],
)
def test_no_count_excuses_a_key_about_the_cache_or_a_tokens_work(counted, keys):
    with pytest.raises(planner.InputError, match=next(iter(keys))):
        counted({"total_parameters": COUNT}, **keys)


@pytest.mark.parametrize("metadata", [None, [], {"total_parameters": "8B"}, {"total_size": -1}])
def test_a_broken_index_confirms_nothing(counted, metadata):
    with pytest.raises(planner.InputError, match="mlp_groups"):
        counted(metadata, mlp_groups=2)


def test_the_bytes_of_quantised_weights_are_no_count(counted):
    fp8 = {"quant_method": "fp8"}
    with pytest.raises(planner.InputError, match="mlp_groups"):
        counted({"total_size": 2 * COUNT}, mlp_groups=2, quantization_config=fp8)


@pytest.mark.parametrize(
    ("name", "text", "told"),
    [
        ("modules.json", "[]", "is an embedding model"),
        ("1_Pooling/config.json", "{}", "is an embedding model"),
        ("README.md", "---\r\npipeline_tag: text-ranking\r\n---\r\n", "is a reranker"),
        ("README.md", "---\npipeline_tag: text-classification\n---\n", "is a classifier"),
        ("mine-Q4_K_M.gguf", "GGUF", "GGUF is not read"),
        ("Q8_0/mine-00001-of-00002.gguf", "GGUF", "GGUF is not read"),
    ],
)
def test_a_file_beside_a_chat_models_config_says_what_it_is(saved, name, text, told):
    folder = saved(architectures=["Qwen3ForCausalLM"])
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(text)
    for reference in (folder, folder / "config.json"):
        with pytest.raises(planner.InputError, match=told):
            planner.plan(reference, gpu="h100")


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    ("name", "told"),
    [
        ("MistralModel", "an embedding model"),
        ("Qwen3VLForEmbedding", "an embedding model"),
        ("Qwen3ForSequenceClassification", "a classifier or a reranker"),
        ("Qwen2ForRewardModel", "a reward model"),
    ],
)
def test_a_class_with_no_head_is_told_what_it_is(read, plain, name, told, is_nested):
    with pytest.raises(planner.InputError, match=f"it is {told}"):
        read({"text_config": plain} if is_nested else plain, architectures=[name])


@pytest.mark.parametrize("name", ["OmniModel", "NVLM_D"])
def test_a_wrapper_around_a_decoder_that_generates_is_read(read, plain, name):
    inner = plain | {"architectures": ["LlamaForCausalLM"]}
    assert read({"llm_config": inner}, architectures=[name]).layers == read().layers


@pytest.mark.parametrize("command", ["show", "plan", "estimate --gpu h100", "launch"])
@pytest.mark.parametrize(
    "name", ["a.gguf", "sha256-0a", "folder", "acme/mine-GGUF", "acme/mine:Q4_K_M", "a/b/c.gguf"]
)
def test_gguf_is_told_what_it_is_in_every_form(cli, tmp_path, monkeypatch, command, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    for file in ("a.gguf", "sha256-0a", "folder/a.gguf"):
        (tmp_path / file).write_bytes(b"GGUF\3" + bytes(19))
    result = cli(f"{command} {name}")
    assert result.exit_code == 2
    assert "GGUF is not read: give the original's config" in result.stderr


def test_a_count_well_over_ours_is_a_warning_though_every_key_is_known(counted):
    (note,) = counted({"total_parameters": 8_500_000_000}).notes
    assert is_warning(note)
    assert "8,500,000,000" in note
    assert not counted({"total_parameters": COUNT}).notes
    assert not counted({"total_parameters": COUNT // 4}).notes


def test_a_checkpoint_that_lacks_its_head_is_an_embedding_model(counted):
    headless = {"total_size": 2 * (COUNT - 128_256 * 4096)}
    with pytest.raises(planner.InputError, match="is an embedding model"):
        counted(headless, architectures=["Qwen3ForCausalLM"])
    assert counted(headless, tie_word_embeddings=True).tied_embeddings


@pytest.mark.parametrize("name", ["Acme-Embedding-8B", "acme_reranker", "acme-embed-v2"])
def test_a_bare_config_is_told_by_its_name_unless_its_card_says_otherwise(saved, name):
    folder = (folder := saved()).rename(folder.with_name(name))
    for path in (folder, folder / "config.json"):
        with pytest.raises(planner.InputError, match="is an embedding model or a reranker"):
            planner.show(path)
    (folder / "README.md").write_text("---\npipeline_tag: text-generation\n---\n")
    assert planner.show(folder).parameters == planner.show(saved()).parameters
    assert planner.show(saved().rename(folder.with_name("embedded-chat"))).parameters


def test_a_diffusion_model_is_refused(read, plain):
    with pytest.raises(planner.InputError, match="a diffusion model"):
        read({"text_config": plain}, architectures=["MineForBlockDiffusion"])
