"""What `launch` writes, in any format, `audit` reads back."""

import json
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

import pytest

import planner
from tests.audit.parsing import pools_in
from tests.launch.plans import ENGINES, launches, plan_of, pool

SETTINGS = ("model", "engine", "role", "tp", "dp", "ep", "pp", "weight_dtype", "kv_dtype")


def replicas(pools):
    """Two pools with the same flags cannot be told from one."""
    counted = Counter()
    for own in pools:
        counted[tuple(getattr(own, name) for name in SETTINGS)] += own.replicas
    return counted


def image_for(plan, format):
    """TensorRT-LLM has no published image that runs its command."""
    return "team/trtllm:v1" if format != "script" and plan.lead.engine == "trtllm" else None


def manifests(plan):
    """In each format that can express the plan."""
    for format in ("compose", "kubernetes", "kserve"):
        with suppress(planner.InputError):
            yield planner.launch(plan, format=format, image=image_for(plan, format)).text


@pytest.mark.parametrize("engine", ENGINES)
def test_an_audit_of_a_launch_gives_back_its_pools(tmp_path, engine):
    path = tmp_path / "source"
    for launch in launches(engine)[::3]:
        plan, gpu = launch.plan, launch.plan.pools[0].gpu
        path.write_text(launch.text, encoding="utf-8")
        audit = planner.audit(path, gpu=gpu)
        assert replicas(audit.pools) == replicas(plan.pools)
        assert audit.unknown_flags == ()
        for text in manifests(plan):
            path.write_text(text, encoding="utf-8")
            read = pools_in(path, gpu=gpu)
            assert replicas(map(as_pool, read)) == replicas(plan.pools)
            assert not any(running.arguments.unknown or running.idle_gpus for running in read)


def as_pool(running):
    model = running.served.model.name
    return SimpleNamespace(**dict(running.deployment), model=model, replicas=running.replicas)


@pytest.mark.parametrize(
    ("model", "role"), [("qwen3-8b", "both"), ("qwen3-8b", "decode"), ("qwen3-235b-a22b", "both")]
)
def test_a_script_that_asks_for_its_checkpoint_still_names_its_model(tmp_path, model, role):
    plan = plan_of(pool(model, "h200", engine="vllm", tp=4, role=role, weight_dtype="fp8"))
    unpublished = plan.inputs.models[0].model_copy(update={"source": None, "variants": ()})
    inputs = plan.inputs.model_copy(update={"models": (unpublished,)})
    launch = planner.launch(plan.model_copy(update={"inputs": inputs}))
    assert "CHECKPOINT" in launch.variables
    (path := tmp_path / "launch.sh").write_text(launch.text, encoding="utf-8")
    assert replicas(planner.audit(path, gpu="h200").pools) == replicas(plan.pools)


@pytest.mark.parametrize("engine", ENGINES)
def test_an_audit_promises_what_the_plan_did(tmp_path, engine):
    plan = planner.plan("qwen3-32b", gpu="h100", engine=engine, speed=40, rate=10, role="both")
    path = tmp_path / "app.yaml"
    launch = planner.launch(plan, format="kubernetes", image=image_for(plan, "kubernetes"))
    path.write_text(launch.text, encoding="utf-8")
    audit = planner.audit(path)
    assert audit.cost_per_hour == pytest.approx(plan.cost_per_hour)
    assert audit.pools[0].batch == plan.pools[0].batch_limit
    assert 40 <= audit.speed <= plan.speed * 1.001


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize(
    ("model", "rate", "role"),
    [("qwen3-8b", 1, "both"), ("qwen3-32b", 10, "both"), ("qwen3-8b", 30, "split")],
)
def test_an_audit_under_the_plans_question_finds_nothing_to_mend(
    tmp_path, engine, model, rate, role
):
    asked = {"gpu": "h100", "speed": 30, "ttft": "1s", "rate": rate, "role": role, "layouts": "all"}
    launch = planner.launch(model, engine=engine, max_length=32_768, **asked)
    (path := tmp_path / "launch.sh").write_text(launch.text, encoding="utf-8")
    audit = planner.audit(path, **asked)
    assert audit.keep.replicas == tuple(pool.replicas for pool in launch.plan.pools)
    assert audit.lead.batch == audit.lead.batch_limit == launch.plan.lead.batch_limit
    assert audit.cheaper.saving_per_month == 0 or audit.cheaper.lead.gpu != "h100"
    caps = ("--max-num-seqs", "--max-running-requests")
    assert not [own for own in audit.findings if own.stops_start or own.flag in caps]


@pytest.mark.parametrize("cloud", ["aws", "nebius"])
def test_a_clouds_node_label_names_the_gpu(tmp_path, cloud):
    plan = planner.plan("qwen3-32b", gpu="h200", cloud=cloud, speed=30, rate=1)
    path = tmp_path / "app.yaml"
    path.write_text(planner.launch(plan, format="kubernetes").text, encoding="utf-8")
    assert planner.audit(path).pools[0].gpu == "h200"


def test_the_json_of_a_launch_is_a_source(tmp_path):
    plan = plan_of(pool("qwen3-32b", "h100", engine="vllm", tp=2, replicas=3))
    path = tmp_path / "launch.json"
    path.write_text(json.dumps(planner.launch(plan).model_dump(mode="json"), indent=2))
    assert replicas(planner.audit(path, gpu="h100").pools) == replicas(plan.pools)


@pytest.mark.parametrize("format", ["script", "compose", "kubernetes", "kserve"])
def test_odd_names_do_not_hide_a_server(tmp_path, format):
    name = 'it\'s "a" #b {{ .Spec }} $(touch made)\n---\nvllm serve x'
    plan = plan_of(pool("qwen3-32b", "h100", engine="vllm", tp=2, service=name))
    path = tmp_path / "source"
    path.write_text(planner.launch(plan, format=format).text, encoding="utf-8")
    assert replicas(planner.audit(path, gpu="h100").pools) == replicas(plan.pools)
