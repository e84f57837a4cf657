"""What `launch` takes and refuses, its routers, and its benchmarks."""

import json
import shlex

import pytest
import yaml

import planner
from tests.launch.plans import ENGINES, plan_of, pool
from tests.launch.reading import options, read


def split(engine, **shared):
    prefill = pool("qwen3-32b", "h100", engine=engine, role="prefill", tp=2, replicas=5, **shared)
    decode = pool("qwen3-32b", "h100", engine=engine, role="decode", tp=4, replicas=2, **shared)
    return plan_of(prefill, decode)


def test_a_saved_plan_gives_the_commands_of_its_question(cli, tmp_path):
    question = "qwen3-32b --gpu h100 --speed 30 --rate 5"
    (tmp_path / "plan.json").write_text(cli(f"plan {question} --json").stdout)
    commands = cli(f"launch {question} --json").json["commands"]
    assert commands == cli(f"launch {tmp_path}/plan.json --json").json["commands"]
    assert {"engine", "role", "argv", "env"} <= commands[0].keys()
    assert "Qwen/Qwen3-32B" in commands[0]["argv"]
    assert "--speed: cannot change" in cli(f"launch {tmp_path}/plan.json --speed 9").stderr


def test_the_script_names_the_version_and_says_that_it_was_not_run(cli):
    text = cli("launch qwen3-8b --gpu h100 --engine sglang").stdout.replace("\n#", "")
    assert "SGLang 1.0.1" in text
    assert "have not run on a GPU" in text


def test_no_plan_exits_1_and_prints_no_script(cli):
    question = "launch deepseek-v3 --gpu h100 --max-gpus 2"
    result, as_json = cli(question), cli(f"{question} --json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "No plan" in result.stderr
    assert (as_json.exit_code, as_json.json["commands"]) == (1, [])


def test_a_custom_engine_exits_2(cli):
    result = cli("launch qwen3-8b --gpu h100 --engine custom")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "--engine vllm, sglang or trtllm" in result.stderr


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"tp": 3}, "pools 2: its layout would not start as planned: TP 3 must divide"),
        ({"tp": 0}, "pools 2, tp"),
        ({"batch": 9000}, "9,000 tokens, and chunk_tokens is 8,192"),
        ({"pp": 2}, "PP is not supported in role decode"),
        ({"replicas": 0}, "at least one replica"),
        ({"replicas": 10**5}, "at most 100,000"),
        ({"gpu": "b200"}, 'the GPU "b200"'),
        ({"model": "other"}, 'the model "other"'),
        ({"service": "other"}, 'the service "other"'),
        ({"kv_dtype": "fp8"}, "the same kv_dtype"),
        ({"engine": "sglang"}, "the same engine"),
        ({"role": "both"}, "beside prefill or decode pools"),
        ({"workload": {"longest": 10**7}}, "its lengths"),
        ({"workload": {"prefix_hit": 2}}, "prefix_hit"),
    ],
)
def test_an_edited_plan_that_would_not_start_is_refused(cli, tmp_path, edit, reason):
    saved = json.loads(split("vllm").model_dump_json())
    decode = saved["pools"][1]
    decode |= edit | {"workload": decode["workload"] | edit.get("workload", {})}
    (tmp_path / "plan.json").write_text(json.dumps(saved))
    result = cli(f"launch {tmp_path}/plan.json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert reason in result.stderr
    assert "plan.json" in result.stderr


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ([{"tp": 1}, {}], "no room for one request"),
        ([{"kv_dtype": "fp4"}, {"kv_dtype": "fp4"}], "a KV cache in fp4 is not supported"),
        ([{}, {"pp": 2}], "no PP, or that of the prefill pool"),
    ],
)
def test_pools_that_sglang_cannot_run_are_refused(changes, reason):
    pools = [
        pool("deepseek-v3", "b200", **{"engine": "sglang", "role": role, "tp": 8} | own)
        for role, own in zip(["prefill", "decode"], changes, strict=True)
    ]
    with pytest.raises(planner.InputError, match=reason):
        planner.launch(plan_of(*pools))


def test_sglang_takes_chunks_of_whole_pages():
    with pytest.raises(planner.InputError, match="multiple of 64"):
        planner.launch(plan_of(pool("qwen3-8b", "h100", engine="sglang", chunk_tokens=1000)))


def test_a_batch_beyond_the_cache_starts_with_a_warning():
    launch = planner.launch(plan_of(pool("qwen3-32b", "h100", batch=500)))
    assert any("does not hold a batch of 500" in note for note in launch.notes)


@pytest.mark.parametrize(
    ("engine", "dtype", "checkpoint", "quantized"),
    [
        ("vllm", "bf16", "mistralai/Mixtral-8x7B-Instruct-v0.1", False),
        ("vllm", "fp8", "mistralai/Mixtral-8x7B-Instruct-v0.1", True),
        ("sglang", "fp8", "mistralai/Mixtral-8x7B-Instruct-v0.1", True),
        ("trtllm", "fp8", "${CHECKPOINT}", False),
        ("vllm", "fp4", "${CHECKPOINT}", False),
    ],
)
def test_the_published_checkpoint_serves_only_its_own_dtype(engine, dtype, checkpoint, quantized):
    plan = plan_of(pool("mixtral-8x7b", "b200", engine=engine, weight_dtype=dtype))
    argv = planner.launch(plan).commands[0].argv
    assert checkpoint in argv
    assert ("--quantization" in argv) == quantized
    given = planner.launch(plan, checkpoint="me/mine").commands[0].argv
    assert "me/mine" in given
    assert "--quantization" not in given


TWO = [("qwen3-8b", "chat"), ("qwen3-32b", "code")]


def test_each_service_has_its_own_checkpoint():
    plan = plan_of(*(pool(model, "h200", service=name) for model, name in TWO))
    for checkpoint in ({"code": "/a=b"}, ["code=/a=b"]):
        commands = planner.launch(plan, checkpoint=checkpoint).commands
        assert [command.argv[2] for command in commands] == ["Qwen/Qwen3-8B", "/a=b"]


@pytest.mark.parametrize(
    ("checkpoint", "reason"),
    [
        ("me/mine", "as in chat=me/mine"),
        ("cod=me/mine", 'Did you mean "code"'),
        (["code=a", "code=b"], "given two"),
        ("code=", "neither"),
        ("code=--help", "neither"),
        ("code=${HOST_0}", "which the commands use"),
    ],
)
def test_a_checkpoint_that_cannot_be_used_is_refused(checkpoint, reason):
    plan = plan_of(*(pool(model, "h200", service=name, replicas=5) for model, name in TWO))
    with pytest.raises(planner.InputError, match=reason):
        planner.launch(plan, checkpoint=checkpoint)


def test_services_whose_names_look_alike_keep_their_own_files():
    pools = [
        pool("qwen3-8b", "h100", engine="trtllm", service=name) for name in ("a b", "A/b", "é")
    ]
    launch = planner.launch(plan_of(*pools))
    assert len({file for command in launch.commands for file in command.files}) == 3
    assert len({test.result for test in launch.benchmarks}) == 3


@pytest.mark.parametrize("engine", ENGINES)
def test_the_router_knows_every_replica_by_its_phase(engine):
    launch = planner.launch(split(engine))
    (router,) = launch.routers
    for role, key in (("prefill", "context_servers"), ("decode", "generation_servers")):
        own = [command for command in launch.commands if command.role == role]
        addresses = [f"${{HOST_{c.node}}}:{options(c.argv)['--port']}" for c in own]
        if engine == "trtllm":
            group = yaml.safe_load(router.files[router.argv[3]])[key]
            assert (group["urls"], group["num_instances"]) == (addresses, len(own))
            continue
        places = [i for i, word in enumerate(router.argv) if word == f"--{role}"]
        assert [router.argv[i + 1] for i in places] == [f"http://{a}" for a in addresses]
        if (engine, role) == ("sglang", "prefill"):
            ports = [options(c.argv)["--disaggregation-bootstrap-port"] for c in own]
            assert [router.argv[i + 2] for i in places] == ports
    url = options(launch.benchmarks[0].argv)["--base-url"]
    assert url == f"http://${{HOST_{router.node}}}:{router.port}"


def test_a_pool_of_one_phase_has_neither_router_nor_benchmark():
    launch = planner.launch(plan_of(pool("qwen3-8b", "h100", role="decode", replicas=2)))
    assert (len(launch.commands), launch.routers, launch.benchmarks) == (2, (), ())
    assert any("other phase" in note for note in launch.notes)


def test_cached_prefixes_are_routed_and_tested_but_not_calibrated_on():
    launch = planner.launch(split("vllm", prefix_hit=0.75))
    cached, plain = launch.benchmarks
    lengths = [options(cached.argv)[f"--random-{n}-len"] for n in ("prefix", "input", "output")]
    assert lengths == ["3000", "1000", "1000"]
    assert cached.calibrate is None
    assert plain.result in plain.calibrate
    assert "cache_aware" in launch.routers[0].argv


def test_sglangs_benchmark_has_fixed_lengths_and_fills_every_dp_rank():
    plan = plan_of(pool("deepseek-v3", "h200", engine="sglang", dp=16, ep=16, batch=10, replicas=3))
    found = options(planner.launch(plan).benchmarks[0].argv)
    assert (found["--random-range-ratio"], found["--max-concurrency"]) == ("1", "160")


@pytest.mark.parametrize("is_split", [False, True])
def test_the_calibrate_line_reads_the_benchmarks_result(cli, monkeypatch, tmp_path, is_split):
    plan = (
        split("trtllm") if is_split else plan_of(pool("qwen3-32b", "h100", engine="trtllm", tp=4))
    )
    (test,) = planner.launch(plan).benchmarks
    asked = options(test.argv)
    count, seats = int(asked["--num-prompts"]), int(asked["--max-concurrency"])
    result = {
        "tokenizer_id": asked["--model"],
        "request_rate": "inf",
        "max_concurrency": seats,
        "completed": count,
        "duration": count / seats * 15.3,
        "total_input_tokens": count * int(asked["--random-input-len"]),
        "total_output_tokens": count * int(asked["--random-output-len"]),
        **{f"{of}_ttft_ms": 300 for of in ("mean", "median")},
        **{f"{of}_tpot_ms": 15 for of in ("mean", "median")},
    }
    monkeypatch.chdir(tmp_path)
    (tmp_path / asked["--result-filename"]).write_text(json.dumps(result))
    fitted = cli(shlex.join([*test.calibrate[1:], "--json"])).json
    assert f"{1 + is_split} × TP4 DP1 EP1 PP1 on trtllm" in fitted["remarks"][0]
    assert (tmp_path / fitted["file"]).exists()


def test_a_users_own_gpu_file_is_asked_for(edited):
    file = edited("hardware/h100.toml", "H100", "Mine")
    launch = planner.launch("qwen3-8b", gpu=file, engine="vllm")
    assert options(launch.benchmarks[0].calibrate)["--gpu"] == "${GPU_FILE}"
    assert "Mine" in launch.variables["GPU_FILE"]


@pytest.mark.parametrize("engine", ENGINES)
def test_the_solvers_separate_pools_launch_with_their_drafts_and_spares(engine):
    question = {"gpu": "b200", "rate": 40, "speed": 40, "prefix_hit": 0.5, "spares": 1}
    launch = planner.launch("deepseek-v3", engine=engine, role="split", draft_tokens=2, **question)
    heads = [command for command in launch.commands if command.node_rank == 0]
    assert len(heads) == sum(each.replicas for each in launch.plan.pools)
    assert {(read(c, 256).role, read(c, 256).draft_tokens) for c in heads} == {
        ("prefill", 2),
        ("decode", 2),
    }
    assert (len({router.node for router in launch.routers}), len(launch.benchmarks)) == (2, 2)


def test_a_config_is_planned_and_its_checkpoint_asked_for(cli, tmp_path):
    config = {"model_type": "llama", "hidden_size": 2048, "intermediate_size": 8192}
    config |= {"num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8}
    config |= {"vocab_size": 32_000, "max_position_embeddings": 8192}
    (tmp_path / "mine.json").write_text(json.dumps(config))
    launch = cli(f"launch {tmp_path}/mine.json --gpu h100 --engine vllm --json").json
    assert launch["commands"][0]["argv"][2] == "${CHECKPOINT}"
    assert launch["variables"].keys() == {"CHECKPOINT", "MODEL_FILE"}


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_solver_leaves_out_a_decode_pipeline_that_takes_no_cache(engine):
    question = {"gpu": "h100", "engine": engine, "role": "split", "rate": 5, "speed": 15}
    launch = planner.launch("llama-3.1-405b", **question)
    assert {read(c, 0).pp for c in launch.commands if c.role == "decode"} == {1}
