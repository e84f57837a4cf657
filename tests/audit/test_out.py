"""`--out` replaces only what `audit` wrote."""

import pytest

import planner

COMMAND = "vllm serve Qwen/Qwen3-8B"
OURS = '[[service]]\nmodel = "qwen3-8b"\nengine = "vllm"\nweights = "bf16"\nmax_length = 8192\n'
OTHERS = [
    'model = "qwen3-8b"\ngpu = "h100"\nengines = ["vllm"]\n[factors]\n',
    '[[service]]\nmodel = "qwen3-8b"\nspeed = 30\n',
    OURS + 'trace = "log.csv"\n',
    OURS + OURS,
    OURS + "[whatif]\n",
    OURS + "[gpu.h100]\nowned = 8\n",
    "service = 1\n",
    "# Notes\n",
    COMMAND,
]


@pytest.mark.parametrize("text", OTHERS, ids=range(len(OTHERS)))
def test_another_file_is_left_as_it_is(tmp_path, text):
    (out := tmp_path / "cal.toml").write_text(text)
    with pytest.raises(planner.InputError, match="not a scenario that audit wrote"):
        planner.audit(COMMAND, gpu="h100", out=out)
    assert out.read_text() == text


@pytest.mark.parametrize("text", ["", OURS])
def test_its_own_scenario_is_replaced(tmp_path, text):
    (out := tmp_path / "t.toml").write_text(text)
    asked = {"price": {"h100": 2}, "headroom": 0.3, "layouts": "all", "prefix_hit": 0.5}
    for speed in (30, 40):
        planner.audit("vllm serve /models/Qwen3-8B", gpu="h100", speed=speed, out=out, **asked)
        assert f"speed = {speed}" in out.read_text()
