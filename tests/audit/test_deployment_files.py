"""Each kind of deployment file gives the GPUs that its own tool would start, or is refused."""

import json

import pytest

import planner
from tests.audit.parsing import counts_in, pools_in

MODEL = "Qwen/Qwen3-8B"
SERVE = f"vllm serve {MODEL}"


def sky(resources="{accelerators: 'H100:2'}", more="", run="vllm serve $M -tp 2"):
    return f"name: chat\nresources: {resources}\nenvs: {{M: {MODEL}}}\n{more}\nrun: |\n  {run}\n"


def ray(deployment="{num_replicas: 3}", more=""):
    return f"""applications:
- import_path: ray.serve.llm:build_openai_app
  args:
    llm_configs:
    - model_loading_config: {{model_id: chat, model_source: {MODEL}}}
      engine_kwargs: {{tensor_parallel_size: 2, enforce_eager: false}}
      deployment_config: {deployment}
      {more}
"""


def kind(name, spec, metadata="{name: chat}"):
    return f"---\napiVersion: v1\nkind: {name}\nmetadata: {metadata}\nspec: {spec}\n"


def pod(command=SERVE, resources="{limits: {nvidia.com/gpu: 1}}", more="", inner=""):
    container = f"{{name: main, command: [sh, -c, '{command}'], resources: {resources}, {inner}}}"
    return f"{{containers: [{container}], {more}}}"


def workload(name="Deployment", **parts):
    return kind(name, f"{{replicas: 4, template: {{spec: {pod(**parts)}}}}}")


def scaler(least, most):
    limits = f"minReplicas: {least}, maxReplicas: {most}"
    return kind("HorizontalPodAutoscaler", f"{{scaleTargetRef: {{name: chat}}, {limits}}}")


def worker(command, more="", gpus=2):
    main = f"{{mainContainer: {{args: ['python3 -m dynamo.{command}']}}}}"
    return (
        f"{{replicas: 2, resources: {{limits: {{gpu: '{gpus}'}}}}, extraPodSpec: {main}, {more}}}"
    )


def graph(*workers, more=""):
    services = ", ".join(f"w{number}: {each}" for number, each in enumerate(workers))
    return kind("DynamoGraphDeployment", f"{{services: {{{services}}}, {more}}}")


def compose(*services):
    image = f"image: vllm/vllm-openai, command: {MODEL}"
    return "services:\n" + "".join(f"  s{n}: {{{image}, {s}}}\n" for n, s in enumerate(services))


def devices(request):
    return f"deploy: {{resources: {{reservations: {{devices: [{{{request}}}]}}}}}}"


def job(*options, run=f"{SERVE} -tp 2"):
    return "#!/bin/bash\n" + "".join(f"#SBATCH {option}\n" for option in options) + run


def predictor(model, more=""):
    model = f"{{modelFormat: {{name: vLLM}}, storageUri: 'hf://{MODEL}', {model}}}"
    return kind("InferenceService", f"{{predictor: {{model: {model}, {more}}}}}")


IMAGE = "FROM vllm/vllm-openai:v0.35.0\n"
TRTLLM = f"trtllm --model-path {MODEL} --tensor-parallel-size 2"
RAY_POD = pod("ray start", "{limits: {nvidia.com/gpu: 8}}")
CLUSTER = f"{{workerGroupSpecs: [{{replicas: 1, template: {{spec: {RAY_POD}}}}}]}}"
CLAIMING = workload(
    resources="{claims: [{name: a}]}",
    more="resourceClaims: [{name: a, resourceClaimTemplateName: chat}]",
)
REQUEST = "{name: a, exactly: {deviceClassName: gpu.nvidia.com, count: 2}}"
CLAIMED = "{annotations: {KEY-class: gpu.nvidia.com, KEY-count: '4'}}".replace(
    "KEY", "serving.kserve.io/exp-dra-device"
)
LLM = f"model: {{uri: 'hf://{MODEL}'}}"
RUNTIME = kind(
    "ServingRuntime", pod("vllm serve /mnt/models -tp 2 --served-model-name={{.Name}}", "{}")
)
ONE_GPU, TWO_GPUS = (f"resources: {{limits: {{nvidia.com/gpu: {n}}}}}" for n in (1, 2))
WORKERS = "workerSpec: {tensorParallelSize: 2, pipelineParallelSize: 2}"
WRAPPER = kind("ServingRuntime", "{containers: [{image: kserve/huggingfaceserver, args: [-tp=2]}]}")
PHASES = "".join(
    f"    {role}_config: {{model_loading_config: {{model_id: {MODEL}}}, "
    f"deployment_config: {{num_replicas: {count}}}, engine_kwargs: {{tensor_parallel_size: 2}}}}\n"
    for role, count in (("prefill", 3), ("decode", 1))
)


def component(role, more="", gpus=2):
    main = pod(f"python3 -m dynamo.vllm --model {MODEL} -tp 2", f"{{limits: {{gpu: {gpus}}}}}")
    return f"{{name: {role}, type: {role}, replicas: 3, podTemplate: {{spec: {main}}}, {more}}}"


def components(*parts):
    return kind("DynamoGraphDeployment", f"{{components: [{', '.join(parts)}]}}")


def ray_service(config):
    return kind(
        "RayService", f"{{serveConfigV2: {json.dumps(config)}, rayClusterConfig: {CLUSTER}}}"
    )


def mounting(command, **texts):
    """A workload with a ConfigMap for each text, mounted as /NAME/file."""
    maps = "".join(
        f"---\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {{file: '{text}'}}\n"
        for name, text in texts.items()
    )
    return maps + workload(
        command=command,
        resources="{}",
        more=f"volumes: {json.dumps([{'name': n, 'configMap': {'name': n}} for n in texts])}",
        inner="env: [{name: N, value: '4'}], "
        f"volumeMounts: {json.dumps([{'name': n, 'mountPath': f'/{n}'} for n in texts])}",
    )


READ = {
    "Dynamo, components": (
        components(component("prefill"), component("decode", "multinode: {nodeCount: 2}", 1)),
        "3x2 prefill, 3x2 decode",
    ),
    "Dynamo, a size in a variable": (
        graph(
            worker(f"trtllm --model {MODEL}"),
            more="envs: [{name: DYN_TRTLLM_TENSOR_PARALLEL_SIZE, value: '2'}]",
        ),
        "2x2",
    ),
    "Ray Serve, phases": (
        f"applications:\n- import_path: ray.serve.llm:build_pd_openai_app\n  args:\n{PHASES}",
        "3x2 prefill, 1x2 decode",
    ),
    "KServe, workers": (predictor("runtime: kserve-multinode", WORKERS), "1x4"),
    "KServe, a runtime's workers": (
        kind("ServingRuntime", pod("vllm serve /mnt/models", "{}", WORKERS))
        + predictor("runtime: chat", "workerSpec: {pipelineParallelSize: 4}"),
        "1x8",
    ),
    "KServe, its own server": (WRAPPER + predictor("runtime: chat"), "1x2"),
    "KServe, no GPU for a runtime to add": (predictor(f"runtime: ours, {ONE_GPU}"), "1x1"),
    "a script in a ConfigMap": (mounting("/a/file", a=f"{SERVE} -tp ${{N:-1}}"), "4x4"),
    "two files of one name": (
        mounting(
            f"{SERVE} --config /a/file", a="tensor-parallel-size: 2", b="tensor-parallel-size: 4"
        ),
        "4x2",
    ),
    "a cluster's own label": (workload(more="nodeSelector: {our.io/gpu-class: L40S}"), "4x1 l40s"),
    "an instance type": (
        workload(more="nodeSelector: {node.kubernetes.io/instance-type: g6.2xlarge}"),
        "4x1 l4",
    ),
    "Slurm, a constraint": (job("--gres=gpu:2", "-C 'ib&h200'"), "1x2 h200"),
    "Slurm, nodes from tasks": (
        job("-n 2", "--ntasks-per-node=1", "--gres=gpu:4", run=f"{SERVE} -tp 4 -pp 2"),
        "1x8",
    ),
    "Apptainer": (job("-G 2", run=f"apptainer run --nv $HOME/vllm.sif --model {MODEL}"), "1x1 +1"),
    "Dockerfile, CMD": (f'{IMAGE}CMD ["--model", "{MODEL}", "-tp", "2"]', "1x2"),
    "Dockerfile, the last CMD": (f'{IMAGE}CMD ["{MODEL}", "-tp=4"]\ncmd ["{MODEL}"]', "1x1"),
    "Dockerfile, variables": (
        f"# syntax=a\nARG N=4\nFROM python:3\nENV TP=${{N}} \\\n  # why\n  A=b\nENV M {MODEL}\n"
        'RUN <<EOF\nfrom a import b\nEOF\nENTRYPOINT vllm serve $M \\\n  -tp "$TP"\nCMD ["-tp=8"]',
        "1x4",
    ),
    "Dockerfile, stages": (
        f'FROM a AS base\nENTRYPOINT ["vllm", "serve", "{MODEL}"]\nFROM b\nCMD {SERVE} -tp 8\n'
        'FROM base\nCMD ["-tp", "2"]',
        "1x2",
    ),
    "systemd": (
        f'[Unit]\nDescription=Chat (main)\n[Service]\nEnvironment="A=-tp 4" M={MODEL}\n'
        f"ExecStart={SERVE}\nExecStart=\nExecStart=-/opt/vllm serve ${{M}} \\\n# why\n  $A\n",
        "1x4",
    ),
    "SkyPilot, a service": (sky(more="service: {replicas: 3}"), "3x2"),
    "SkyPilot, fixed": (sky(more="service: {replica_policy: {min_replicas: 2}}"), "2x2"),
    "SkyPilot, idle": (sky("{accelerators: {H200: 8}}"), "1x2 h200 +6"),
    "SkyPilot, a choice": (
        sky("{accelerators: {L4:8, H100:4}}", run=f"{SERVE} -tp $SKYPILOT_NUM_GPUS_PER_NODE"),
        "1x4",
    ),
    "SkyPilot, any_of": (sky("{any_of: [{accelerators: 'H100:4'}, {accelerators: L4}]}"), "1x2 +2"),
    "SkyPilot, nodes": (sky(more="num_nodes: 2", run=f"{SERVE} -tp 2 -pp 2"), "1x4"),
    "Ray Serve": (ray(more="accelerator_type: L40S"), "3x2 l40s"),
    "Ray Serve, bundles": (ray(more="placement_group_config: {bundles: [{GPU: 2}]}"), "3x2"),
    "DP from a variable": (f"VLLM_DP_SIZE=2 {SERVE} -tp 2", "2x2"),
    "Ray Serve, fixed": (ray("{autoscaling_config: {min_replicas: 2, max_replicas: 2}}"), "2x2"),
    "RayService": (ray_service(ray()), "3x2 +2"),
    "Dynamo, TensorRT-LLM": (graph(worker(TRTLLM)), "2x2"),
    "Dynamo, roles": (
        graph(worker(f"{TRTLLM} --disaggregation-mode prefill"), worker(TRTLLM, gpus=4)),
        "2x2 prefill, 2x2 decode +4",
    ),
    "Dynamo, nodes and variables": (
        graph(
            worker("vllm --model $(M) -tp 4", "multinode: {nodeCount: 2}"),
            more=f"envs: [{{name: M, value: {MODEL}}}]",
        ),
        "2x4",
    ),
    "Slurm, gres": (job("--gres=gpu:nvidia_h200:4 # ours", "-c 8"), "1x2 h200 +2"),
    "Slurm, gpus": (job("-G rtx_4090:2", "-N1"), "1x2 rtx-4090"),
    "Slurm, variables": (job("--gpus-per-node 4", run=f"{SERVE} -tp $SLURM_GPUS_ON_NODE"), "1x4"),
    "Slurm, too late": (job("--gres gpu:2", run=f"cd\n#SBATCH --gres=gpu:8\n{SERVE}"), "1x1 +1"),
    "Slurm, nodes": (
        job("-N 2", "--gres=gpu:8", run=f"srun {SERVE} -tp 16 --nnodes 2 -r $SLURM_PROCID"),
        "1x16",
    ),
    "Slurm, two servers": (job("-G 4", run=f"{SERVE} &\n{SERVE} -tp 2 &\nwait"), "1x1 +1, 1x2"),
    "srun": (f"srun --gres=gpu:l40s:2 --pty {SERVE}", "1x1 l40s +1"),
    "a claim": (
        CLAIMING
        + kind("ResourceClaimTemplate", f"{{spec: {{devices: {{requests: [{REQUEST}]}}}}}}"),
        "4x1 +4",
    ),
    "KServe, a claim": (kind("LLMInferenceService", f"{{{LLM}}}", CLAIMED), "1x1 +3"),
    "KServe, limits": (
        kind(
            "LLMInferenceService",
            f"{{{LLM}, template: {pod('vllm serve /mnt/models', '{limits: {amd.com/gpu: 2}}')}}}",
        ),
        "1x1 +1",
    ),
    "KServe, a runtime": (RUNTIME + predictor("runtime: chat", "minReplicas: 3"), "3x2"),
    "a pinned autoscaler": (workload() + scaler(2, 2), "2x1"),
    "two servers in a pod": (
        workload(command=f"{SERVE} & {SERVE}", resources="{limits: {nvidia.com/gpu: 2}}"),
        "8x1",
    ),
    "pods as nodes": (workload("StatefulSet", command=f"{SERVE} -tp 2 -n 2 -r $RANK"), "2x2"),
    "an empty variable": (workload(command=f"{SERVE} $(A)", inner="env: [{name: A}]"), "4x1"),
    "Compose, own GPUs": (compose(*(devices(f"device_ids: ['{n}']") for n in "01")), "2x1"),
    "Compose, a count as text": (compose(devices("count: '${N:-4}'")), "1x1 +3"),
    "Compose, one profile": (compose("profiles: [gpu]"), "1x1"),
    "docker run": (f"docker run --gpus '\"device=2,3\"' vllm/vllm-openai {MODEL}", "1x1 +1"),
}


@pytest.mark.parametrize("name", READ)
def test_a_file_gives_its_gpus(tmp_path, name):
    text, expected = READ[name]
    assert counts_in(tmp_path, text) == expected
    assert counts_in(tmp_path, text.replace("\n", "\r\n")) == expected


UNCOUNTED = {
    "an autoscaler": workload() + scaler(1, 9),
    "a DaemonSet": workload("DaemonSet"),
    "KServe": RUNTIME + predictor("runtime: chat", "minReplicas: 1, maxReplicas: 3"),
    "SkyPilot": sky(more="service: {replica_policy: {min_replicas: 1, max_replicas: 3}}"),
    "SkyPilot's nodes": sky(more="num_nodes: 3"),
    "Ray Serve": ray("{autoscaling_config: {min_replicas: 1, max_replicas: 3}}"),
    "Ray Serve's default": ray("{}"),
    "Dynamo's planner": graph(worker(TRTLLM), "{componentType: planner}"),
    "Dynamo's adapter": components(component("worker", "scalingAdapter: {}")),
    "Knative's target": predictor(ONE_GPU, "scaleTarget: 9"),
    "a job array": job("--array=0-3", "--gres=gpu:2"),
    "Slurm's tasks": job("--ntasks=4", "--gpus-per-task=2", run=f"srun {SERVE} -tp 2"),
    "a template unit": f"[Service]\nExecStart={SERVE} --port 800%i",
}


@pytest.mark.parametrize("name", UNCOUNTED)
def test_replicas_that_a_file_does_not_fix_must_be_given(tmp_path, name):
    with pytest.raises(planner.InputError, match=r"cannot be counted.*--replicas"):
        counts_in(tmp_path, UNCOUNTED[name])
    assert counts_in(tmp_path, UNCOUNTED[name], replicas=5) in ("5x1", "5x2")


@pytest.mark.parametrize(
    "text",
    [
        ray_service(ray("{autoscaling_config: {max_replicas: 4}}")),
        job("-G 8", run=f"for g in $GPUS; do {SERVE} -tp 2 & done"),
        sky("{accelerators: 'H100:2'}", "num_nodes: 4"),
    ],
    ids=["a Ray cluster", "a job", "a task's nodes"],
)
def test_gpus_that_are_held_are_counted_however_few_replicas_run(tmp_path, text):
    assert counts_in(tmp_path, text, replicas=3) == "3x2 +2"


@pytest.mark.parametrize(
    ("text", "each"),
    [
        (predictor("runtime: kserve-multinode", WORKERS), 2),
        (predictor("runtime: kserve-a", f"{WORKERS[:-1]}, containers: [{{{ONE_GPU}}}]}}"), 1),
        (f"CUDA_VISIBLE_DEVICES=0,1 {SERVE} -tp 2 -pp 2", 2),
        (f"CUDA_VISIBLE_DEVICES=0 {SERVE} -tp 4 --distributed-executor-backend ray", 1),
    ],
    ids=range(4),
)
def test_a_replica_has_on_each_node_only_the_gpus_that_it_gets_there(tmp_path, text, each):
    (path := tmp_path / "source").write_text(text)
    (pool,) = pools_in(path, gpu="h100")
    assert (pool.layouts.size[0], pool.gpu.gpus_per_node) == (4, each)


def test_replicas_are_for_the_one_pool_that_has_no_count(tmp_path):
    fixed = workload(command=f"{SERVE} --max-num-seqs 8").replace("chat", "other")
    assert counts_in(tmp_path, fixed + UNCOUNTED["an autoscaler"], replicas=7) == "4x1, 7x1"


SECOND = f"{{name: b, image: vllm, command: [./run], {ONE_GPU}}}, {{name: main"
UNEVEN = f"leaderTemplate: {{spec: {pod()}}}, workerTemplate: {{spec: {RAY_POD}}}"
REFUSED = [
    (predictor("runtime: kserve-multinode", "workerSpec: {}"), "Add pipelineParallelSize"),
    (predictor(f"runtime: ours, {TWO_GPUS}"), "may spread the model"),
    (predictor("args: [--backend=huggingface]"), "runs Transformers"),
    (kind("LLMInferenceService", f"{{{LLM}, runtime: sglang}}"), "runtime may set its engine"),
    (components(component("worker", "experimental: {failover: {}}")), "failover"),
    (workload().replace("{name: main", SECOND), "container b may start a server"),
    (workload(inner="image: vllm/vllm-openai-cpu"), "not for GPUs"),
    (kind("LeaderWorkerSet", f"{{leaderWorkerTemplate: {{size: 2, {UNEVEN}}}}}"), "differ in GPUs"),
    (f'{IMAGE}CMD ["--port", "80"]', "leaves the server's flags to docker run"),
    (f'{IMAGE}ENTRYPOINT ["/start.sh"]', "If it calls a script, give that"),
    (f"replicaCount: 3\ncommand: {SERVE}\n", "helm template"),
    (f"engines:\n  - repository: vllm/vllm-openai\n    args: >\n      {SERVE}\n", "helm template"),
    (f"[program:chat]\ncommand=env {SERVE}\nnumprocs=4", "Supervisor"),
    (f"[Service]\nEnvironmentFile=/etc/chat\nExecStart={SERVE} -tp ${{TP:-1}}", r"depends on \$TP"),
    (sky("{accelerators: [L4, A10G]}"), "may run on L4:1 or A10G:1.*--gpu"),
    (sky("{accelerators: 'L4:0.5'}"), "not a whole GPU"),
    (sky("{instance_type: odd.9xl}"), "Add its accelerators"),
    (job("--gres=gpu:a100:2"), "a100-40gb or a100"),
    (job("--gres=gpu:a100_3g.20gb:1"), "not a whole GPU"),
    (job("--nodes=1-4", "--gres=gpu:2"), "--nodes must be a whole number"),
    (job("--gres=gpu:1"), "needs 2 GPUs, and its --gres asks for 1"),
    ("applications: [{import_path: 'app:model'}]", "Ray Serve .* as a vllm serve command"),
    (ray(more="resources_per_bundle: {GPU: 0.5}"), "not a whole GPU"),
    (ray(more="resources_per_bundle: {GPU: 2}"), "bundles hold 4 GPUs"),
    (ray(more="placement_group_config: {bundles: [{GPU: 8}]}"), "bundles hold 8 GPUs"),
    (graph(worker(TRTLLM), worker("other")), "its worker w1"),
    (graph(worker(f"{TRTLLM} --extra-engine-args /a/b.yaml")), "b.yaml may set the GPUs"),
    (CLAIMING, "count of devices is not in the source"),
    (workload(resources="{limits: {nvidia.com/mig-3g.40gb: 1}}"), "not a whole GPU"),
    (workload(more="nodeSelector: {nvidia.com/gpu.product: NVIDIA-L4-SHARED}"), "not a whole GPU"),
    (workload() + workload(), "twice"),
    (workload() + kind("Pod", pod("./run", inner="image: vllm")), "Pod chat may start a server"),
    (kind("LLMInferenceService", f"{{{LLM}, baseRefs: [{{name: big}}]}}"), "baseRefs"),
    (predictor("runtime: ours"), "ours, may set flags"),
    (
        workload(command=f"{SERVE} -tp ${{TP:-1}}", inner="envFrom: [{configMapRef: {name: a}}]"),
        r"depends on \$TP",
    ),
    (compose("profiles: [a]", "profiles: [b]"), "different profiles"),
    (compose("extends: {service: base}"), "docker compose config"),
    (compose("tty: true") + "include: [more.yaml]", "docker compose config"),
    (compose(*[devices("device_ids: ['0']")] * 2), "shares a GPU"),
]


@pytest.mark.parametrize(("text", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_what_could_change_the_gpus_is_refused(tmp_path, text, cause):
    with pytest.raises(planner.InputError, match=cause):
        counts_in(tmp_path, text)


def test_a_choice_of_nodes_needs_the_gpu(tmp_path):
    rule = "{key: nvidia.com/gpu.product, operator: In, values: [NVIDIA-L4, NVIDIA-H200]}"
    required = f"{{nodeSelectorTerms: [{{matchExpressions: [{rule}]}}]}}"
    affinity = f"{{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {required}}}}}"
    text = workload(more=f"affinity: {affinity}")
    with pytest.raises(planner.InputError, match="names no GPU"):
        counts_in(tmp_path, text, gpu=None)
    assert counts_in(tmp_path, text, gpu="h200") == "4x1 h200"


def test_slurm_names_the_gpu_and_idle_ones_are_paid_for(tmp_path):
    (path := tmp_path / "job").write_text(job("--gres=gpu:h100:4"))
    audit = planner.audit(path, price={"h100": 2})
    assert (audit.gpus, audit.idle_gpus, audit.cost_per_hour) == (4, 2, 8)


def test_a_replica_on_thin_nodes_is_timed_over_the_network():
    command = f"sglang serve --model-path {MODEL} --tp 2"
    inside, across = (planner.audit(command + more, gpu="h100") for more in ("", " --nnodes 2"))
    assert across.gpus == inside.gpus == 2
    assert across.max_rate < 0.95 * inside.max_rate
    with pytest.raises(planner.InputError, match="nic_gb_s"):
        pools_in(f"{command} --nnodes 2", gpu="rtx-4090")
