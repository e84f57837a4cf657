"""Other people's commands and manifests, in the forms that the engines' docs and recipes use."""

import contextlib
import random
import shlex

import pytest

import planner
from tests.audit.parsing import pools_in

DEPLOYMENT = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: llama}
spec:
  replicas: 3
  template:
    spec:
      nodeSelector: {cloud.google.com/gke-accelerator: nvidia-l4}
      containers:
      - name: server
        image: vllm/vllm-openai:latest
        command: ["/bin/sh", "-c"]
        args: ["vllm serve $(MODEL) --trust-remote-code --enable-chunked-prefill
          --max_num_batched_tokens 1024 --max-model-len 8192 --api-key hunter2"]
        env:
        - {name: MODEL, value: meta-llama/Llama-3.1-8B-Instruct}
        - {name: HF_TOKEN, value: hunter2}
        resources: {limits: {nvidia.com/gpu: "2"}}
"""
LEADER_AND_WORKERS = """
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: vllm}
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    leaderTemplate:
      spec:
        containers:
        - image: vllm/vllm-openai:latest
          command:
          - sh
          - -c
          - "bash /vllm-workspace/multi-node-serving.sh leader --ray_cluster_size=$(LWS_GROUP_SIZE);
            python3 -m vllm.entrypoints.openai.api_server --port 8080
            --model deepseek-ai/DeepSeek-R1 --tensor-parallel-size 8 --pipeline_parallel_size 2"
          resources: {limits: {nvidia.com/gpu: "8"}}
    workerTemplate:
      spec:
        containers:
        - image: vllm/vllm-openai:latest
          command: [sh, -c, "bash /vllm-workspace/multi-node-serving.sh worker"]
"""
COMPOSE = """
services:
  sglang:
    image: lmsysorg/sglang:latest
    environment: {HF_TOKEN: hunter2}
    entrypoint: python3 -m sglang.launch_server
    command: --model-path ${MODEL:-meta-llama/Llama-3.1-8B-Instruct} --host 0.0.0.0 --port 30000
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["0"], capabilities: [gpu]}]
"""
KSERVE = """
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata: {name: qwen}
spec:
  predictor:
    minReplicas: 2
    model:
      modelFormat: {name: huggingface}
      storageUri: hf://Qwen/Qwen3-32B
      args: [--model_name=qwen, --tensor_parallel_size=2]
"""
DOCKER = """docker run --runtime nvidia --gpus all \\
  -v ~/.cache/huggingface:/root/.cache/huggingface --env "HF_TOKEN=hunter2" \\
  -p 8000:8000 --ipc=host vllm/vllm-openai:latest --model Qwen/Qwen3-8B"""
TRTLLM = """#!/bin/bash
cat << EOF > /tmp/extra.yml
enable_attention_dp: true
cuda_graph_config:
  enable_padding: true
kv_cache_config:
  dtype: fp8
EOF
trtllm-serve deepseek-ai/DeepSeek-R1-0528 --host 0.0.0.0 --port 8000 --backend pytorch \\
  --max_batch_size 1024 --max_num_tokens 3200 --kv_cache_free_gpu_memory_fraction 0.8 \\
  --tp_size 8 --ep_size 8 --trust_remote_code --extra_llm_api_options /tmp/extra.yml
"""
TWO_NODES = """
python3 -m sglang.launch_server --model-path deepseek-ai/DeepSeek-V3 --tp 16 \\
  --dist-init-addr 10.0.0.1:5000 --nnodes 2 --node-rank 0 --trust-remote-code
python3 -m sglang.launch_server --model-path deepseek-ai/DeepSeek-V3 --tp 16 \\
  --dist-init-addr 10.0.0.1:5000 --nnodes 2 --node-rank 1 --trust-remote-code
"""
# The engine, replicas, TP, DP, EP, PP, weights and cache that each one starts.
SOURCES = [
    (DEPLOYMENT, "vllm 3 1 1 1 1 bf16 bf16"),
    (LEADER_AND_WORKERS, "vllm 2 8 1 1 2 fp8 bf16"),
    (COMPOSE, "sglang 1 1 1 1 1 bf16 bf16"),
    (KSERVE, "vllm 2 2 1 1 1 bf16 bf16"),
    (DOCKER, "vllm 1 1 1 1 1 bf16 bf16"),
    (TRTLLM, "trtllm 1 1 8 8 1 fp8 fp8"),
    (TWO_NODES, "sglang 1 16 1 1 1 fp8 bf16"),
    (
        "vllm serve deepseek-ai/DeepSeek-R1-0528 --trust-remote-code --tensor-parallel-size 8 "
        "--enable-expert-parallel",
        "vllm 1 8 1 8 1 fp8 bf16",
    ),
    (
        "VLLM_USE_DEEP_GEMM=1 vllm serve deepseek-ai/DeepSeek-V3-0324 --tensor-parallel-size 1 "
        "--data-parallel-size 8 --enable-expert-parallel --all2all-backend deepep_low_latency",
        "vllm 1 1 8 8 1 fp8 bf16",
    ),
    (
        "vllm serve nvidia/Llama-3.3-70B-Instruct-FP8 --kv-cache-dtype fp8 --async-scheduling "
        """--compilation-config '{"pass_config":{"enable_fi_allreduce_fusion":true}}' """
        "--no-enable-prefix-caching -tp 2 --max-num-seqs 512 --max-model-len 10240",
        "vllm 1 2 1 1 1 fp8 fp8",
    ),
    (
        "vllm serve openai/gpt-oss-120b --tensor-parallel-size=4 --async-scheduling",
        "vllm 1 4 1 1 1 fp4 bf16",
    ),
    (
        "python3 -m sglang.launch_server --model deepseek-ai/DeepSeek-V3 --enable-dp-attention "
        "--tp 8 --dp 8 --speculative-algorithm EAGLE --speculative-num-steps 1 "
        "--speculative-eagle-topk 1 --speculative-num-draft-tokens 2 --trust-remote-code",
        "sglang 1 1 8 1 1 fp8 bf16",
    ),
    (
        "python -m sglang.launch_server --model-path Qwen/Qwen3-8B --dp 2 --tp 2",
        "sglang 2 2 1 1 1 bf16 bf16",
    ),
    ("ExecStart=/opt/vllm serve --port 8000 Qwen/Qwen3-32B -tp 2", "vllm 1 2 1 1 1 bf16 bf16"),
    ("vllm serve --hf-token hunter2 Qwen/Qwen3-32B -tp 2", "vllm 1 2 1 1 1 bf16 bf16"),
]
COMMAND = "vllm serve Qwen/Qwen3-32B -tp 2"


def saved(folder, text, encoding="utf-8"):
    (folder / "source").write_bytes(text.encode(encoding))
    return folder / "source"


@pytest.mark.parametrize(("text", "expected"), SOURCES, ids=range(len(SOURCES)))
def test_a_source_is_read(tmp_path, text, expected):
    (pool,) = planner.audit(saved(tmp_path, text), gpu="h200").pools
    names = ("engine", "replicas", "tp", "dp", "ep", "pp", "weight_dtype", "kv_dtype")
    assert " ".join(str(getattr(pool, name)) for name in names) == expected
    (unix,), (windows,) = (
        pools_in(saved(tmp_path, text.replace("\n", ending), "utf-8-sig"), gpu="h200")
        for ending in ("\n", "\r\n")
    )
    assert (windows.deployment, windows.replicas) == (unix.deployment, pool.replicas)


def test_a_node_selector_names_the_gpu_and_idle_ones_are_a_finding(tmp_path):
    audit = planner.audit(saved(tmp_path, DEPLOYMENT), price={"l4": 1})
    assert (audit.pools[0].gpu, audit.gpus, audit.cost_per_hour) == ("l4", 6, 6)
    assert (audit.findings[0].flag, audit.findings[0].saving_per_month) == (
        "resources.limits",
        3 * 730,
    )


def test_an_unknown_flag_is_listed_and_changes_nothing():
    plain, odd = (planner.audit(COMMAND + more, gpu="h100") for more in ("", " --go-faster 3"))
    assert odd.unknown_flags == ("--go-faster",)
    assert odd.model_copy(update={"unknown_flags": ()}) == plain


def test_a_finding_is_worth_what_an_audit_of_the_change_shows():
    capped = COMMAND + " --max-num-seqs 4"
    before = planner.audit(capped, gpu="h100", speed=20)
    finding = next(own for own in before.findings if own.flag == "--max-num-seqs")
    after = planner.audit(f"{COMMAND} --max-num-seqs {finding.changes[0].then}", gpu="h100")
    assert after.max_rate / before.max_rate - 1 == pytest.approx(finding.capacity_change)
    assert after.speed >= 20


@pytest.mark.parametrize(
    "text",
    [
        DEPLOYMENT,
        COMPOSE,
        DOCKER,
        DEPLOYMENT + "  - [hunter2",
        COMMAND + " --hf-token hunter2 --new-key=hunter2 --other-key hunter2",
        COMMAND + " --max-num-seqs 'hunter2",
        "vllm serve s3://me:hunter2@bucket/Qwen3-8B?signature=hunter2",
        "HF_TOKEN=hunter2 python serve.py",
    ],
    ids=range(8),
)
def test_secrets_are_neither_printed_nor_saved(cli, tmp_path, text):
    out = tmp_path / "traffic.toml"
    for source, flags in ((saved(tmp_path, text), "--json --rate 1 --role both"), (text, "")):
        result = cli(f"audit {shlex.quote(str(source))} --gpu h100 --out {out} {flags}")
        assert result.exit_code in (0, 2)
        assert "hunter2" not in result.output + (out.read_text() if out.exists() else "")


def test_a_source_is_never_run(tmp_path):
    made = tmp_path / "made"
    script = f"touch {made}\nX=$(touch {made})\n{COMMAND} --port `touch {made}`\n"
    assert planner.audit(saved(tmp_path, script), gpu="h100").pools[0].tp == 2
    assert not made.exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("echo vllm serve Qwen/Qwen3-8B", "starts no server"),
        ("vllm serve Qwen/Qwen3-8B -tp $GPUS", "GPUS"),
        (DEPLOYMENT.replace("--trust-remote-code", "-tp 4"), "needs 4 GPUs, and .* asks for 2"),
        ("vllm serve Qwen/Qwen3-8B -tp 3", "cannot start"),
        ("vllm serve /models/ours", "--model"),
        ("apiVersion: v1\nkind: Pod\nspec: {{ .Values.spec }}\n", "Helm"),
    ],
)
def test_what_cannot_be_read_has_its_cause(tmp_path, text, cause):
    with pytest.raises(planner.InputError, match=cause):
        planner.audit(saved(tmp_path, text), gpu="h100")


def limits(running):
    return running.memory_fraction, running.max_length, running.has_graphs, running.host_bytes


def test_a_damaged_source_gives_an_answer_or_a_message(tmp_path):
    draw, answers, audited = random.Random(0), 0, set()
    options = {"gpu": "h200", "model": "qwen3-8b"}
    pieces = [*"\"'$`{}[]():-=#\\\n 0", "null", "-1", "1e99", "true", "&a", "*a", "999999"]
    for _ in range(150):
        text = draw.choice(SOURCES)[0]
        for _ in range(draw.randint(1, 3)):
            at = draw.randrange(len(text))
            text = text[:at] + draw.choice(pieces) + text[at + draw.randrange(4) :]
        with contextlib.suppress(planner.InputError):
            pools = pools_in(source := saved(tmp_path, text), **options)
            # Most damage leaves the settings as they were, and those need only one whole audit.
            reading = repr([(p.deployment, p.replicas, p.idle_gpus, limits(p)) for p in pools])
            if reading not in audited:
                assert planner.audit(source, **options).pools
                audited.add(reading)
            answers += 1
    assert answers > 30


LLM_D = """
apiVersion: apps/v1
kind: Deployment
spec:
  template:
    metadata: {labels: {llm-d.ai/role: ROLE}}
    spec:
      containers:
      - command: [vllm, serve, Qwen/Qwen3-8B, --kv-transfer-config,
                  '{"kv_connector":"NixlConnector","kv_role":"kv_both"}']
"""
DYNAMO = """
apiVersion: nvidia.com/v1alpha1
kind: DynamoGraphDeployment
spec:
  services:
    Decode:
      extraPodSpec: {mainContainer: {command: [python3, -m, dynamo.vllm, --model, Qwen/Qwen3-8B]}}
    Prefill:
      extraPodSpec:
        mainContainer:
          command: [python3, -m, dynamo.vllm, --model, Qwen/Qwen3-8B, --is-prefill-worker]
"""


@pytest.mark.parametrize(
    "text", ["---".join(LLM_D.replace("ROLE", role) for role in ("decode", "prefill")), DYNAMO]
)
def test_roles_that_are_said_beside_the_engines_flags(tmp_path, text):
    pools = planner.audit(saved(tmp_path, text), gpu="h100").pools
    assert [pool.role for pool in pools] == ["prefill", "decode"]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (LLM_D, "but no role"),
        (DEPLOYMENT.replace("nvidia-l4", "nvidia-z90"), "nvidia-z90"),
        (COMMAND + " --max-model-len 2048", "would refuse"),
    ],
    ids=range(3),
)
def test_a_doubtful_reading_has_a_warning(tmp_path, text, warning):
    assert warning in " ".join(
        planner.audit(saved(tmp_path, text), gpu="h100", input=4000).warnings
    )


def test_prefixes_are_not_hit_where_they_are_not_cached():
    off = planner.audit(COMMAND + " --no-enable-prefix-caching", gpu="h100", prefix_hit=0.8)
    assert off.max_rate == planner.audit(COMMAND, gpu="h100").max_rate
    assert off.findings[0].flag == "--no-enable-prefix-caching"


def test_sglangs_drafts_come_with_the_flags_that_it_needs():
    command = "sglang serve --model-path deepseek-ai/DeepSeek-V3 --tp 8 --max-running-requests 8"
    findings = planner.audit(command, gpu="h200").findings
    flags = {change.flag for own in findings for change in own.changes}
    assert {"--speculative-eagle-topk", "--speculative-num-draft-tokens"} <= flags


# The values are those of docker compose config.
@pytest.mark.parametrize(
    ("written", "ways"),
    [
        ("${A:-${B:-4}}", 4),
        ("${A:-${TWO}}", 2),
        ("${TWO:+8}", 8),
        ("${A:+8}4", 4),
        ("${EMPTY-8}2", 2),
        ("${EMPTY:-8}", 8),
        ("$SAME", 2),
        ("$SPACED", 4),
    ],
)
def test_compose_fills_in_its_variables(tmp_path, written, ways):
    lines = ["TWO=2 # of them", "EMPTY=", "SAME=${TWO}", "SPACED=4 --port 1"]
    (tmp_path / ".env").write_text("\n".join(lines))
    text = COMPOSE.replace("--port 30000", f"--tp {written}")
    source = saved(tmp_path, text.replace('device_ids: ["0"]', "count: all"))
    assert planner.audit(source, gpu="h100").pools[0].tp == ways


def test_a_stray_word_is_named_by_its_place():
    with pytest.raises(planner.InputError, match="a stray word after -tp") as error:
        planner.audit(f"{COMMAND} hunter2", gpu="h100")
    assert "hunter2" not in str(error.value)
