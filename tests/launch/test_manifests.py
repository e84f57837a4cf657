"""Manifests, read as the kubelet, Compose and KServe's presets would read them.

The rules are those of Kubernetes, LeaderWorkerSet, KServe 0.20 and the Compose specification.
"""

import re
import shutil
import subprocess
from string import Template

import pytest
import yaml

import planner
from planner.engines.launching.words import yaml_text
from planner.features.launch.manifests import kserve, pods
from tests.launch.plans import ENGINES, plan_of, pool

BASH = shutil.which("bash")
ODD = [
    'it\'s "a" b: #c',
    "$(HF_TOKEN) $$(HF_TOKEN) ${HF_TOKEN} $HF_TOKEN `touch made` $(touch made) \\",
    "one\n---\nkind: Secret\n",
    "模型 \x1b[31m\t* {{{ .Spec }} ${LWS_WORKER_INDEX} $(POD_IP)",
]
LABEL = re.compile(r"[a-z]([-a-z0-9]*[a-z0-9])?")


def small(engine="vllm", gpu="h100", **more):
    return pool("qwen3-32b", gpu, engine=engine, **{"tp": 2} | more)


def wide(engine="vllm", gpu="h200", **more):
    return pool("deepseek-v3", gpu, engine=engine, **{"dp": 16, "ep": 16} | more)


def split(engine, make=small, decoders=1):
    """With three small decoders, it no longer fits one machine."""
    prefill = make(engine, role="prefill", replicas=2)
    return plan_of(prefill, make(engine, role="decode", replicas=decoders))


def own_build(plan, format):
    """TensorRT-LLM has no published image that runs its commands."""
    needs_one = format != "script" and plan.pools[0].engine == "trtllm"
    return {"image": "team/trtllm:1"} if needs_one else {}


def read(plan, format, **options):
    options = own_build(plan, format) | options
    return list(yaml.safe_load_all(planner.launch(plan, format=format, **options).text))


def of_kind(documents, *kinds):
    return [document for document in documents if document["kind"] in kinds]


def main(template):
    (container,) = template.get("spec", template)["containers"]
    return container


def kubelet(container, **variables):
    """$$ is $, and $(NAME) is a variable's value if the container has it."""
    env = {e["name"]: e.get("value", f"<{e['name']}>") for e in container["env"]} | variables

    def expand(found):
        return "$" if found[0] == "$$" else env.get(found[1], found[0])

    words = [*container.get("command", []), *container["args"]]
    return [re.sub(r"\$\$|\$\(([^)]*)\)", expand, word) for word in words]


def composed(service):
    """Python's templates have Compose's $$, $NAME and ${NAME}."""
    words = [*service["entrypoint"], *service["command"]]
    return [Template(word).substitute() for word in words]


def evaluated(words, folder):
    """As KServe's presets end."""
    script = "eval \"exec printf '%s\\\\0' $@\""
    done = subprocess.run([BASH, "-c", script, "--", *words], cwd=folder, capture_output=True)
    assert (done.stderr, list(folder.iterdir())) == (b"", [])
    return done.stdout.decode().split("\0")[:-1]


def contained(argv):
    """In a container's own network, a server listens on all of its addresses."""
    pairs = zip(["", *argv], argv, strict=False)
    return ["0.0.0.0" if before == "--host" else word for before, word in pairs]


def after(words, flag):
    return words[words.index(flag) + 1]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_deployment_runs_the_scripts_command(engine):
    plan = plan_of(small(engine, replicas=3))
    script, documents = planner.launch(plan).commands[0], read(plan, "kubernetes")
    spec = of_kind(documents, "Deployment")[0]["spec"]
    pod, container = spec["template"]["spec"], main(spec["template"])
    assert kubelet(container) == contained(script.argv)
    assert (spec["replicas"], container["resources"]["limits"]) == (3, {"nvidia.com/gpu": 2})
    assert pod["nodeSelector"] == {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
    assert pod["enableServiceLinks"] is False
    assert spec["strategy"]["rollingUpdate"]["maxSurge"] == 0
    env = {entry["name"]: entry for entry in container["env"]}
    assert "CUDA_VISIBLE_DEVICES" not in env
    assert set(env["HF_TOKEN"]) == {"name", "valueFrom"}
    start = container["startupProbe"]
    assert start["periodSeconds"] * start["failureThreshold"] >= 1800
    assert all(container[f"{p}Probe"]["timeoutSeconds"] > 20 for p in ("readiness", "liveness"))
    mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    assert volumes[mounts["/dev/shm"]]["emptyDir"]["medium"] == "Memory"
    maps = {d["metadata"]["name"]: d["data"] for d in of_kind(documents, "ConfigMap")}
    for file, text in script.files.items():
        volume = volumes[mounts[f"{container['workingDir']}/{file}"]]
        assert maps[volume["configMap"]["name"]][file] == text


@pytest.mark.parametrize(("format", "mounted"), [("kubernetes", "/qwen"), ("kserve", "pvc://a/b")])
def test_a_pod_requests_the_disk_for_what_it_downloads(format, mounted):
    def requested(plan, **more):
        text = planner.launch(plan, format=format, **more).text
        return [int(gib) * 2**30 for gib in re.findall(r"ephemeral-storage: '(\d+)Gi'", text)]

    # Its model card gives Qwen3-32B 32.8 B parameters, which take two bytes each.
    (disk,) = requested(plan_of(small()))
    assert 1 < disk / (2 * 32.8e9) < 1.2
    # The engine quantises this one as it loads.
    on_load = {"weights": "fp8", "checkpoint": "Qwen/Qwen3-32B", "gpu": "h100", "engine": "vllm"}
    assert requested("qwen3-32b", **on_load) == [disk]
    assert not requested(plan_of(small()), checkpoint=mounted)


def test_a_manifest_names_the_machines_that_it_needs():
    text = planner.launch("qwen3-32b", gpu="p5.48xlarge", rate=1, format="kubernetes").text
    assert "It needs 1 x p5.48xlarge on AWS" in text


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_leader_worker_set_runs_each_nodes_command(engine):
    plan = plan_of(wide(engine, dp=32, ep=32))
    documents = read(plan, "kubernetes")
    (group,) = (d["spec"]["leaderWorkerTemplate"] for d in of_kind(documents, "LeaderWorkerSet"))
    leader, worker = group["leaderTemplate"], group["workerTemplate"]
    assert group["size"] == 4
    assert main(worker)["resources"]["limits"] == {"nvidia.com/gpu": 8, "rdma/ib": 1}
    for rank, command in enumerate(planner.launch(plan).commands):
        given = {"LWS_LEADER_ADDRESS": "${HOST_0}", "POD_IP": f"${{HOST_{rank}}}"}
        words = kubelet(main(worker if rank else leader), LWS_WORKER_INDEX=str(rank), **given)
        assert words == contained(command.argv)
    assert "startupProbe" not in main(worker)
    (service,) = of_kind(documents, "Service")
    selector = service["spec"]["selector"].items()
    assert selector <= leader["metadata"]["labels"].items()
    assert not selector <= worker["metadata"]["labels"].items()


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_router_discovers_each_phases_leaders(engine):
    documents = read(split(engine, wide), "kubernetes", namespace="llm")
    assert {document["metadata"]["namespace"] for document in documents} == {"llm"}
    (router,) = (d["spec"]["template"] for d in of_kind(documents, "Deployment"))
    words = kubelet(main(router))
    assert after(words, "--service-discovery-namespace") == "<POD_NAMESPACE>"
    (binding,) = of_kind(documents, "RoleBinding")
    assert binding["subjects"][0]["name"] == router["spec"]["serviceAccountName"]
    groups = [d["spec"]["leaderWorkerTemplate"] for d in of_kind(documents, "LeaderWorkerSet")]
    every = [group[part] for group in groups for part in ("leaderTemplate", "workerTemplate")]
    for role, group in zip(["prefill", "decode"], groups, strict=True):
        pairs = " ".join(words).split(f"--{role}-selector ")[1].split(" --")[0].split()
        selector = {tuple(pair.split("=")) for pair in pairs}
        found = [pod for pod in every if selector <= pod["metadata"]["labels"].items()]
        assert found == [group["leaderTemplate"]]
    prefill = every[0]
    if engine == "sglang":
        port = after(kubelet(main(prefill)), "--disaggregation-bootstrap-port")
        assert prefill["metadata"]["annotations"] == {"sglang.ai/bootstrap-port": port}
    else:
        own = {"fieldRef": {"fieldPath": "status.podIP"}}
        assert {"name": "VLLM_NIXL_SIDE_CHANNEL_HOST", "valueFrom": own} in main(prefill)["env"]


def test_tensorrt_llms_router_lists_single_pods():
    documents = read(split("trtllm", decoders=3), "kubernetes")
    (text,) = of_kind(documents, "ConfigMap")[-1]["data"].values()
    urls = ["chat-prefill-0.chat-prefill:8000", "chat-prefill-1.chat-prefill:8000"]
    assert yaml.safe_load(text)["context_servers"]["urls"] == urls
    assert of_kind(documents, "StatefulSet")[0]["spec"]["serviceName"] == "chat-prefill"
    headless = of_kind(documents, "Service")[0]
    assert (headless["metadata"]["name"], headless["spec"]["clusterIP"]) == ("chat-prefill", "None")


@pytest.mark.parametrize("engine", ENGINES)
def test_compose_runs_the_scripts_commands_on_gpus_of_their_own(engine):
    launch, (document,) = planner.launch(split(engine)), read(split(engine), "compose")
    services = list(document["services"].values())
    for service, process in zip(services, [*launch.commands, *launch.routers], strict=True):
        assert composed(service) == list(process.argv)
        assert service["network_mode"] == "host"
        assert service["environment"]["HF_TOKEN"] is None
        mounted = {
            config["target"]: document["configs"][config["source"]]["content"]
            for config in service.get("configs", [])
        }
        assert mounted == {f"{service['working_dir']}/{f}": t for f, t in process.files.items()}
    # CUDA IPC needs the other process and its GPU in sight, so a variable picks each one's own.
    for service, gpus in zip(services, ["0,1", "2,3", "4,5"], strict=False):
        assert service["environment"]["CUDA_VISIBLE_DEVICES"] == gpus
        assert service["deploy"]["resources"]["reservations"]["devices"][0]["count"] == "all"
        assert service["pid"] == service["ipc"] == "host"


def test_compose_gives_an_aggregated_replica_only_its_own_gpus():
    (document,) = read(plan_of(small(replicas=3)), "compose")
    services = list(document["services"].values())[:3]
    devices = [s["deploy"]["resources"]["reservations"]["devices"][0] for s in services]
    assert [device["device_ids"] for device in devices] == [["0", "1"], ["2", "3"], ["4", "5"]]
    assert not any("pid" in s or "CUDA_VISIBLE_DEVICES" in s["environment"] for s in services)


def test_compose_on_amd_picks_gpus_by_variable_and_routes_by_name():
    (document,) = read(plan_of(small("sglang", "mi300x", replicas=2)), "compose")
    second, router = document["services"]["chat-server-1"], document["services"]["chat-router"]
    assert second["devices"] == ["/dev/kfd", "/dev/dri"]
    assert second["environment"]["HIP_VISIBLE_DEVICES"] == "2,3"
    assert second["image"].endswith("-mi30x")
    assert "http://chat-server-1:8002" in router["command"]
    assert router["ports"] == ["127.0.0.1:30000:30000"]


@pytest.mark.skipif(not BASH, reason="needs bash")
@pytest.mark.parametrize(
    ("layout", "parallelism"),
    [
        ({"dp": 8, "ep": 8}, {"tensor": 1}),
        ({"dp": 1, "ep": 1, "tp": 4, "pp": 2}, {"tensor": 4}),
    ],
)
def test_kserves_preset_and_args_add_up_to_the_scripts_flags(layout, parallelism, tmp_path):
    plan = plan_of(wide(draft_tokens=0 if "pp" in layout else 2, **layout))
    ((spec,), script) = (d["spec"] for d in read(plan, "kserve")), planner.launch(plan).commands[0]
    assert spec["model"]["uri"] == "hf://deepseek-ai/DeepSeek-V3"
    assert spec["parallelism"] == parallelism
    words = evaluated(kubelet(main(spec["template"])), tmp_path)
    words += ["--tensor-parallel-size", str(parallelism["tensor"])]
    own = script.argv[3 : script.argv.index("--host")]
    assert sorted(" ".join(["", *words]).split(" --")) == sorted(" ".join(["", *own]).split(" --"))


def test_kserve_downloads_only_from_the_hub_and_has_the_memory_for_it():
    plan = plan_of(small(replicas=3))
    (claim, _), (hub, _) = (
        read(plan, "kserve", checkpoint="pvc://models/qwen"),
        read(plan, "kserve"),
    )
    assert claim["spec"]["model"] == {"uri": "pvc://models/qwen", "name": "chat"}
    assert "initContainers" not in claim["spec"]["template"]
    (downloader,) = hub["spec"]["template"]["initContainers"]
    assert int(downloader["resources"]["limits"]["memory"].removesuffix("Gi")) >= 8


@pytest.mark.parametrize(
    ("format", "added"), [("kubernetes", ""), ("kserve", "-kserve-workload-svc")]
)
def test_names_are_distinct_and_short_enough(format, added):
    names = [*ODD, "qwen3.5-27b", "7b", "y", "x" * 200, "x" * 201, "a", "a-server", "kubernetes"]
    make = small if added else wide
    documents = read(plan_of(*(make(service=name, replicas=12) for name in names)), format)
    # A LeaderWorkerSet's controller makes a Service of its name.
    owners = of_kind(documents, "Service", "LeaderWorkerSet", "LLMInferenceService")
    own = [document["metadata"]["name"] for document in owners]
    assert len({*own, "kubernetes"}) - 1 == len(own) == len(names) * (1 if added else 2)
    for document in documents:
        assert LABEL.fullmatch(name := document["metadata"]["name"])
        assert len(name + added * (document in owners)) <= 50


@pytest.mark.parametrize("text", ODD)
def test_a_users_text_stays_text(text):
    plan, folder = plan_of(small(service=text)), f"/models/{text}"
    assert planner.launch(plan, format="compose", checkpoint=folder).text.isascii()
    deployment, _ = read(plan, "kubernetes", checkpoint=folder)
    container = main(deployment["spec"]["template"])
    assert kubelet(container, LWS_WORKER_INDEX="1", POD_IP="x")[2] == folder
    assert container["volumeMounts"][-1]["mountPath"] == folder
    (service,) = read(plan, "compose", checkpoint=folder)[0]["services"].values()
    assert composed(service)[2] == Template(service["volumes"][-1]["source"]).substitute() == folder
    with pytest.raises(planner.InputError, match="Use --format compose, kubernetes or script"):
        read(plan, "kserve", checkpoint=f"org/{text}")


@pytest.mark.skipif(not BASH, reason="needs bash")
def test_any_argument_survives_kserves_template_and_eval(tmp_path):
    args = pods.arguments(map(kserve._quoted, ODD))
    assert "{{" not in "".join(args)
    assert evaluated(kubelet({"args": args, "env": [{"name": "HF_TOKEN"}]}), tmp_path) == ODD


@pytest.mark.parametrize("text", ["y", "N", "1e3", "0o7", "8000:30", "no", "null"])
def test_what_go_would_read_as_no_string_is_quoted(text):
    assert yaml_text({"key": text}) == f"key: '{text}'\n"


@pytest.mark.parametrize(
    ("pools", "format", "able"),
    [
        (lambda: [small(replicas=5)], "compose", "kubernetes, kserve or script"),
        (lambda: [wide("trtllm")], "kubernetes", "script"),
        (lambda: [small("sglang")], "kserve", "compose, kubernetes or script"),
        (lambda: [wide(dp=1, ep=1, tp=16)], "kserve", "kubernetes or script"),
        (lambda: [wide(dp=1, ep=1, tp=8, pp=2)], "kserve", "kubernetes or script"),
        (lambda: [wide()], "kserve", "kubernetes or script"),
        (lambda: [small(role="decode")], "kserve", "kubernetes or script"),
        (lambda: [small(role="decode")], "compose", "kubernetes or script"),
        (lambda: split("vllm", decoders=3).pools, "kserve", "kubernetes or script"),
        (lambda: [small(replicas=2, prefix_hit=0.5)], "kserve", "compose, kubernetes or script"),
        (lambda: split("vllm").pools, "kserve", "compose, kubernetes or script"),
        (lambda: [small(), small(gpu="h200")], "kserve", "kubernetes or script"),
    ],
)
def test_a_refusal_names_the_formats_that_can(pools, format, able):
    with pytest.raises(planner.InputError, match=f"Use --format {able}.$"):
        read(plan_of(*pools()), format)


def test_images_are_replaced_by_engine_gpu_or_router():
    plan = plan_of(small(replicas=2), small("sglang", "mi300x", service="code"))
    documents = read(plan, "kubernetes", image=["a/b:1", "mi300x=c@sha256:2", "router=d"])
    images = [main(d["spec"]["template"])["image"] for d in of_kind(documents, "Deployment")]
    assert images == ["a/b:1", "d", "c@sha256:2"]
    with pytest.raises(planner.InputError, match="as in vllm=a/b:1"):
        read(plan, "kubernetes", image="a/b:1")


def test_a_gpu_with_no_label_gets_a_note_and_a_bad_label_an_error():
    launch = planner.launch(plan_of(small(gpu="mi355x")), format="kubernetes")
    assert "nodeSelector:" not in launch.text
    assert any("no node label is known" in note for note in launch.notes)
    with pytest.raises(ValueError, match="not a Kubernetes label"):
        planner.Gpu(**dict(planner.show("h100")) | {"node_labels": {"gpu": "H100 SXM"}})


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--format kubernets", 'Did you mean "kubernetes"?'),
        ("--image a/b", "--image: a script starts no containers"),
        ("--format compose --namespace llm", "--namespace: needs --format kubernetes"),
        ("--format kserve --namespace My.Team", "is not a namespace"),
        ("--rdma-resource rdma/ib", "needs --format kubernetes"),
        ("--format kubernetes --rdma-resource cpu", "is not a resource"),
        ("--listen example.com", "is not an IP address"),
        ("--listen 'fe80::1%a b'", "is not an IP address"),
        ("--listen 127.0.0.1 --format kubernetes", "a load balancer cannot take"),
        ("--listen 0.0.0.0 --format kserve", "checks no API key"),
        ("--format compose --image 'a b'", "is not an image"),
        ("--format compose --image a --image b", "two are given"),
        ("--format compose --image vlm=a", 'Did you mean "vllm"?'),
        ("--format compose --checkpoint ./weights", "full path"),
        ("--format kubernetes --checkpoint pvc://a/b", "Use --format kserve"),
    ],
)
def test_bad_input_is_explained(cli, tmp_path, flags, said):
    (tmp_path / "plan.json").write_text(plan_of(small()).model_dump_json())
    result = cli(f"launch {tmp_path / 'plan.json'} {flags}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert said in result.stderr


def test_weights_that_nobody_published_must_be_given():
    plan = plan_of(pool("mixtral-8x7b", "b200", weight_dtype="fp4"))
    with pytest.raises(planner.InputError, match="checkpoint: a manifest needs"):
        read(plan, "kubernetes")


@pytest.mark.parametrize("format", ["script", "compose", "kubernetes"])
@pytest.mark.parametrize(
    ("engine", "replicas", "hit", "warned"),
    [
        ("trtllm", 2, 0.6, True),
        ("trtllm", 2, 0, False),
        ("trtllm", 1, 0.6, False),
        ("vllm", 2, 0.6, False),
    ],
)
def test_given_hits_that_no_router_keeps_get_a_note(format, engine, replicas, hit, warned):
    plan = plan_of(small(engine, replicas=replicas, prefix_hit=hit))
    launch = planner.launch(plan, format=format, **own_build(plan, format))
    assert ("--prefix-hit holds" in " ".join(launch.notes)) == warned
