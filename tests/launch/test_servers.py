"""The server commands of generated plans, against the engines' flags and rules."""

import json
from collections import Counter
from functools import cache
from types import SimpleNamespace

import pytest

import planner
from planner.physics.cache import cache_line
from planner.physics.footprint import footprint
from planner.physics.layouts import Layouts
from planner.spec.layers import Dense, GroupedQuery, Latent, Linear, Sliding, SparseLatent
from tests.launch.plans import ENGINES, launches, plan_of, pool
from tests.launch.reading import config, options, read

on_each_engine = pytest.mark.parametrize("engine", ENGINES)
SETTINGS = ["tp", "dp", "ep", "pp", "batch", "kv_dtype", "overlap", "redundant_experts"]
SETTINGS += ["draft_tokens", "role"]


def servers(launch):
    """The commands of each pool's first and last replica, as their engine reads them."""
    plan = launch.plan
    for command in launch.commands:
        own = plan.pools[command.pool]
        if command.replica in (0, own.replicas - 1):
            model, gpu = plan.inputs.model_of(own), plan.inputs.gpu_of(own)
            experts = max((layer.experts for layer in model.expert_layers), default=0)
            yield SimpleNamespace(
                command=command,
                options=options(command.argv),
                read=read(command, experts),
                pool=own,
                model=model,
                gpu=gpu,
                experts=experts,
                layouts=Layouts.of(model, [gpu], [own]),
            )


@cache
def generated_servers(engine):
    return [server for launch in launches(engine) for server in servers(launch)]


@pytest.fixture(scope="module")
def known(shared_data):
    """An engine's flags, by its name."""
    return json.loads((shared_data / "engine_flags.json").read_text(encoding="utf-8")).get


@on_each_engine
def test_every_flag_and_value_is_one_that_the_engine_has(known, engine):
    for server in generated_servers(engine):
        own = known(server.command.engine)
        assert " ".join(server.command.argv).startswith(own["command"])
        for flag, value in server.options.items():
            facts = own["flags"][flag]
            assert facts["takes_value"] in (value is not True, "optional"), flag
            assert facts["choices"] is None or value in facts["choices"], flag
            assert not facts.get("deprecated")
            assert flag not in own.get("removed_flags", ())
        for key, value in config(server.command).items() if server.command.files else ():
            # The list of keys is partial. These are from its pages on the KV cache and graphs.
            if key not in ("kv_cache_config.avg_seq_len", "cuda_graph_config"):
                assert value in (own["yaml_keys"][key]["choices"] or [value])


@on_each_engine
def test_reading_a_command_back_gives_the_plans_layout(engine):
    for server in generated_servers(engine):
        got, own = server.read, server.pool
        expected = {n: getattr(own, n) for n in SETTINGS}
        if server.command.engine == "trtllm" or "--prefill-max-requests" in server.options:
            expected["batch"] += -own.batch % own.pp
        assert {n: getattr(got, n) for n in SETTINGS} == expected
        assert got.all_to_all == server.layouts.uses_all_to_all[0]
        assert got.caches_prefixes or not own.workload.prefix_hit
        assert own.workload.longest <= got.context <= server.model.max_context
        if got.backend == "deepep_low_latency":
            # Its buffers grow with the budget, of which a pool without prompts uses no more.
            assert own.role == "decode"
            assert 0 <= got.chunk_tokens - max(own.batch * (own.draft_tokens + 1), 128) < 4
        else:
            assert got.chunk_tokens == own.chunk_tokens


@pytest.mark.parametrize(
    ("pp", "batch", "size"), [(1, 37, 37), (2, 37, 19), (4, 64, 16), (2, 1, 1)]
)
def test_tensorrt_llms_batch_size_is_that_of_a_microbatch(pp, batch, size):
    (server,) = servers(
        planner.launch(plan_of(pool("qwen3-32b", "h100", engine="trtllm", pp=pp, batch=batch)))
    )
    assert int(server.options["--max_batch_size"]) == size
    assert config(server.command)["cuda_graph_config.max_batch_size"] == size


@on_each_engine
def test_the_memory_fraction_holds_the_batch_in_the_engines_own_meaning(engine):
    for server in generated_servers(engine):
        held, load = footprint(server.layouts, server.pool.role), server.pool.workload
        total, weights, f = held.total[0], held.weights[0], server.read.fraction
        other = (held.runtime + held.buffers + held.activations)[0]
        cache = {
            "vllm": f * total - weights - other,
            "sglang": f * (total - held.runtime[0]) - weights,
            "trtllm": f * (total - weights - other),
        }[server.command.engine]
        line = cache_line(server.layouts, load.context, load.longest)
        assert line.at(server.pool.batch)[0] <= cache <= total * 1.0001 - weights - other
        assert cache_line(server.layouts, 1, server.read.context).longest[0] <= cache


@on_each_engine
def test_the_engines_rules_hold(engine):
    for server in generated_servers(engine):
        check_shared_rules(server, server.read)
        RULES[server.command.engine](server, server.read, server.options)


def check_shared_rules(server, got):
    model, stage = server.model, got.tp * got.dp
    for attention in model.attentions:
        assert attention.heads % got.tp == 0
        if isinstance(attention, GroupedQuery | Sliding):
            assert attention.kv_heads % got.tp == 0 or got.tp % attention.kv_heads == 0
        if isinstance(attention, Latent | SparseLatent) and got.kv_dtype == "fp8":
            assert server.gpu.architecture != "ampere"
    assert stage % got.ep == 0
    assert (server.experts + got.redundant_experts) % got.ep == 0
    assert got.ep > 1 or not got.redundant_experts
    assert got.ep == 1 or server.experts
    if model.weights.dtype == "fp8":
        for layer in (group.feed_forward for group in model.layers):
            is_dense = isinstance(layer, Dense)
            block = 128 if is_dense or server.command.engine == "trtllm" else 32
            assert layer.width / (got.tp if is_dense else stage / got.ep) % block == 0
            assert is_dense or layer.shared_width / got.tp % 128 == 0
    assert stage * got.pp % got.nodes == 0
    assert stage * got.pp / got.nodes <= server.gpu.gpus_per_node
    in_a_step = int(server.options.get("--max_batch_size", got.batch))
    assert in_a_step * (got.draft_tokens + 1) <= got.chunk_tokens
    assert model.draft_layers or not got.draft_tokens
    assert got.kv_dtype != "fp4" or server.gpu.architecture == "blackwell"
    assert not got.all_to_all or server.gpu.architecture not in ("ampere", "ada")


def check_vllm(server, got, o):
    assert ("--enable-eplb" in o) == (got.redundant_experts > 0)
    assert ("--headless" in o) == (int(o.get("--node-rank", 0)) > 0)
    assert ("--master-addr" in o) == (got.nodes > 1)
    if got.nodes > 1:
        rank, node = got.tp * got.pp, server.gpu.gpus_per_node
        assert rank % node == 0 or node % rank == 0
    if got.backend == "deepep_low_latency":
        assert server.model.hidden <= 8192
    if got.overlap != "none":
        is_pure_tp = got.tp > 1 and got.dp == got.ep == 1
        assert is_pure_tp or got.backend in ("deepep_low_latency", "deepep_high_throughput")
        assert is_pure_tp or not server.model.multimodal
        assert got.pp == 1
        assert not any(isinstance(attention, Linear) for attention in server.model.attentions)
    if got.role != "both":
        assert "VLLM_NIXL_SIDE_CHANNEL_HOST" in server.command.env


def check_sglang(server, got, o):
    assert "--dp-size" not in o
    assert got.tp == int(got.tp)
    assert got.chunk_tokens % 64 == 0
    assert ("--enable-eplb" in o) == (got.redundant_experts > 0)
    assert got.nodes == 1 or "--dist-init-addr" in o
    if got.backend == "deepep" and o["--deepep-mode"] != "normal":
        limit = int(server.command.env["SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"])
        assert got.batch * (got.draft_tokens + 1) <= limit <= 1024
    if got.backend == "deepep":
        assert got.ep <= 8 or got.ep % 8 == 0
        assert not (got.redundant_experts and o["--deepep-mode"] == "auto")
    if got.overlap == "two-microbatch":
        assert got.backend in ("deepep", "mori")
        assert server.model.architecture in ("deepseek_v3", "glm_moe_dsa", "qwen3_moe")
    assert got.overlap != "single-batch" or server.gpu.architecture != "hopper"
    if got.draft_tokens:
        assert got.pp == 1 or got.role == "prefill"
        assert int(o["--speculative-num-steps"]) == got.draft_tokens
        assert o["--speculative-eagle-topk"] == "1"


def check_trtllm(server, got, o):
    assert "--enable_chunked_prefill" in o
    assert server.gpu.vendor == "nvidia"
    assert "srun" not in server.command.argv
    if got.nodes > 1:
        assert int(options(server.command.launcher)["--ntasks"]) == got.tp * got.dp * got.pp
    if got.all_to_all and server.experts % got.ep:
        assert got.backend == "NVLINK_ONE_SIDED"
    if got.all_to_all and got.ep > server.gpu.island:
        assert got.backend in ("DEEPEP", "DEEPEPLOWLATENCY")
        assert server.gpu.gpus_per_node == 8
        assert got.ep / 8 in (2, 4, 8, 16)
    if got.backend == "DEEPEPLOWLATENCY":
        assert server.model.hidden in (2048, 2560, 3584, 4096, 5120, 6144, 7168)
        limit = int(server.command.env["TRTLLM_DEEP_EP_TOKEN_LIMIT"])
        assert int(server.options["--max_batch_size"]) * (got.draft_tokens + 1) <= limit
    assert server.pool.weight_dtype == "bf16" or server.gpu.architecture in ("hopper", "blackwell")


RULES = {"vllm": check_vllm, "sglang": check_sglang, "trtllm": check_trtllm}


@on_each_engine
def test_no_gpu_and_no_port_of_a_node_is_taken_twice(engine):
    for launch in launches(engine):
        check_gpus_and_ports(launch)


def check_gpus_and_ports(launch):
    plan, gpus, ports = launch.plan, Counter(), Counter()
    for command in launch.commands:
        own, o = plan.pools[command.pool], options(command.argv)
        whole = range(plan.inputs.gpu_of(own).gpus_per_node)
        visible = [v for name, v in command.env.items() if name.endswith("VISIBLE_DEVICES")]
        devices = [int(n) for n in visible[0].split(",")] if visible else whole
        if plan.inputs.gpu_of(own).on_rocm:
            # An engine takes the first of those that it sees.
            devices = devices[: own.tp * own.dp * own.pp]
        spanned = range(command.nodes_per_replica if command.launcher else 1)
        gpus.update((command.node + node, device) for node in spanned for device in devices)
        assert set(devices) <= set(whole)
        assert launch.nodes[command.node].gpu == own.gpu
        taken = [int(o[f]) for f in ("--port", "--disaggregation-bootstrap-port") if f in o]
        if first := command.env.get("VLLM_NIXL_SIDE_CHANNEL_PORT"):
            taken += range(int(first), int(first) + own.dp)
        if "--dist-init-addr" in o:
            first = int(o["--dist-init-addr"].rpartition(":")[2])
            taken += range(first, first + 14)
        ports.update((command.node, port) for port in taken)
    for router in launch.routers:
        ports[router.node, router.port] += 1
    assert set(gpus.values()) == set(ports.values()) == {1}
    assert len(gpus) == sum(p.replicas * p.tp * p.dp * p.pp for p in plan.pools)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"engine": "trtllm", "dp": 24, "ep": 24, "redundant_experts": 8}, "without an all-to-all"),
        ({"engine": "vllm", "tp": 2, "dp": 4, "ep": 8, "pp": 3}, "must divide a node"),
    ],
)
def test_a_layout_that_has_no_command_is_refused_before_it_is_planned(options, reason):
    with pytest.raises(planner.InputError, match=reason):
        planner.estimate("deepseek-v3", gpu="h200", **options)


@pytest.mark.parametrize(
    ("engine", "model", "role", "expected"),
    [
        ("vllm", "deepseek-v3", "both", "deepep_v2"),
        ("trtllm", "deepseek-v3", "decode", "DEEPEPLOWLATENCY"),
        ("trtllm", "deepseek-v3", "both", "DEEPEP"),
        ("sglang", "deepseek-v3", "prefill", "normal"),
        # Its class raises at the first step through DeepEP, so its tokens are gathered.
        ("sglang", "gpt-oss-120b", "decode", "none"),
    ],
)
def test_an_all_to_all_across_nodes_has_a_backend_that_takes_it(engine, model, role, expected):
    own = pool(model, "h200", engine=engine, role=role, dp=16, ep=16)
    server = next(servers(planner.launch(plan_of(own))))
    assert server.options.get("--deepep-mode", server.read.backend) == expected
    RULES[engine](server, server.read, server.options)
