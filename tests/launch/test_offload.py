"""SGLang pins the host memory that a plan counts on, and `audit` reads as much back.

Expected values are from the logs of SGLang 1.0.1's own start-up code on a pretended GPU.
"""

import shlex
from itertools import pairwise

import pytest

import planner

AGENTS = {"engine": "sglang", "role": "both", "kv": "fp8", "input": "60k", "turns": 50, "dp": 1}
AGENTS |= {"gpu": "b300", "tp": 4, "ep": 1, "rate": 0.1, "offload": "1600GB"}
A_GPU = 200e9


def flags_of(model, **options):
    argv = planner.launch(model, **AGENTS | options).commands[0].argv
    return dict(pairwise(argv))


def test_a_size_leaves_room_for_the_indexers_keys():
    """With --hicache-size 200, GLM-5 takes 45.83 GB more for them."""
    size = int(flags_of("glm-5")["--hicache-size"])
    assert A_GPU - 2e9 < size * 245.83e9 / 200 <= A_GPU


def test_compressed_attention_takes_a_multiple_of_the_gpus_cache():
    """DeepSeek-V4 refuses --hicache-size."""
    flags = flags_of("deepseek-v4-pro")
    assert "--hicache-size" not in flags
    layout = {"gpu": "b300", "tp": 4, "engine": "sglang", "kv": "fp8"}
    held = planner.estimate(
        "deepseek-v4-pro", memory_fraction=flags["--mem-fraction-static"], **layout
    ).memory
    pinned = float(flags["--hicache-ratio"]) * held.kv_room_gib * 2**30
    assert pinned == pytest.approx(A_GPU, rel=0.01)


@pytest.mark.parametrize("model", ["glm-5", "deepseek-v4-pro"])
def test_an_audit_keeps_the_offload_that_was_launched(model):
    command = shlex.join(planner.launch(model, **AGENTS).commands[0].argv)
    audit = planner.audit(command, gpu="b300", rate=0.1, input="60k", prefix_hit=0.9)
    assert audit.cheaper.lead.workload.offload == pytest.approx(8 * A_GPU, rel=0.01)
