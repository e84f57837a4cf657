"""Metrics pages, and what the audit makes of them."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import planner

COMMAND = "vllm serve Qwen/Qwen3-32B -tp 4"
KEYS = ("requests", "input_tokens", "output_tokens", "ttft_ms", "tpot_ms", "prefix_hit")
# From the samples' README.
PAGES = {
    "vllm_2026_loaded": (600, 512.0, 256.0, 132.90, 6.07, 0.007),
    "vllm_2026_specdecode": (135, 184.3, 304.3, 219.93, 31.69, 0.917),
    "vllm_2024_old_names": (1, 5, 7, 313.27, 31.69, None),
    "sglang_2026_specdecode": (182, 25_648.6, 808.5, 4668.75, 20.55, 0.814),
    "sglang_old_overloaded": (11_228, 724.0, 673.1, 213_653.52, 117.15, None),
}


def page(requests, tpot=0.012, waiting=0, preempted=0):
    means = {
        "request_prompt_tokens": 2000,
        "request_generation_tokens": 300,
        "time_to_first_token_seconds": 0.15,
        "request_time_per_output_token_seconds": tpot,
    }
    series = {f"{name}_sum": mean * requests for name, mean in means.items()}
    series |= {f"{name}_count": requests for name in means}
    series |= {"request_success_total": requests, "num_preemptions_total": preempted}
    series |= {"num_requests_running": 4, "num_requests_waiting": waiting}
    return "".join(f'vllm:{name}{{model_name="ours"}} {own}\n' for name, own in series.items())


@pytest.fixture
def audit(tmp_path):
    def of(*pages, **options):
        paths = [tmp_path / f"{number}.txt" for number in range(len(pages))]
        for path, text in zip(paths, pages, strict=True):
            path.write_text(text, encoding="utf-8")
        interval = "5min" if len(pages) == 2 else None
        return planner.audit(COMMAND, gpu="h100", metrics=paths, interval=interval, **options)

    return of


@pytest.mark.parametrize("name", PAGES)
def test_real_pages_give_their_figures(shared_data, name):
    path = shared_data / "samples" / "metrics" / f"{name}.txt"
    observed = planner.audit(COMMAND, gpu="h100", metrics=path).observed
    for key, expected in zip(KEYS, PAGES[name], strict=True):
        if expected is not None:
            within = 0.0005 if key == "prefix_hit" else 0.05
            assert getattr(observed, key) == pytest.approx(expected, abs=within), key


def test_two_pages_give_a_rate_and_a_cheaper_plan_that_carries_it(audit, tmp_path):
    answer = audit(page(1000), page(1300), out=tmp_path / "traffic.toml")
    assert (answer.observed.requests, answer.observed.rate) == (300, 1)
    assert answer.load == pytest.approx(1 / answer.held_rate)
    cheaper = answer.cheaper
    assert cheaper.speed >= 83.3
    assert cheaper.saving_per_month == pytest.approx(
        max(answer.cost_per_hour - cheaper.cost_per_hour, 0) * 730
    )
    assert any("alias" in note for note in answer.assumptions)
    (service,) = planner.plan(tmp_path / "traffic.toml").services
    assert (service.workload.input, service.workload.output, service.targets.rate) == (2000, 300, 1)


def test_a_slower_server_has_its_saving_corrected_and_a_far_one_withheld(audit):
    predicted = audit(page(0), page(300)).predicted.tpot_ms / 1000
    same, slow, far = (
        audit(page(0), page(300, predicted * factor), speed=40, rate=20) for factor in (1, 1.8, 8)
    )
    assert same.correction is None
    assert slow.correction > 1.5
    assert slow.max_rate < same.max_rate / 1.5
    assert slow.cheaper.cost_per_hour > same.cheaper.cost_per_hour
    assert far.cheaper is None
    assert "too far off" in far.withheld


def test_queues_and_preemptions_are_named(audit):
    assert audit(page(100)).strain == ()
    assert audit(page(100, waiting=9, preempted=3)).strain == ("queues", "pre-empts")


@pytest.mark.parametrize(
    ("pages", "cause"),
    [
        ((page(500), page(40)), "restarted"),
        ((page(0),), "no request has finished yet"),
        ((page(50), page(50)), "no request has finished between"),
        (("<html>Sign in</html>",), "not a Prometheus page"),
        (("go_goroutines 8\n",), "no series"),
    ],
    ids=range(5),
)
def test_pages_that_say_nothing_get_a_plain_message(audit, pages, cause):
    with pytest.raises(planner.InputError, match=cause):
        audit(*pages)


def test_one_url_is_fetched_twice():
    pages = [page(130), page(100)]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/metrics" else 404)
            self.end_headers()
            self.wfile.write(pages.pop().encode() if self.path == "/metrics" else b"")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        answer = planner.audit(COMMAND, gpu="h100", metrics=url, interval="1s")
        with pytest.raises(planner.InputError, match="status 404"):
            planner.audit(COMMAND, gpu="h100", metrics=url + "/other")
        server.shutdown()
    assert answer.observed.rate == 30


def test_a_url_that_does_not_answer_gets_a_plain_message(cli):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/hunter2/metrics?token=hunter2"
        result = cli(f"audit '{COMMAND}' --gpu h100 --metrics {url}")
    assert result.exit_code == 2
    assert "does not answer" in " ".join(result.stderr.split())
    assert "hunter2" not in result.output


def test_a_page_that_lacks_a_length_or_is_another_engines_sizes_nothing(audit):
    pages = [page(n).replace("request_prompt_tokens", "other") for n in (0, 300)]
    assert "--input" in audit(*pages).withheld
    assert audit(*pages, input=2000).keep
    assert "is of sglang" in audit(*(page(n).replace("vllm", "sglang") for n in (0, 300))).withheld


def test_one_instant_is_no_demand(audit):
    assert "no rate" in audit(page(5000)).withheld
    assert audit(page(5000)).correction is None
    assert audit(page(5000), rate=1).cheaper.pools


def test_a_quick_host_without_graphs_does_not_speed_up_the_gpu(tmp_path):
    (path := tmp_path / "page.txt").write_text(page(300, tpot=0.022))
    answer = planner.audit(COMMAND + " --enforce-eager", gpu="h100", metrics=path, rate=2)
    assert answer.predicted.tpot_ms > 30
    assert answer.correction is None


def test_load_is_of_what_it_carries_at_the_speed_asked_for(cli):
    slow, fast = (planner.audit(COMMAND, gpu="h100", rate=2.5, speed=speed) for speed in (10, 60))
    assert slow.load < 1 < fast.load
    assert not any(finding.saving_per_month for finding in fast.findings)
    assert "Too small" in cli(f"audit '{COMMAND}' --gpu h100 --rate 2.5 --speed 60").stdout


@pytest.mark.parametrize("prefix", ["ray_vllm_", "ray_vllm:"])
def test_rays_page_gives_its_busiest_replica(tmp_path, prefix):
    text = "".join(page(n).replace("{", f'{{ReplicaId="{n}",') for n in (100, 40))
    (path := tmp_path / "page.txt").write_text(text.replace("vllm:", prefix))
    seen = planner.audit("vllm serve Qwen/Qwen3-8B", gpu="h100", metrics=path).observed
    assert (seen.engine, seen.requests, seen.input_tokens) == ("vllm", 100, 2000)
