"""What crosses machines on each fabric, and the pods that carry it.

Flags are those of llm-d's guide to EFA and of the engines' source. Labels, resources and NIC
counts are those of each cloud's documents.
"""

import json
import os
import subprocess

import pytest

import planner
from tests.launch.plans import ENGINES, on_cloud, plan_of, pool
from tests.launch.reading import options
from tests.launch.test_manifests import (
    BASH,
    ODD,
    contained,
    kubelet,
    main,
    of_kind,
    read,
    small,
    split,
    wide,
)

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
OWN = {"image": "team/efa:1"}


def phases(engine, gpu="h100", tp=8):
    return [
        small(engine, gpu, role=role, tp=tp, replicas=8 // tp) for role in ("prefill", "decode")
    ]


def pods_of(documents):
    for document in of_kind(documents, "Deployment", "LeaderWorkerSet"):
        spec = document["spec"]
        if group := spec.get("leaderWorkerTemplate"):
            yield from (group["leaderTemplate"], group["workerTemplate"])
        elif not document["metadata"]["name"].endswith("-router"):
            yield spec["template"]


@pytest.mark.parametrize("role", ["both", "prefill", "decode"])
def test_vllms_all_to_all_on_efa_is_deepep_v2_through_nccls_proxy(role):
    for command in planner.launch(on_cloud("p5en.48xlarge", wide(role=role))).commands:
        assert options(command.argv)["--all2all-backend"] == "deepep_v2"
        assert command.env["NCCL_GIN_TYPE"] == "2"


@pytest.mark.parametrize(("dp", "disabled"), [(8, "1"), (16, None)])
def test_deepep_v2_looks_for_no_nic_within_one_machine(dp, disabled):
    command = planner.launch(plan_of(wide(dp=dp, ep=dp))).commands[0]
    assert options(command.argv)["--all2all-backend"] == "deepep_v2"
    assert command.env.get("EP_DISABLE_GIN") == disabled


@pytest.mark.parametrize(
    ("instance", "pools", "fabric"),
    [
        ("p5en.48xlarge", lambda: [wide("sglang")], "EFA"),
        ("p5en.48xlarge", lambda: [wide("trtllm")], "EFA"),
        ("p5en.48xlarge", lambda: [wide(overlap="two-microbatch")], "EFA"),
        ("p5.48xlarge", lambda: phases("trtllm"), "EFA"),
        ("a3-highgpu-8g", lambda: [wide(gpu="h100", dp=32, ep=32)], "GPUDirect-TCPX"),
        ("a3-highgpu-8g", lambda: phases("vllm"), "GPUDirect-TCPX"),
        ("a3-highgpu-8g", lambda: phases("sglang"), "GPUDirect-TCPX"),
    ],
)
def test_what_is_not_shown_to_work_on_a_fabric_is_refused(instance, pools, fabric):
    assert planner.launch(plan_of(*pools())).commands
    with pytest.raises(planner.InputError, match=f"not known to work over {fabric}"):
        planner.launch(on_cloud(instance, *pools()))


def test_deepep_still_runs_within_one_machine_that_has_efa():
    (command,) = planner.launch(on_cloud("p5en.48xlarge", wide("sglang", dp=8, ep=8))).commands
    assert options(command.argv)["--moe-a2a-backend"] == "deepep"
    assert "FI_PROVIDER" not in command.env


@pytest.mark.parametrize(("cloud", "has_plan"), [("coreweave", True), ("aws", False)])
def test_the_search_obeys_the_fabric(cloud, has_plan):
    asked = {"gpu": "h200", "engine": "sglang", "dp": 16, "ep": 16, "role": "both", "rate": 5}
    if has_plan:
        assert planner.plan("deepseek-v3", cloud=cloud, **asked).pools
    else:
        with pytest.raises(planner.InputError, match="over EFA"):
            planner.plan("deepseek-v3", cloud=cloud, **asked)


@pytest.mark.parametrize(
    ("instance", "tp", "backends"),
    [("p5.48xlarge", 8, ["LIBFABRIC"]), ("gd-8xh100ib-i128", 8, None), ("p5.48xlarge", 2, None)],
)
def test_vllm_takes_libfabric_only_between_machines_on_efa(instance, tp, backends):
    pools = [small(role=role, tp=tp) for role in ("prefill", "decode")]
    for command in planner.launch(on_cloud(instance, *pools)).commands:
        config = json.loads(options(command.argv)["--kv-transfer-config"])
        assert config.get("kv_connector_extra_config", {}).get("backends") == backends


@pytest.mark.parametrize(
    ("instance", "gpu", "tp", "backend", "env"),
    [
        ("p5.48xlarge", "h100", 8, "nixl", {"SGLANG_DISAGGREGATION_NIXL_BACKEND": "LIBFABRIC"}),
        ("gd-8xh100ib-i128", "h100", 8, "mooncake", {}),
        ("p5.48xlarge", "h100", 2, "nixl", {}),
        ("gpu_8x_h100_sxm5", "h100", 2, "nixl", {}),
        ("gpu-mi300x8-1536gb", "mi300x", 2, "mori", {"MORI_DISABLE_AUTO_XGMI": "0"}),
    ],
)
def test_sglangs_transfer_backend_follows_the_link(instance, gpu, tp, backend, env):
    pools = [small("sglang", gpu, role=role, tp=tp) for role in ("prefill", "decode")]
    for command in planner.launch(on_cloud(instance, *pools)).commands:
        assert options(command.argv)["--disaggregation-transfer-backend"] == backend
        assert {k: v for k, v in command.env.items() if "NIXL" in k or "XGMI" in k} == env


def test_on_amd_each_phase_sees_the_others_gpus_after_its_own():
    pools = [small("sglang", "mi300x", role=role) for role in ("prefill", "decode")]
    commands = planner.launch(plan_of(*pools)).commands
    assert [c.env["HIP_VISIBLE_DEVICES"] for c in commands] == ["0,1,2,3", "2,3,0,1"]


@pytest.mark.parametrize(
    ("plan", "format", "lacks"),
    [
        (lambda: on_cloud("p5en.48xlarge", wide()), "kubernetes", "EFA"),
        (lambda: on_cloud("p5.48xlarge", *phases("vllm")), "kubernetes", "EFA"),
        (lambda: on_cloud("p5.48xlarge", *phases("sglang")), "kubernetes", "EFA"),
        (lambda: plan_of(small("trtllm")), "compose", "TensorRT-LLM"),
        (lambda: plan_of(small("trtllm")), "kubernetes", "TensorRT-LLM"),
        (lambda: plan_of(pool("qwen3-8b", "v100", tp=2, batch=1)), "compose", "Volta"),
    ],
)
def test_no_manifest_names_an_image_that_cannot_run_its_command(plan, format, lacks):
    with pytest.raises(planner.InputError, match=f"image: .*{lacks}.* --image "):
        planner.launch(plan(), format=format)
    assert "image: team/efa:1" in planner.launch(plan(), format=format, **OWN).text
    assert any(lacks in note for note in planner.launch(plan()).notes)


@pytest.mark.parametrize(
    ("instance", "label", "rdma"),
    [
        ("p5en.48xlarge", {}, {"vpc.amazonaws.com/efa": 16}),
        ("Standard_ND96isr_H200_v5", {}, {"rdma/shared_ib": 1}),
        ("BM.GPU.H200.8", {}, {"nvidia.com/rdma-vf": 8}),
        ("a3-ultragpu-8g", {}, {f"networking.gke.io.networks/rdma-{n}": 1 for n in range(8)}),
        ("gd-8xh200ib-i128", {"node.coreweave.cloud/type": "gd-8xh200ib-i128"}, {"rdma/ib": 1}),
        ("gpu-h200-sxm_8gpu-128vcpu-1600gb", {INSTANCE_TYPE: "gpu-h200-sxm"}, {"rdma/ib": 1}),
    ],
)
def test_pods_select_the_instance_and_get_its_nics_only_to_cross(instance, label, rdma):
    for dp, wanted in [(16, rdma), (8, {})]:
        documents = read(on_cloud(instance, wide(dp=dp, ep=dp)), "kubernetes", **OWN)
        specs = [pod["spec"] for pod in pods_of(documents)]
        assert len(specs) == dp // 8
        for spec in specs:
            assert spec["nodeSelector"] == (label or {INSTANCE_TYPE: instance})
            assert main(spec)["resources"]["limits"] == {"nvidia.com/gpu": 8} | wanted
            assert ("IPC_LOCK" in str(main(spec))) == bool(wanted)


@pytest.mark.parametrize(
    ("plan", "given", "resource"),
    [
        (lambda: plan_of(wide()), None, "rdma/ib"),
        (lambda: plan_of(*phases("vllm")), None, "rdma/ib"),
        (lambda: plan_of(wide()), "rdma/roce_gdr", "rdma/roce_gdr"),
        (lambda: on_cloud("a3-ultragpu-8g", wide()), "rdma/roce_gdr", "rdma/roce_gdr"),
    ],
)
def test_no_pod_crosses_machines_without_an_rdma_resource(plan, given, resource):
    pods = pods_of(read(plan(), "kubernetes", rdma_resource=given))
    limits = [main(pod)["resources"]["limits"] for pod in pods]
    assert limits == [{"nvidia.com/gpu": 8, resource: 1}] * 2


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_pods_of_a_rack_claim_one_compute_domain_and_keep_to_one_clique(engine):
    documents = read(plan_of(wide(engine, "gb200", role="decode", replicas=2)), "kubernetes")
    (domain,) = of_kind(documents, "ComputeDomain")
    leader, worker = pods_of(documents)
    for pod in (leader, worker):
        (claim,) = pod["spec"]["resourceClaims"]
        template = domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
        assert claim["resourceClaimTemplateName"] == template
        assert main(pod)["resources"]["claims"] == [{"name": claim["name"]}]
        ((term,),) = pod["spec"]["affinity"]["podAffinity"].values()
        assert term["topologyKey"] == "nvidia.com/gpu.clique"
        # Each replica may have a rack of its own.
        assert term["matchLabelKeys"] == ["leaderworkerset.sigs.k8s.io/group-key"]


@pytest.mark.parametrize(
    ("gpu", "dp", "joined"), [("gb300", 16, True), ("gb300", 4, False), ("b200", 16, False)]
)
def test_only_a_replica_on_several_nodes_of_a_rack_takes_nvlink_between_them(gpu, dp, joined):
    own = pool("qwen3-235b-a22b", gpu, role="decode", dp=dp, ep=dp)
    launch = planner.launch(plan_of(own), format="kubernetes")
    assert ("kind: ComputeDomain" in launch.text) == joined
    assert ("VLLM_DEEPEP_LOW_LATENCY_USE_MNNVL" in launch.commands[0].env) == joined


def test_pods_that_would_span_racks_are_refused():
    with pytest.raises(planner.InputError, match="spans racks of 72 GPUs"):
        read(plan_of(wide(gpu="gb200", role="decode", dp=128, ep=128)), "kubernetes")


def test_gkes_pods_attach_each_network_that_they_ask_for():
    pod, _ = pods_of(read(on_cloud("a3-ultragpu-8g", wide()), "kubernetes"))
    interfaces = json.loads(pod["metadata"]["annotations"]["networking.gke.io/interfaces"])
    assert [own["network"] for own in interfaces] == ["default", *(f"rdma-{n}" for n in range(8))]


def test_pods_that_share_a_node_share_out_its_nics():
    plan = on_cloud("p5.48xlarge", *phases("vllm", tp=2))
    limits = [main(pod)["resources"]["limits"] for pod in pods_of(read(plan, "kubernetes", **OWN))]
    assert limits == [{"nvidia.com/gpu": 2, "vpc.amazonaws.com/efa": 8}] * 2


@pytest.mark.parametrize(
    ("instance", "pools", "cause"),
    [
        ("p4de.24xlarge", lambda: phases("vllm", "a100", tp=1), "cannot be divided"),
        ("a3-ultragpu-8g", lambda: phases("vllm", "h200", tp=4), "cannot be divided"),
        ("a3-highgpu-8g", lambda: [small(tp=8, pp=2)], "NICs is unknown"),
    ],
)
def test_pods_that_could_not_get_their_nics_are_refused(instance, pools, cause):
    few = [own.model_copy(update={"batch": 1}) for own in pools()]
    with pytest.raises(planner.InputError, match=f"{cause}.* Use --format script.$"):
        read(on_cloud(instance, *few), "kubernetes", **OWN)


def test_a_pool_on_two_kinds_of_instance_may_take_either():
    plan = on_cloud("p5.48xlarge", pool("qwen3-8b", "h100", replicas=9), count=1)
    single = plan.rentals[0].model_copy(update={"kind": "p5.4xlarge", "gpus": 1, "fabric": None})
    plan = plan.model_copy(update={"rentals": (*plan.rentals, single)})
    (pod,) = pods_of(read(plan, "kubernetes"))
    (required,) = pod["spec"]["affinity"]["nodeAffinity"].values()
    either = {"key": INSTANCE_TYPE, "operator": "In", "values": ["p5.48xlarge", "p5.4xlarge"]}
    assert required == {"nodeSelectorTerms": [{"matchExpressions": [either]}]}


@pytest.mark.skipif(not BASH, reason="needs bash")
@pytest.mark.parametrize("engine", ENGINES)
def test_phases_in_one_machine_are_one_container_that_runs_the_scripts_commands(engine, tmp_path):
    plan, folder = split(engine), f"/models/{ODD[1]}"
    launch = planner.launch(plan, checkpoint=folder)
    documents = read(plan, "kubernetes", checkpoint=folder)
    (pod,) = pods_of(documents)
    servers, router = pod["spec"]["containers"]
    assert servers["resources"]["limits"] == {"nvidia.com/gpu": 6}
    assert kubelet(router) == contained(launch.routers[0].argv)
    assert all(f":{c.port}/health" in str(servers["readinessProbe"]) for c in launch.commands)
    (service,) = of_kind(documents, "Service")
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    files = {file for own in (*launch.commands, *launch.routers) for file in own.files}
    assert {file for d in of_kind(documents, "ConfigMap") for file in d["data"]} == files

    (stand_in := tmp_path / launch.commands[0].argv[0]).write_text(
        f'#!{BASH}\nprintf "%s\\0" "$@" > "gpus-$CUDA_VISIBLE_DEVICES"\n'
    )
    stand_in.chmod(0o755)
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(kubelet(servers), cwd=tmp_path, env=env, capture_output=True)
    # A server that ends fails the container, so that all are restarted.
    assert (done.returncode, done.stderr) == (1, b"")
    for command, gpus in zip(launch.commands, ["0,1", "2,3", "4,5"], strict=True):
        assert (tmp_path / f"gpus-{gpus}").read_text().split("\0")[:-1] == list(command.argv[1:])
