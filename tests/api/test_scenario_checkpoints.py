"""A scenario's own checkpoint and correction."""

import pytest

import planner

SERVICE = '[[service]]\nmodel = "qwen3-32b"\nengine = "vllm"\nspeed = 20\nrate = 1\n'
SLOW = """
[correction]
model = "qwen3-32b"
gpu = "h100"
engines = ["vllm"]
factors = { latency = 2, sequence = 2, launch = 2, compute = 2, memory = 2, attention = 2 }
"""


@pytest.fixture
def scenario(tmp_path):
    def of(more):
        (tmp_path / "own.toml").write_text(SERVICE + more, encoding="utf-8")
        return tmp_path / "own.toml"

    return of


@pytest.mark.parametrize(
    ("stored", "asked", "planned", "quantizes"),
    [
        ("bf16", None, "bf16", False),
        ("bf16", "fp8", "fp8", True),
        ("fp8", None, "fp8", False),
        ("int4", None, "int4", False),
    ],
)
def test_a_scenarios_checkpoint_is_the_one_launched(scenario, stored, asked, planned, quantizes):
    path = scenario(f'checkpoint = "acme/tuned"\ncheckpoint_weights = "{stored}"\n')
    launch = planner.launch(path, gpu="h200", weights=asked)
    assert launch.plan.lead.weight_dtype == planned
    assert launch.commands[0].argv[:3] == ("vllm", "serve", "acme/tuned")
    assert ("--quantization" in launch.commands[0].argv) == quantizes
    assert "Qwen/" not in launch.text


@pytest.mark.parametrize("gpu", ["h100", "b200"])
def test_a_scenarios_correction_slows_its_plans(scenario, gpu):
    one_user = {"gpu": gpu, "users": 1, "speed": 1, "tp": 1, "kv": "fp8"}
    usual, slow = (planner.plan(scenario(own), **one_user).speed for own in ("", SLOW))
    assert usual / 3 < slow < usual / 1.8
