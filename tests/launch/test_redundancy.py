"""A lost machine: what the scheduler may pack on one, what may be evicted, and the proxies.

The rules are those of Kubernetes' documentation of pod topology spread and of anti-affinity.
"""

import http.client
import os
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import planner
from planner.features.launch import front_door
from planner.spec.pool import Machine
from tests.launch.plans import plan_of
from tests.launch.test_closed import CADDY, LOOPBACK
from tests.launch.test_manifests import main, of_kind, read, small, split, wide

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def spared(*pools, lost=1, slot=1):
    """The pools on machines of `slot` replicas, of which `lost` are spare."""

    def dealt(own, first):
        spans = own.tp * own.dp > 8
        numbers = range(first, first + (0 if spans else own.replicas // slot))
        machines = tuple(Machine(kind="rented", number=number) for number in numbers)
        return own.model_copy(update={"spare_replicas": lost * slot, "machines": machines})

    plan = plan_of(*(dealt(own, 100 * i) for i, own in enumerate(pools)))
    (service,) = plan.services
    targets = service.targets.model_copy(update={"spares": lost})
    return plan.model_copy(update={"services": (service.model_copy(update={"targets": targets}),)})


def pods_of(documents):
    """Each workload's (labels, pod spec, count), by its name."""
    found = {}
    for document in documents:
        name, spec = document["metadata"]["name"], document.get("spec", {})
        if document["kind"] == "LLMInferenceService":
            found[f"{name}-server"] = spec["labels"], spec["template"], spec["replicas"]
        elif pod := spec.get("template") or spec.get("leaderWorkerTemplate", {}).get(
            "leaderTemplate"
        ):
            found[name] = pod["metadata"]["labels"], pod["spec"], spec.get("replicas")
    return found


def packed(labels, pod, count, nodes):
    """The pods on each node, under a scheduler that packs as tightly as the hard rules allow."""

    def counts(rule):
        own = rule["labelSelector"]["matchLabels"].items() <= labels.items()
        return own and rule["topologyKey"] == "kubernetes.io/hostname"

    def admits(node):
        apart = pod.get("affinity", {}).get("podAntiAffinity", {}).get(REQUIRED, [])
        for rule in filter(counts, pod.get("topologySpreadConstraints", [])):
            least = min(held) if nodes >= rule.get("minDomains", 1) else 0
            is_hard = rule["whenUnsatisfiable"] == "DoNotSchedule"
            if is_hard and held[node] + 1 - least > rule["maxSkew"]:
                return False
        return not (held[node] and any(map(counts, apart)))

    held = [0] * nodes
    for _ in range(count):
        for node in list(filter(admits, range(nodes)))[:1]:
            held[node] += 1
    return held


def budget_of(documents, labels):
    budgets = (d["spec"] for d in of_kind(documents, "PodDisruptionBudget"))
    (own,) = (b for b in budgets if b["selector"]["matchLabels"].items() <= labels.items())
    return own["maxUnavailable"]


@pytest.mark.parametrize("format", ["kubernetes", "kserve"])
@pytest.mark.parametrize(("lost", "slot", "machines"), [(1, 1, 3), (1, 4, 2), (2, 2, 5)])
def test_no_node_takes_more_than_the_spares_cover_and_the_bills_nodes_take_all(
    format, lost, slot, machines
):
    documents = read(spared(small(replicas=slot * machines), lost=lost, slot=slot), format)
    labels, pod, count = pods_of(documents)["chat-server"]
    for nodes in range(1, machines + 3):
        assert max(packed(labels, pod, count, nodes)) == slot
    assert sum(packed(labels, pod, count, machines)) == count == slot * machines
    assert budget_of(documents, labels) == lost * slot


@cache
def solved():
    return planner.plan("qwen3-8b", gpu="p5.48xlarge", speed=50, rate=30, spares=1, engine="vllm")


def test_the_solvers_plan_keeps_its_working_replicas_when_its_fullest_node_is_lost():
    (own,), (line,) = solved().pools, solved().rentals
    held = packed(*pods_of(read(solved(), "kubernetes"))["qwen3-8b-server"], line.count)
    assert sum(held) == own.replicas
    assert sum(held) - max(held) >= own.replicas - own.spare_replicas


def test_the_budget_of_replicas_across_nodes_counts_their_workers_too():
    documents = read(spared(wide(replicas=3)), "kubernetes")
    (group,) = (d["spec"]["leaderWorkerTemplate"] for d in of_kind(documents, "LeaderWorkerSet"))
    for pod in (group["leaderTemplate"], group["workerTemplate"]):
        assert budget_of(documents, pod["metadata"]["labels"]) == 1
        assert packed(pod["metadata"]["labels"], pod["spec"], 6, 5) == [1] * 5


@pytest.mark.parametrize("lost", [1, 2])
@pytest.mark.parametrize("hit", [0, 0.5])
def test_every_proxy_outlives_the_lost_machines_on_the_bills_nodes(lost, hit):
    plan = spared(small(replicas=3, prefix_hit=hit), lost=lost)
    documents = read(plan, "kubernetes", listen="0.0.0.0")
    found = pods_of(documents)
    _, server, _ = found.pop("chat-server")
    assert set(found) == {"chat-router", "chat-door", *["chat-failover"] * bool(hit)}
    for labels, pod, count in found.values():
        assert sorted(packed(labels, pod, count, 3))[::-1] == [1, 1, lost - 1]
        assert pod["tolerations"] == server["tolerations"]
        assert budget_of(documents, labels) == lost


@pytest.mark.parametrize(
    "plan",
    [
        lambda: spared(small(replicas=3, prefix_hit=0.5)),
        lambda: plan_of(
            small("trtllm", role="prefill", replicas=2, prefix_hit=0.5),
            small("trtllm", role="decode", replicas=3),
        ),
    ],
)
def test_one_router_at_a_time_follows_prefixes(plan):
    documents = read(plan(), "kubernetes", listen="0.0.0.0")
    by_name = {(d["kind"], d["metadata"]["name"]): d for d in documents}
    labels, _, _ = pods_of(documents)["chat-failover"]
    assert by_name["Service", "chat"]["spec"]["selector"].items() <= labels.items()
    assert by_name["StatefulSet", "chat-router"]["spec"]["serviceName"] == "chat-router"
    assert by_name["Service", "chat-router"]["spec"]["clusterIP"] == "None"
    for name in ("chat-failover", "chat-door"):
        (text,) = by_name["ConfigMap", name]["data"].values()
        assert "chat-router-0.chat-router:30000 chat-router-1.chat-router:30000 {" in text
        assert "lb_policy first" in text
        assert ("respond @refused" in text) == (name == "chat-door")


@pytest.mark.parametrize("plan", [lambda: plan_of(small(replicas=2)), lambda: split("vllm")])
def test_a_lost_server_does_not_fail_its_routers_probes(plan):
    """vllm-router 0.1.17 answers /health with 503 while any one of its servers is down."""
    *_, (_, pod, _) = pods_of(read(plan(), "kubernetes")).values()
    probes = [
        pod["containers"][-1][f"{kind}Probe"] for kind in ("startup", "readiness", "liveness")
    ]
    assert [p["httpGet"]["path"] for p in probes] == ["/liveness", "/readiness", "/liveness"]


def test_without_spares_no_rule_needs_a_node_beyond_the_bills():
    documents = read(plan_of(small(replicas=6)), "kubernetes", listen="0.0.0.0")
    found = pods_of(documents)
    for labels, pod, count in found.values():
        assert count > 1
        assert packed(labels, pod, count, 1) == [count]
        assert budget_of(documents, labels) == 1
    # Karpenter takes this for a limit, and 8 GPUs hold four replicas.
    assert found["chat-server"][1]["topologySpreadConstraints"][0]["maxSkew"] == 4


def test_small_pods_are_not_spread_over_the_node_that_a_large_one_needs():
    plan = plan_of(small(replicas=8), small(service="code", tp=8))
    _, pod, _ = pods_of(read(plan, "kubernetes"))["chat-server"]
    assert "topologySpreadConstraints" not in pod
    assert set(pod["affinity"]) == {"podAffinity"}


@pytest.mark.parametrize("format", ["kubernetes", "kserve"])
def test_a_deleted_server_gets_no_signal_until_a_long_reply_is_done(format):
    own = small(replicas=2).model_copy(update={"tpot_ms": 50.0})
    _, pod, _ = pods_of(read(plan_of(own), format))["chat-server"]
    program, seconds = main(pod)["lifecycle"]["preStop"]["exec"]["command"]
    assert program == "sleep"
    # 1,000 tokens at 20 a second take 50 s.
    assert 5 * 50 < int(seconds) < min(pod["terminationGracePeriodSeconds"], 6 * 50)


def test_spares_of_a_plan_that_names_no_machines_need_no_more_nodes_and_get_a_note():
    plan = spared(small(replicas=3))
    plan = plan.model_copy(update={"pools": (plan.pools[0].model_copy(update={"machines": ()}),)})
    for labels, pod, count in pods_of(read(plan, "kubernetes")).values():
        assert packed(labels, pod, count, 1) == [count]
    for format in ("script", "compose", "kubernetes", "kserve"):
        launch = planner.launch(plan, format=format)
        assert "not for a lost machine" in " ".join(launch.notes)
        assert "survives" not in launch.text


def test_formats_that_cannot_survive_a_machine_refuse():
    with pytest.raises(planner.InputError, match=r"spares are for the loss of one.*kubernetes"):
        read(spared(small(replicas=2)), "compose")
    with pytest.raises(planner.InputError, match=r"fixed list of servers.*--role both"):
        read(spared(*split("trtllm", decoders=3).pools), "kubernetes")


@pytest.mark.parametrize(("listen", "doors"), [("0.0.0.0", 3), ("10.0.0.5", 1)])
def test_a_script_has_a_router_and_a_door_left_after_any_loss(listen, doors):
    launch = planner.launch(spared(small(replicas=8), lost=2, slot=2), listen=listen)
    assert set(Counter(command.node for command in launch.commands).values()) == {2}
    assert [router.node for router in launch.routers] == [0, 1, 2]
    assert [door.node for door in launch.front_doors] == [0, 1, 2][:doors]
    assert ("one front door is lost" in " ".join(launch.notes)) == (doors == 1)
    (text,) = launch.front_doors[-1].files.values()
    assert "reverse_proxy ${HOST_0}:30000 ${HOST_1}:30000 ${HOST_2}:30000 {" in text


class NamesItself(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Port", str(self.server.server_port))
        self.end_headers()

    do_POST = do_GET


def answering(port):
    connection = http.client.HTTPConnection(LOOPBACK, port, timeout=30)
    try:
        connection.request("POST", "/v1/completions", body="{}")
        return int(connection.getresponse().getheader("Port", 0))
    finally:
        connection.close()


@pytest.mark.skipif(not CADDY, reason="needs caddy")
def test_the_real_proxy_keeps_to_the_first_router_and_loses_no_request_with_it(tmp_path):
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    with ExitStack() as stack:
        routers = [stack.enter_context(HTTPServer((LOOPBACK, 0), NamesItself)) for _ in range(2)]
        for router in routers:
            threading.Thread(target=router.serve_forever, daemon=True).start()
            stack.callback(router.shutdown)
        ports = [router.server_port for router in routers]
        behind = front_door.Upstreams([f"{LOOPBACK}:{each}" for each in ports], True, "/readiness")
        proxy = front_door.of("chat", "chat", 0, LOOPBACK, behind, has_key=False)
        ((file, text),) = proxy.files.items()
        (tmp_path / file).write_text(text.replace(f":{proxy.port} ", f":{port} ", 1))
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        stack.callback(
            stack.enter_context(subprocess.Popen(proxy.argv, cwd=tmp_path, env=env)).kill
        )
        for _ in range(300):
            with socket.socket() as probe:
                if probe.connect_ex((LOOPBACK, port)) == 0:
                    break
            time.sleep(0.1)
        assert {answering(port) for _ in range(6)} == {ports[0]}
        routers[0].shutdown()
        routers[0].server_close()
        assert {answering(port) for _ in range(6)} == {ports[1]}
