"""A server is timed with its own checkpoint's model and precision, or refused."""

import pytest

import planner
from tests.audit.parsing import counts_in, pools_in


@pytest.mark.parametrize(
    "served",
    [
        "/w/Qwen3-8B-Q4_K_M.gguf",
        "team/Qwen3-8B-GGUF:Q4_0",
        "/w/ours --load-format gguf",
        "/w/Qwen3-8B-exl2",
        "/w/Qwen3-8B-W4A8",
        "/w/ours --quantization compressed-tensors",
    ],
)
def test_weights_of_an_unknown_precision_must_be_given(served):
    options = {"gpu": "h100", "model": "qwen3-8b"}
    with pytest.raises(planner.InputError, match="--weights"):
        pools_in(f"vllm serve {served}", **options)
    (pool,) = pools_in(f"vllm serve {served}", weights="int4", **options)
    assert pool.deployment.weight_dtype == "int4"


@pytest.mark.parametrize(
    ("served", "model", "expected"),
    [
        ("/w/Qwen3-8B-GPTQ-Int8", None, "int8"),
        ("/w/ours-awq --served-model-name qwen3-8b", None, "int4"),
        ("/w/DeepSeek-R1-BF16", None, "bf16"),
        ("/w/ours-bf16", "gpt-oss-20b", "bf16"),
        ("/w/ours -q awq", "deepseek-v3", "int4"),
        ("/w/ours -q fp8", "deepseek-v3", "fp8"),
        ("/w/Qwen3-8B-bf16 -q fp8", None, "fp8"),
    ],
)
def test_the_checkpoint_says_the_precision_before_the_published_model_does(served, model, expected):
    (pool,) = pools_in(f"vllm serve {served} -tp 8", gpu="h200", model=model)
    assert pool.deployment.weight_dtype == expected


def test_an_unknown_conversion_of_an_8_bit_model_must_be_named():
    with pytest.raises(planner.InputError, match="--weights"):
        pools_in("vllm serve /w/ours-W4AFP8 -tp 8", gpu="h200", model="deepseek-v3")


def test_a_served_name_does_not_make_a_checkpoint_another_model():
    command = "vllm serve /w/Distilled-32B --served-model-name deepseek-r1"
    with pytest.raises(planner.InputError, match="--model"):
        pools_in(command, gpu="h200")
    (pool,) = pools_in(command, gpu="h200", model="qwen3-8b")
    assert "not Distilled-32B" in pool.warnings[0]


def test_the_given_model_is_for_the_one_checkpoint_that_is_not_known():
    options = {"gpu": "h100", "model": "qwen3-8b", "weights": "fp8"}
    pools = pools_in("vllm serve /w/ours & vllm serve Qwen/Qwen3-32B &", **options)
    served = [(pool.served.model.name, pool.deployment.weight_dtype) for pool in pools]
    assert served == [("qwen3-8b", "fp8"), ("qwen3-32b", "bf16")]
    with pytest.raises(planner.InputError, match="is for one checkpoint"):
        pools_in("vllm serve /w/ours & vllm serve /w/theirs &", **options)


def test_a_checkpoint_that_is_a_scripts_argument_may_be_given(tmp_path):
    text = 'args=("$@")\nM=${args[0]}\nvllm serve "$M" -tp 2'
    assert counts_in(tmp_path, text, model="qwen3-8b") == "1x2"
