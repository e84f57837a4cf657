"""Nothing listens beyond loopback or a node's own address, but the front door of `--listen`."""

import http.client
import os
import shutil
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

import planner
from tests.launch.plans import ENGINES, launches, plan_of
from tests.launch.reading import options
from tests.launch.test_manifests import composed, main, of_kind, own_build, read, small, split

LOOPBACK = "127.0.0.1"
CADDY = shutil.which("caddy")
SERVICES = {"replicas": lambda engine: plan_of(small(engine, replicas=2)), "split": split}
on_each_engine = pytest.mark.parametrize("engine", ENGINES)
on_each_service = pytest.mark.parametrize("service", SERVICES.values(), ids=SERVICES)


def given_flag(argv, flag):
    return argv[argv.index(flag) + 1] if flag in argv else None


@on_each_engine
def test_each_process_listens_on_its_own_nodes_address(engine):
    for launch in launches(engine):
        check_addresses(launch)


def check_addresses(launch):
    assert "0.0.0.0" not in launch.text
    assert "HOST_0" in launch.variables or len(launch.nodes) == 1
    for own in (*launch.commands, *launch.routers):
        address = f"${{HOST_{own.node}}}" if "HOST_0" in launch.variables else LOOPBACK
        if own.argv[:2] == ("trtllm-serve", "disaggregated"):
            assert yaml.safe_load(*own.files.values())["hostname"] == address
        elif "--headless" not in own.argv:
            assert given_flag(own.argv, "--host") == address
        if "--prometheus-port" in own.argv:
            assert given_flag(own.argv, "--prometheus-host") == LOOPBACK
        assert {v for name, v in own.env.items() if "HOST" in name} <= {address, LOOPBACK}


@pytest.mark.parametrize(("engine", "name"), [("vllm", "VLLM"), ("sglang", "SGLANG")])
def test_on_one_machine_the_sockets_between_processes_keep_to_loopback(engine, name):
    for command in planner.launch(split(engine)).commands:
        assert command.env[f"{name}_HOST_IP"] == LOOPBACK
        assert command.env["GLOO_SOCKET_IFNAME"] == command.env["NCCL_SOCKET_IFNAME"] == "lo"


def test_a_lone_phase_listens_where_its_partner_and_its_own_ranks_find_it():
    """SGLang's ranks look for the bootstrap server, on --host, at --dist-init-addr."""
    own = small("sglang", "h200", role="prefill", tp=1, dp=4, ep=4).model_copy(
        update={"model": "qwen3-30b-a3b"}
    )
    launch = planner.launch(plan_of(own))
    flags = options(launch.commands[0].argv)
    assert flags["--host"] == flags["--dist-init-addr"].rpartition(":")[0] == "${HOST_0}"
    assert "# - HOST_0: " in launch.text


@on_each_engine
@on_each_service
@pytest.mark.parametrize("listen", [None, "10.0.0.5"])
def test_compose_opens_nothing_but_the_front_door(engine, service, listen):
    (document,) = read(service(engine), "compose", listen=listen)
    door = document["services"].pop("chat-door", None)
    for own in document["services"].values():
        assert all(port.startswith(f"{LOOPBACK}:") for port in own.get("ports", []))
        assert "ports" in own or "0.0.0.0" not in str([composed(own), document.get("configs")])
    assert bool(door) == bool(listen)
    if door:
        text = document["configs"][door["configs"][0]["source"]]["content"]
        assert door.get("ports") == ["10.0.0.5:31000:31000"] or "bind 10.0.0.5\n" in text
        assert door["environment"] == {"API_KEY": "${API_KEY:?}"}
        behind = text.split("reverse_proxy ")[1].split(" {")[0].split()
        hosts = {LOOPBACK} if "network_mode" in door else set(document["services"])
        assert {address.split(":")[0] for address in behind} <= hosts


@on_each_engine
@on_each_service
def test_only_the_front_doors_service_leaves_the_cluster(engine, service):
    assert not any(
        "type" in d["spec"] for d in of_kind(read(service(engine), "kubernetes"), "Service")
    )
    documents = read(service(engine), "kubernetes", listen="0.0.0.0")
    (opened,) = (d["spec"] for d in of_kind(documents, "Service") if "type" in d["spec"])
    pods = (d["spec"]["template"] for d in of_kind(documents, "Deployment"))
    (door,) = (p for p in pods if opened["selector"].items() <= p["metadata"]["labels"].items())
    assert (opened["type"], main(door)["command"]) == ("LoadBalancer", ["caddy"])
    secret = {"secretKeyRef": {"name": "api-key", "key": "key"}}
    assert main(door)["env"] == [{"name": "API_KEY", "valueFrom": secret}]


def test_kserve_makes_no_gateway_and_no_route():
    document, _ = read(plan_of(small(replicas=2)), "kserve")
    assert "router" not in document["spec"]


@on_each_engine
@pytest.mark.parametrize("format", ["script", "compose", "kubernetes"])
def test_listen_changes_no_server_and_prints_no_key(engine, format, monkeypatch):
    monkeypatch.setenv("API_KEY", "sesame")
    plan = split(engine)
    closed, opened = (
        planner.launch(plan, format=format, listen=listen, **own_build(plan, format))
        for listen in (None, "::")
    )
    for part in ("commands", "routers", "benchmarks"):
        assert getattr(opened, part) == getattr(closed, part)
    assert "sesame" not in opened.model_dump_json()
    assert "API_KEY" not in str(opened.front_doors[0].argv)


def test_a_lone_phase_has_no_door_to_open():
    with pytest.raises(planner.InputError, match=r"listen: .*no endpoint"):
        planner.launch(plan_of(small(role="decode")), listen="0.0.0.0")


class Engine(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(400 if "Authorization" in self.headers else 200)
        self.end_headers()


def status(port, path, key):
    connection = http.client.HTTPConnection(LOOPBACK, port, timeout=30)
    try:
        connection.request("POST", path, headers={} if key is None else {"Authorization": key})
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.mark.skipif(not CADDY, reason="needs caddy")
@pytest.mark.parametrize("key", ['o*pen "{env.HOME}"', ""])
def test_the_real_front_door_passes_on_only_requests_with_the_key(tmp_path, key):
    (door,) = planner.launch(plan_of(small()), listen=LOOPBACK).front_doors
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    with HTTPServer((LOOPBACK, 0), Engine) as engine:
        threading.Thread(target=engine.serve_forever, daemon=True).start()
        ((file, text),) = door.files.items()
        text = text.replace(f":{door.port} ", f":{port} ")
        (tmp_path / file).write_text(text.replace(":8000 ", f":{engine.server_port} "))
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "API_KEY": key}
        with subprocess.Popen(door.argv, cwd=tmp_path, env=env, stderr=subprocess.PIPE) as caddy:
            try:
                for _ in range(300):
                    with socket.socket() as probe:
                        if probe.connect_ex((LOOPBACK, port)) == 0:
                            break
                    time.sleep(0.1)
                for path in ("/v1/chat/completions", "/invocations"):
                    assert status(port, path, f"Bearer {key}") == (200 if key else 401)
                    wrong = (None, "Bearer ", "Bearer open", "Bearer {env.API_KEY}")
                    assert {status(port, path, each) for each in wrong} == {401}
            finally:
                caddy.kill()
                engine.shutdown()
            assert b"o*pen" not in caddy.stderr.read()
