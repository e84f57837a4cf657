"""A schedule's manifest, read as KEDA and the HorizontalPodAutoscaler would read it.

KEDA's cron scaler is active when its next end comes before its next start. The autoscaler takes the
largest wish, and makes no change of 10% or less.
"""

import json
import re
from bisect import bisect_right
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

import planner
from tests.launch.plans import plan_of
from tests.launch.test_manifests import of_kind, read, small, split, wide
from tests.launch.test_redundancy import packed, pods_of, spared

MONDAY = datetime(2026, 1, 5)
WEEK = 7 * 24 * 60
PROMETHEUS = {"prometheus": "http://prometheus.monitoring:9090", "namespace": "llm"}
PAGES = Path(__file__).parents[3] / "shared/data/samples/metrics"
OFFICE = [2] * 8 + [6] * 10 + [2] * 6


@cache
def solved():
    day = {"hourly": "office", "rate": "1M/day", "weekend": 0.2, "timezone": "Asia/Tokyo"}
    return planner.schedule("qwen3-8b", gpu="h100", engine="vllm", speed=50, spares=1, **day)


def schedule_of(weekday=OFFICE, weekend=(), startup_s=300, peak=None):
    """Every pool has these replicas."""
    peak = peak or plan_of(small(replicas=max([*weekday, *weekend])))
    hour = solved().hours[0]

    def shifts(count):
        same = ({"role": p.role, "spare_replicas": p.spare_replicas} for p in peak.pools)
        return tuple(
            hour.pools[0].model_copy(update=p | {"replicas": count}) for p in same if count
        )

    hours, weekend_hours = (
        tuple(hour.model_copy(update={"hour": h, "pools": shifts(n)}) for h, n in enumerate(day))
        for day in (weekday, weekend)
    )
    changes = {"hours": hours, "weekend_hours": weekend_hours, "startup_s": startup_s}
    return solved().model_copy(update=changes | {"peak": peak})


def scalers(schedule, **options):
    image = {"image": "team/own:1"}
    text = planner.launch(schedule, format="kubernetes", **image, **options).text
    return [d["spec"] for d in of_kind(yaml.safe_load_all(text), "ScaledObject")]


def firings(cron):
    """The minutes from MONDAY, over two weeks, at which a cron expression fires."""
    minute, hour, day, month, weekdays = cron.split()
    assert (day, month) == ("*", "*")
    first, _, last = weekdays.replace("*", "0-6").partition("-")
    times = (MONDAY.replace(hour=int(hour), minute=int(minute)) + timedelta(n) for n in range(15))
    due = (t for t in times if int(first) <= int(t.strftime("%w")) <= int(last or first))
    return [(time - MONDAY) // timedelta(minutes=1) for time in due]


def wishes(spec):
    """The replicas that the cron triggers ask for in each minute of the week."""
    wished = [spec["minReplicaCount"]] * WEEK
    for window in (t["metadata"] for t in spec["triggers"] if t["type"] == "cron"):
        assert window["start"] != window["end"]
        starts, ends = firings(window["start"]), firings(window["end"])
        for now in range(WEEK):
            if ends[bisect_right(ends, now)] <= starts[bisect_right(starts, now)]:
                wished[now] = max(wished[now], int(window["desiredReplicas"]))
    return [min(count, spec["maxReplicaCount"]) for count in wished]


def needed(schedule):
    """In each minute, the replicas of its hour, or of a later one whose start-up has begun."""

    def of(time):
        is_weekend = time.strftime("%a") in ("Sat", "Sun") and schedule.weekend_hours
        pools = (schedule.weekend_hours if is_weekend else schedule.hours)[time.hour].pools
        return pools[0].replicas if pools else 0

    by_hour = [of(MONDAY + timedelta(hours=hour)) for hour in range(7 * 24 + 2)]
    begun = ((now, (now * 60 + 59 + schedule.startup_s) // 3600) for now in range(WEEK))
    return [max(by_hour[now // 60 : int(last) + 1]) for now, last in begun]


def days(counts):
    stretches = st.lists(st.tuples(counts, st.integers(1, 12)), min_size=1, max_size=4)
    return stretches.map(lambda runs: ([n for n, hours in runs for _ in range(hours)] * 24)[:24])


@settings(max_examples=15)
@given(days(st.integers(0, 9)), days(st.integers(0, 9)) | st.just([]), st.integers(0, 3600))
@example([5] + [1] * 22 + [3], [2] + [0] * 22 + [7], 245)
@example([4] * 24, [1] * 24, 60)
@example([3] * 23 + [1], [], 3600)
def test_the_triggers_ask_for_each_hours_replicas_all_week(weekday, weekend, startup_s):
    if not any([*weekday, *weekend]):
        weekday = [1, *weekday[1:]]
    schedule = schedule_of(weekday, weekend, startup_s)
    if found := scalers(schedule):
        assert wishes(found[0]) == needed(schedule)
    else:
        assert set(needed(schedule)) == {
            pods_of(read(schedule.peak, "kubernetes"))["chat-server"][2]
        }


def test_a_solved_schedule_is_kept_all_week_within_its_peak_and_its_spares():
    (spec,) = scalers(solved(), **PROMETHEUS)
    (peak,) = solved().peak.pools
    assert wishes(spec) == needed(solved())
    assert spec["minReplicaCount"] < spec["maxReplicaCount"] == peak.replicas
    assert {t["metadata"].get("timezone") for t in spec["triggers"]} == {"Asia/Tokyo", None}
    labels, pod, count = pods_of(read(solved(), "kubernetes"))["qwen3-8b-server"]
    assert count is None
    for hour in (*solved().hours, *solved().weekend_hours):
        (shift,), nodes = hour.pools, sum(m.rented + m.reserved for m in hour.instances)
        held = packed(labels, pod, shift.replicas, nodes)
        assert (sum(held), max(held)) == (shift.replicas, shift.spare_replicas)


def test_a_rise_that_the_autoscaler_would_ignore_is_never_needed():
    schedule = schedule_of([5] * 6 + [10, 11, 19, 20, 22, 40, 43] + [5] * 11)
    (spec,), running = scalers(schedule), 5
    for wish, need in zip(wishes(spec), needed(schedule), strict=True):
        running = running if 9 * running <= 10 * wish <= 11 * running else wish
        assert need <= running <= need / 0.9
    assert "more replica-hours" in " ".join(planner.launch(schedule, format="kubernetes").notes)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_each_pool_across_nodes_scales_and_its_router_finds_the_pods(engine):
    pools = (wide(engine, role=role, replicas=6) for role in ("prefill", "decode"))
    documents = read(schedule_of(peak=spared(*pools)), "kubernetes")
    sets = of_kind(documents, "LeaderWorkerSet")
    assert not any("replicas" in document["spec"] for document in sets)
    assert [d["spec"]["scaleTargetRef"] for d in of_kind(documents, "ScaledObject")] == [
        {"apiVersion": d["apiVersion"], "kind": d["kind"], "name": d["metadata"]["name"]}
        for d in sets
    ]
    assert "--service-discovery" in pods_of(documents)["chat-router"][1]["containers"][0]["args"]


@pytest.mark.skipif(not PAGES.is_dir(), reason="needs the engines' real pages")
@pytest.mark.parametrize(
    ("engine", "page", "requests"),
    [("vllm", "vllm_2026_loaded", 64 + 64), ("sglang", "sglang_old_overloaded", 162 + 2826)],
)
def test_the_query_counts_the_running_and_waiting_requests_of_a_real_page(engine, page, requests):
    own = small(engine, replicas=6, batch_limit=24).model_copy(update={"waiting_ms": 0})
    (spec,) = scalers(schedule_of(peak=plan_of(own)), **PROMETHEUS)
    trigger = spec["triggers"][-1]
    labels = dict(re.findall(r'(\w+)=~?"([^"]*)"', trigger["metadata"]["query"]))
    samples = re.findall(r"^([\w:]+)\{.*\} (\S+)$", (PAGES / f"{page}.txt").read_text(), re.M)
    assert (
        sum(float(n) for name, n in samples if re.fullmatch(labels["__name__"], name)) == requests
    )
    assert labels["namespace"] == "llm"
    assert re.fullmatch(labels["pod"], "chat-server-7c79c4bf97-l7pf4")
    assert (trigger["metricType"], trigger["metadata"]["threshold"]) == ("AverageValue", "24")
    assert spec["fallback"]["replicas"] == spec["minReplicaCount"] == 2


def test_the_queue_is_a_trigger_unless_that_is_turned_off():
    kinds = [
        {trigger["type"] for trigger in scalers(schedule_of(), **options)[0]["triggers"]}
        for options in ({}, {"prometheus": "none"})
    ]
    assert kinds == [{"cron", "prometheus"}, {"cron"}]


def test_a_prefill_pool_scales_once_its_queue_outlasts_the_ttft():
    figures = {"requests_per_s_per_replica": 10.0, "ttft_ms": 2000.0}
    prefill = wide(role="prefill", replicas=6, batch_limit=32).model_copy(update=figures)
    peak = plan_of(prefill, wide(role="decode", replicas=6))
    spec, _ = scalers(schedule_of(peak=peak), **PROMETHEUS)
    assert spec["triggers"][-1]["metadata"]["threshold"] == "20"


def test_tensorrt_llm_serves_the_gauges_that_are_queried():
    schedule = schedule_of(peak=plan_of(small("trtllm", replicas=6)))
    files, servers, *_ = read(schedule, "kubernetes", image="team/own:1", **PROMETHEUS)
    config = yaml.safe_load(*files["data"].values())
    assert config["return_perf_metrics"] is config["enable_iter_perf_stats"] is True
    annotations = servers["spec"]["template"]["metadata"]["annotations"]
    assert annotations["prometheus.io/path"] == "/prometheus/metrics"


def test_no_proxy_keeps_a_gpu_node_through_hours_that_rent_none():
    documents = read(schedule_of([0] * 8 + [6] * 16), "kubernetes")
    assert of_kind(documents, "ScaledObject")[0]["spec"]["minReplicaCount"] == 0
    assert "tolerations" not in pods_of(documents)["chat-router"][1]


def test_pods_may_take_the_smaller_instances_of_the_night():
    day = {"hourly": [1] * 12 + [18] * 12, "gpu": "g6e.2xlarge,g6e.12xlarge"}
    schedule = planner.schedule("qwen3-8b", engine="vllm", speed=20, tp=1, **day)
    (kind,) = {line.kind for line in schedule.peak.rentals}
    other = ({"g6e.2xlarge", "g6e.12xlarge"} - {kind}).pop()
    night, *rest = schedule.hours
    lines = (night.instances[0].model_copy(update={"kind": other}),)
    hours = (night.model_copy(update={"instances": lines}), *rest)
    documents = read(schedule.model_copy(update={"hours": hours}), "kubernetes")
    assert {kind, other} <= set(re.findall(r"g6e\.\w+", str(documents)))


@pytest.mark.parametrize("format", ["script", "compose", "kserve"])
def test_a_format_that_cannot_scale_holds_the_peak_only_if_asked_and_gives_its_bill(format):
    schedule = schedule_of([1] * 12 + [3] * 12)
    bill = f"${schedule.peak.cost_per_month:,.0f} a month"
    with pytest.raises(planner.InputError, match=f"--hold-peak.*{re.escape(bill)}"):
        planner.launch(schedule, format=format)
    launch = planner.launch(schedule, format=format, hold_peak=True)
    assert len(launch.commands) == 3
    assert bill in " ".join(launch.notes)
    assert planner.launch(schedule_of([3] * 24), format=format).commands == launch.commands


@pytest.mark.parametrize(
    ("peak", "said"),
    [
        (lambda: split("vllm"), "share one pod"),
        (lambda: split("trtllm", decoders=3), "fixed list of servers"),
    ],
)
def test_pools_that_cannot_scale_are_refused(peak, said):
    with pytest.raises(planner.InputError, match=f"{said}.*--role both"):
        scalers(schedule_of(peak=peak()))


def test_a_saved_schedule_is_launched_and_audit_counts_its_busiest_hour(cli, tmp_path):
    saved, manifest = tmp_path / "day.json", tmp_path / "day.yaml"
    saved.write_text(solved().model_dump_json())
    manifest.write_text(cli(f"launch {saved} --format kubernetes").stdout)
    assert manifest.read_text() == planner.launch(solved(), format="kubernetes").text
    assert [pool.replicas for pool in planner.audit(manifest).pools] == [
        solved().peak.pools[0].replicas
    ]
    edited = json.loads(saved.read_text())
    edited["hours"][3]["pools"][0]["spare_replicas"] = 0
    saved.write_text(json.dumps(edited))
    result = cli(f"launch {saved} --format kubernetes")
    assert (result.exit_code, "differ in their spare" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"prometheus": "http://me:sesame@host"}, "no login"),
        ({"prometheus": "prometheus:9090"}, "takes a URL"),
        ({"format": "kserve"}, "needs --format kubernetes"),
        ({"hold_peak": True}, "nothing scales"),
    ],
)
def test_a_prometheus_that_cannot_work_is_refused(options, said):
    with pytest.raises(planner.InputError, match=said) as error:
        planner.launch(schedule_of(), **{"format": "kubernetes"} | PROMETHEUS | options)
    assert "sesame" not in str(error.value)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda day: day["hours"][3]["pools"][0].update(replicas=30), "hour 3: its replicas need"),
        (lambda day: day["hours"][3]["pools"][0].update(replicas=1), "than its spare ones"),
        (lambda day: day.update(timezone=None), "timezone: unknown time zone"),
    ],
)
def test_an_edit_that_the_bill_does_not_cover_is_refused(change, said, tmp_path):
    change(day := solved().model_dump(mode="json"))
    (saved := tmp_path / "day.json").write_text(json.dumps(day))
    with pytest.raises(planner.InputError, match=said):
        planner.launch(saved, format="kubernetes")
