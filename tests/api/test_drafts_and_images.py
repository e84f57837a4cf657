"""Published drafts, images, offload and older GPUs: what they cost, and how they are launched."""

import json

import pytest

import planner
from planner.spec import catalogue
from planner.spec.vision import Vision

GIB = 2**30
EAGLE = {
    "architectures": ["LlamaForCausalLMEagle3"],
    **{"hidden_size": 4096, "intermediate_size": 14_336, "hidden_act": "silu"},
    **{"num_attention_heads": 32, "num_key_value_heads": 8, "num_hidden_layers": 1},
    **{"vocab_size": 128_256, "draft_vocab_size": 32_000},
}
SMALL = {"gpu": "h100", "rate": 2, "speed": 30, "role": "both"}


@pytest.fixture
def draft(tmp_path):
    def save(config=EAGLE):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return tmp_path

    return save


def words_of(launch):
    command = launch.commands[0]
    return " ".join([*command.argv, *command.files.values()])


@pytest.mark.parametrize("nested", [False, True])
def test_a_draft_adds_its_published_parameters_and_one_layers_cache(draft, nested):
    speculators = {"speculators_model_type": "eagle3", "draft_vocab_size": 32_000}
    folder = draft(speculators | {"transformer_layer_config": EAGLE} if nested else EAGLE)
    plain = planner.estimate("llama-3.1-8b", gpu="h100", weights="fp8")
    drafting = planner.estimate("llama-3.1-8b", gpu="h100", weights="fp8", draft=folder)
    added = (drafting.memory.weights_gib - plain.memory.weights_gib) * GIB
    assert added == pytest.approx(2 * 0.42e9, rel=0.015)
    assert drafting.memory.kv_bytes_per_token == plain.memory.kv_bytes_per_token * 33 // 32


def test_each_drafted_token_reads_the_draft_once_more(draft):
    def seconds(tokens):
        options = {"gpu": "h100", "role": "decode", "draft": draft(), "draft_tokens": tokens}
        answer = planner.estimate("llama-3.1-8b", **options)
        return answer.time_ms["drafts"] * answer.accepted / 1000

    assert seconds(3) == pytest.approx(3 * seconds(1))
    assert seconds(1) > 2 * 0.42e9 / 3350e9


@pytest.mark.parametrize(
    ("engine", "said"),
    [("vllm", '"method":"eagle3"'), ("sglang", "algorithm EAGLE3"), ("trtllm", "Eagle3")],
)
def test_the_catalogues_draft_is_launched(engine, said):
    options = SMALL | {"gpu": "b200", "weights": "fp4", "engine": engine, "draft_tokens": 2}
    words = words_of(planner.launch("kimi-k2.5", **options))
    assert said in words.replace('": "', '":"')
    assert "lightseekorg/kimi-k2.5-eagle3-mla" in words


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"hidden_size": 8192}, "another model's draft"),
        ({"architectures": ["DFlashModel"]}, "EAGLE"),
    ],
)
def test_a_draft_that_does_not_suit_is_refused(draft, change, cause):
    with pytest.raises(planner.InputError, match=cause):
        planner.plan("llama-3.1-8b", draft=draft(EAGLE | change), **SMALL)


@pytest.mark.parametrize(
    ("model", "size", "tokens"),
    [
        ("qwen3.5-397b-a17b", (4032, 3024), 11_844),  # as Transformers' processor gives
        ("qwen3.5-397b-a17b", (1024, 1024), 1024),
        ("qwen3.5-397b-a17b", (40, 40), 64),
        ("qwen3.5-397b-a17b", (9000, 9000), 16_384),
        ("kimi-k2.5", (1024, 1024), 37 * 37),
        ("gemma-4-26b-a4b", (100, 100), 16 * 16),
    ],
)
def test_an_image_makes_its_processors_tokens(model, size, tokens):
    assert catalogue.models()[model].vision.pieces(*size) == (1, tokens)


def test_several_tiles_come_with_a_thumbnail():
    sizes = {"depth": 1, "width": 1, "parameters": 1, "token_pixels": 28}
    tower = Vision(**sizes, fitting="tiled", most_tokens=144, most_tiles=16)
    assert [tower.pieces(side, side)[0] for side in (300, 600, 5000)] == [1, 5, 17]


def test_images_cost_what_their_tokens_do_and_the_towers_time():
    model, options = "qwen3.5-397b-a17b", {"gpu": "b200", "tp": 8, "role": "prefill"}
    images = planner.estimate(model, input=500, images=2, **options)
    text = planner.estimate(model, input=500 + 2 * 1024, **options)
    flops = images.workload.images.product_flops + images.workload.images.attention_flops
    assert flops == pytest.approx(2 * 5.5e12, rel=0.02)
    assert images.time_ms["attention"] == pytest.approx(text.time_ms["attention"])
    assert 1 < images.time_ms["images"] / 1000 / (flops / 8 / 2250e12) < 4
    assert images.ttft_ms > text.ttft_ms


def test_a_kept_plan_with_images_holds_as_it_was(tmp_path):
    plan = planner.plan("photo-captions", gpu="h100")
    (case,) = planner.whatif("photo-captions", keep=plan, vary={"images": [2]}).cases
    assert (case.failures, case.ttft_ms) == ((), pytest.approx(plan.ttft_ms))


@pytest.mark.parametrize(("engine", "skips"), [("vllm", True), ("sglang", False)])
def test_text_only_saves_the_tower_only_where_the_launch_does(engine, skips):
    model, options = "qwen3.5-397b-a17b", {"gpu": "b200", "tp": 8, "engine": engine}
    whole, text = (planner.estimate(model, text_only=only, **options) for only in (False, True))
    saved = (whole.memory.weights_gib - text.memory.weights_gib) * GIB
    assert saved == pytest.approx(skips * 2 * planner.show(model).encoder_parameters / 8)
    launch = planner.launch(model, text_only=True, **SMALL | options)
    assert ("--language-model-only" in words_of(launch)) == skips


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("qwen3-8b", {"images": 1}, "no vision encoder"),
        ("kimi-k2.5", {"images": 1, "text_only": True}, "--text-only"),
        ("kimi-k2.5", {"image_size": "640x480"}, "Give --images"),
        ("kimi-k2.5", {"images": 1, "image_size": "big"}, "1024x768"),
        ("kimi-k2.5", {"images": 1000}, "takes at most"),
    ],
)
def test_images_that_cannot_be_served_are_refused(model, options, cause):
    with pytest.raises(planner.InputError, match=cause):
        planner.plan(model, **options)


@pytest.mark.parametrize(
    ("engine", "said"),
    [
        ("vllm", "--kv-offloading-size 128"),
        ("sglang", "--hicache-size 68"),
        ("trtllm", f"host_cache_size: {64 * GIB}"),
    ],
)
def test_two_of_eight_gpus_get_their_share_of_the_host(engine, said):
    options = SMALL | {"turns": 8, "offload": "512GiB", "tp": 2, "engine": engine}
    assert said in words_of(planner.launch("qwen3-8b", **options))


@pytest.mark.parametrize("gpu", ["t4", "v100"])
def test_gpus_with_no_bf16_run_in_fp16_and_have_no_fp8(gpu):
    launch = planner.launch("qwen3-8b", gpu=gpu, speed=10, rate=0.1, engine="vllm")
    assert "--dtype float16" in words_of(launch)
    assert any("FP16" in note for note in launch.notes)
    for options in ({"kv": "fp8"}, {"weights": "fp8"}, {"engine": "trtllm"}):
        with pytest.raises(planner.InputError, match="not supported"):
            planner.estimate("qwen3-8b", gpu=gpu, tp=2, **options)


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm", "custom"])
def test_memory_that_the_host_shares_is_not_all_taken(engine):
    held = planner.estimate("qwen3-8b", gpu="dgx-spark", engine=engine).memory
    assert held.weights_gib + held.kv_room_gib < 0.85 * held.total_gib


@pytest.mark.parametrize("name", ["config.json", "eagle.json"])
def test_launch_says_when_a_drafts_folder_lacks_the_config_that_engines_read(tmp_path, name):
    (file := tmp_path / name).write_text(json.dumps(EAGLE))
    plan = planner.plan("llama-3.1-8b", draft=file, draft_tokens=2, **SMALL)
    assert ("as config.json" in " ".join(planner.launch(plan).notes)) == (name != "config.json")
