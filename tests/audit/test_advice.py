"""Advice gives the same users the same service, and claims only money that can be had."""

import json
import shlex

import pytest

import planner
from tests.audit.test_metrics import page

LLAMA = "vllm serve meta-llama/Llama-3.3-70B-Instruct -tp 8"
QWEN = "vllm serve Qwen/Qwen3-32B -tp 4"
SMALL = "vllm serve Qwen/Qwen3-8B"
NIXL = """ --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_%s"}'"""
MONTH = 730


def thens(changes):
    return {change.flag: change.then for change in changes}


def with_series(text, **series):
    return text + "".join(f'vllm:{name}{{model_name="ours"}} {n}\n' for name, n in series.items())


@pytest.fixture
def pages(tmp_path):
    def of(before, after):
        paths = [tmp_path / "before.txt", tmp_path / "after.txt"]
        for path, text in zip(paths, (before, after), strict=True):
            path.write_text(text, encoding="utf-8")
        return {"metrics": paths, "interval": "5min", "gpu": "h100"}

    return of


def test_users_keep_the_speed_that_they_get_at_todays_load():
    audit = planner.audit(LLAMA, gpu="h100", replicas=3, rate=3.5)
    # By Little's law, each replica then runs this many requests.
    batch = round(3.5 / 3 * 1000 / audit.held_speed)
    today = planner.estimate("llama-3.3-70b", gpu="h100", tp=8, batch=batch, chunk_tokens=8192)
    assert audit.held_speed == pytest.approx(today.speed, rel=0.03)
    assert audit.held_speed > 40
    assert (audit.keep.replicas, audit.keep.saving_per_month) == ((3,), None)
    for plan in (audit.cheaper, audit.cheaper_on_same_gpu):
        assert plan.speed >= audit.held_speed
        assert plan.lead.kv_dtype == "bf16"


@pytest.mark.parametrize(
    ("flag", "asked", "limit"),
    [("", None, 131_072), (" --max-model-len 100000", None, 100_000), ("", 8000, 8000)],
)
def test_the_context_limit_is_kept_unless_another_is_asked_for(flag, asked, limit):
    load = {"rate": 4, "input": 1000, "output": 300, "speed": 20, "max_length": asked}
    audit = planner.audit(LLAMA + flag, gpu="h100", replicas=3, **load)
    for plan in filter(None, (audit.cheaper, audit.cheaper_on_same_gpu)):
        assert plan.lead.workload.max_length == limit
        assert thens(plan.changes).get("--max-model-len", str(limit)) == str(limit)


@pytest.mark.parametrize(("limit", "is_advised"), [(2048, True), (131_072, False)])
def test_no_finding_shrinks_the_cache_below_the_context_limit(limit, is_advised):
    """Two H100s have 171 GB. The weights take 141, and a request of 131,072 tokens 43 more."""
    command = f"{LLAMA} -tp 4 --max-model-len {limit} --max-num-seqs 2"
    findings = planner.audit(command, gpu="h100", input=100, output=100, speed=5).findings
    ways = {thens(own.changes).get("--tensor-parallel-size") for own in findings}
    assert ("2" in ways) == is_advised


def test_the_replicas_to_keep_are_the_fewest_that_leave_the_headroom(cli):
    asked = {"gpu": "h100", "price": {"h100": 2}, "rate": 4, "speed": 30}
    keep = planner.audit(SMALL, replicas=9, **asked).keep
    (count,) = keep.replicas
    enough, fewer = (planner.audit(SMALL, replicas=n, **asked).load for n in (count, count - 1))
    assert enough <= 0.85 < fewer
    assert keep.saving_per_month == pytest.approx((9 - count) * 2 * MONTH)
    text = cli(f"audit '{SMALL}' --gpu h100 --replicas 9 --rate 4 --speed 30").stdout
    assert text.split("\n\n")[1].startswith(f"Keep {count} of 9 replicas")


def test_the_report_gives_replicas_then_flags_then_other_hardware(cli):
    text = cli(f"audit '{LLAMA}' --gpu h100 --replicas 3 --rate 4").stdout
    assert 0 < text.index("Keep all 3") < text.index("Flags") < text.index("Other hardware")
    assert max(map(len, text.splitlines())) <= 80


def test_a_slower_service_is_offered_with_its_speed_and_is_not_the_advice():
    audit = planner.audit(LLAMA, gpu="h100", replicas=3, rate=4, input=1000, output=300)
    assert audit.keep.replicas == (3,)
    assert audit.keep_if_slower.replicas == (1,)
    assert 20 <= audit.keep_if_slower.speed < audit.keep.speed


def test_replicas_are_not_given_back_at_the_cost_of_the_ttft():
    asked = {"gpu": "h100", "replicas": 9, "rate": 4, "speed": 20}
    loose, tight = (planner.audit(SMALL, ttft=ttft, **asked).keep for ttft in ("9s", "175ms"))
    assert tight.ttft_ms <= 175 < loose.ttft_ms
    assert tight.replicas > loose.replicas


def test_users_need_a_slot_each():
    capped = SMALL + " --max-num-seqs 10"
    assert planner.audit(capped, gpu="h100", replicas=9, users=25, speed=20).keep.replicas == (3,)


@pytest.mark.parametrize("traffic", [{}, {"rate": 0.5}])
def test_one_gpu_has_no_part_to_give_back(traffic):
    audit = planner.audit(SMALL + " --max-num-seqs 15", gpu="h100", speed=30, **traffic)
    assert any(own.capacity_change > 0.5 for own in audit.findings)
    assert not any(own.saving_per_month for own in audit.findings)


def test_a_finding_saves_whole_replicas():
    audit = planner.audit(SMALL, gpu="h100", replicas=10, price={"h100": 2})
    finding = audit.findings[0]
    assert finding.replicas - 1 < 10 / (1 + finding.capacity_change) <= finding.replicas
    assert finding.saving_per_month == pytest.approx((10 - finding.replicas) * 2 * MONTH)


@pytest.mark.parametrize(("replicas", "machines"), [(8, 0), (16, 1)])
def test_only_a_whole_machine_is_given_back(tmp_path, replicas, machines):
    header = "InstanceType,AcceleratorName,AcceleratorCount,Price,SpotPrice,Region\n"
    (prices := tmp_path / "eight.csv").write_text(header + "p5.48xlarge,H100,8,40,20,east\n")
    audit = planner.audit(SMALL, gpu="h100", prices=prices, replicas=replicas, rate=1, speed=30)
    assert audit.keep.replicas == (1,)
    for saving in (audit.keep.saving_per_month, audit.cheaper.saving_per_month):
        assert (saving or 0) == pytest.approx(machines * 40 * MONTH)


@pytest.mark.parametrize(
    ("words", "model", "weights"),
    [
        ("acme/tuned", "qwen3-32b", "bf16"),
        ("acme/tuned-FP8", "qwen3-32b", "fp8"),
        ("acme/tuned --quantization fp8", "qwen3-32b", "fp8"),
        ("/models/Qwen3-32B", None, "bf16"),
        ("Qwen/Qwen3-32B --quantization fp8", None, "fp8"),
        ("Qwen/Qwen3-32B-FP8", None, "fp8"),
    ],
)
def test_a_checkpoint_stays_through_the_advice_and_the_scenario(tmp_path, words, model, weights):
    out, checkpoint = tmp_path / "t.toml", words.split()[0]
    asked = {"model": model, "gpu": "h200", "rate": 1, "role": "both"}
    audit = planner.audit(f"vllm serve {words}", out=out, **asked)
    assert all(own.flag != "the checkpoint" for own in audit.findings)
    assert any(own.flag == "--quantization" for own in audit.findings) == (weights == "bf16")
    for launch in (planner.launch(audit.cheaper), planner.launch(out, gpu="h200")):
        argv = launch.commands[0].argv
        assert (argv[2], launch.plan.lead.weight_dtype) == (checkpoint, weights)
        assert ("--quantization" in argv) == ("--quantization" in words)


@pytest.mark.parametrize("tpot", [0.028, 0.008])
def test_a_plan_of_the_scenario_is_the_audits(tmp_path, pages, tpot):
    out = tmp_path / "t.toml"
    seen = pages(page(1000, tpot), page(1600, tpot))
    audit = planner.audit(QWEN, replicas=4, speed=30, out=out, **seen)
    assert abs(audit.correction - 1) > 0.2
    same = audit.cheaper_on_same_gpu or audit.cheaper
    for expected, plan in (
        (audit.cheaper, planner.plan(out)),
        (same, planner.plan(out, gpu="h100")),
    ):
        assert plan.cost_per_hour == pytest.approx(expected.cost_per_hour)
        assert plan.speed == pytest.approx(expected.speed)


def test_offload_hits_are_hits_and_the_offload_stays(tmp_path, pages):
    counts = {"prefix_cache_queries_total": 1000, "prefix_cache_hits_total": 200}
    counts |= {"external_prefix_cache_queries_total": 800, "external_prefix_cache_hits_total": 600}
    seen = pages(page(0), with_series(page(600), **counts))
    audit = planner.audit(QWEN + " --kv-offloading-size 100", out=tmp_path / "t.toml", **seen)
    assert (audit.observed.prefix_hit, audit.observed.host_hit) == pytest.approx((0.8, 0.6))
    assert audit.cheaper.lead.workload.prefix_hit == 0.8
    assert "--kv-offloading-size" not in thens(audit.cheaper.changes)
    launch = planner.launch(tmp_path / "t.toml", gpu="h100", tp=4, role="both")
    assert "--kv-offloading-size 100" in shlex.join(launch.commands[0].argv)


def test_a_decode_servers_page_has_neither_the_ttft_nor_hits(tmp_path, pages):
    (source := tmp_path / "split.sh").write_text(
        f"{QWEN}{NIXL % 'producer'} &\n{QWEN}{NIXL % 'consumer'} --port 8001\n"
    )
    long = {"external_prefix_cache_hits_total": 999, "prefix_cache_queries_total": 1000}
    seen = pages(page(0), with_series(page(60), **long))
    audit = planner.audit(source, input=39_000, **seen)
    assert not audit.observed.prefix_hit
    # 39,000 tokens of 65 GFLOP each take four H100s 0.64 s at their peak, before attention.
    assert audit.cheaper.services[0].targets.ttft_ms > 1500


@pytest.mark.parametrize(("flags", "role"), [(NIXL % "consumer", None), (NIXL % "both", "decode")])
def test_a_decode_pool_alone_is_compared_with_a_decode_pool(flags, role):
    audit = planner.audit(QWEN + flags, gpu="h100", rate=2, role=role)
    assert {pool.role for pool in (*audit.pools, *audit.cheaper.pools)} == {"decode"}
    assert audit.warnings == ()


def test_role_arranges_the_cheaper_plan():
    for role, roles in (("both", {"both"}), ("split", {"prefill", "decode"})):
        plan = planner.audit(SMALL, gpu="h100", rate=20, role=role, layouts="all").cheaper
        assert {pool.role for pool in plan.pools} == roles
    with pytest.raises(planner.InputError, match="has a decode server"):
        planner.audit(QWEN + NIXL % "consumer", gpu="h100", role="prefill")


def test_requests_that_queued_or_gave_up_are_demand(pages):
    aborted = 'vllm:request_success_total{model_name="ours",finished_reason="abort"} 90\n'
    audit = planner.audit(QWEN, **pages(page(0, waiting=10), page(600, waiting=70) + aborted))
    assert audit.observed.rate == 600 / 300
    assert audit.cheaper.services[0].targets.rate == (600 + 60 + 90) / 300


def test_a_servers_whole_life_is_no_demand(tmp_path):
    text = page(600).replace("vllm:", "sglang:") + "sglang:scheduler_stage_seconds_total 86400\n"
    (path := tmp_path / "page.txt").write_text(text)
    command, out = "sglang serve --model-path Qwen/Qwen3-32B --tp 4", tmp_path / "t.toml"
    audit = planner.audit(command, gpu="h100", replicas=4, metrics=path, out=out)
    assert (audit.keep, audit.cheaper) == (None, None)
    assert "rate =" not in out.read_text()


def test_a_context_limit_that_stops_vllm_is_lowered_to_one_that_starts():
    """An L4 has 24 GB. The weights take 16, and a request of 131,072 tokens 17 more."""
    command = "vllm serve meta-llama/Llama-3.1-8B-Instruct"
    (fault,) = (own for own in planner.audit(command, gpu="l4").findings if own.stops_start)
    limit = thens(fault.changes)["--max-model-len"]
    assert 20_000 < int(limit) < 60_000
    for then in (limit, "auto"):
        mended = planner.audit(f"{command} --max-model-len {then}", gpu="l4")
        assert not any(own.stops_start for own in mended.findings)


HYBRID = {
    "model_type": "qwen3_5_text",
    "hidden_size": 5120,
    "intermediate_size": 17408,
    "num_hidden_layers": 64,
    "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 16,
    "num_attention_heads": 24,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 48,
    "linear_value_head_dim": 128,
    "mamba_ssm_dtype": "float32",
    "max_position_embeddings": 262144,
    "vocab_size": 248320,
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}


@pytest.mark.parametrize(
    ("flags", "stops"),
    [
        ("", True),
        ("--max-num-seqs 940", True),
        ("--max-num-seqs 800", False),
        ("--enforce-eager", False),
    ],
)
def test_vllm_stops_where_its_cap_is_over_its_state_blocks(tmp_path, flags, stops):
    """Such a server logged 856 blocks (vllm-project/recipes pull 551). The default is 1,024."""
    (model := tmp_path / "config.json").write_text(json.dumps(HYBRID))

    def faults(more):
        command = f"vllm serve acme/hybrid --gpu-memory-utilization 0.95 {more}"
        findings = planner.audit(command, model=model, gpu="h100").findings
        return [own.changes[0] for own in findings if own.stops_start]

    found = faults(flags)
    assert [change.flag for change in found] == ["--max-num-seqs"] * stops
    assert not any(faults(f"{change.flag} {change.then}") for change in found)


CAPPED = "vllm serve Qwen/Qwen3-32B -tp 2 --max-num-seqs %s"


@pytest.mark.parametrize(
    "asked", [{"rate": 3}, {"rate": 3, "speed": 40}, {"rate": 0.5}, {"users": 60}], ids=str
)
def test_a_cap_that_keeps_the_traffic_out_is_raised_first(cli, asked):
    asked = {"gpu": "h100", "replicas": 2, "role": "both", **asked}
    audit = planner.audit(CAPPED % 3, **asked)
    raised = audit.keep_if_raised
    (cap,) = raised.caps
    assert audit.held_speed == pytest.approx(asked.get("speed", 20), rel=0.25)
    assert audit.cheaper.services[0].targets.speed == audit.held_speed
    assert raised.replicas < audit.keep.replicas
    options = " ".join(f"--{name} {value}" for name, value in asked.items())
    first = cli(f"audit '{CAPPED % 3}' {options}").stdout.split("\n\n")[1]
    assert first.startswith("Raise the maximum batch")
    assert f"Set --max-num-seqs {cap.then} (now 3)." in first
    mended = planner.audit(CAPPED % cap.then, **asked)
    assert mended.pools[0].batch == int(cap.then)
    assert mended.speed >= audit.held_speed
    assert mended.keep_if_raised is None
    if raised.replicas > (2,):
        assert mended.keep.replicas == raised.replicas


@pytest.mark.parametrize(("cap", "asked"), [(3, {"rate": 0.2}), (999, {"rate": 3}), (3, {})])
def test_a_cap_that_is_not_in_the_way_stays(cap, asked):
    audit = planner.audit(CAPPED % cap, gpu="h100", replicas=2, role="both", **asked)
    assert audit.keep_if_raised is None
    assert (audit.held_speed > 50) == (cap == 3)


def test_the_speed_observed_behind_a_low_cap_is_no_target(pages):
    seen = pages(page(0, 0.0125), page(200, 0.0125, waiting=700))
    audit = planner.audit(QWEN + " --max-num-seqs 3", **seen)
    assert audit.keep_if_raised
    assert audit.cheaper.services[0].targets.speed == audit.held_speed < 40


def test_a_cap_that_keeps_the_speed_is_not_shown_as_a_loss(cli):
    audit = planner.audit(QWEN, gpu="h100", speed=40)
    (cap,) = (own for own in audit.findings if own.flag == "--max-num-seqs")
    assert cap.capacity_change == 0
    text = cli(f"audit '{QWEN}' --gpu h100 --speed 40").stdout
    assert text.index("Serve FP8") < text.index("also  Lower the maximum batch")
