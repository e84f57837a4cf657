"""Expected figures are the worked cases of the roofline article."""

import pytest

import planner

POINTS = "scenarios/roofline-points.csv"
ARTICLE = {"active_parameters": 37e9}
H20 = {"gpu": "h20", "context": 4096, "positions": 3, "accepted": 1.85, "kv": "fp8"}
ASCEND = {"gpu": "ascend-910c", "context": 4096, "positions": 2, "accepted": 1.7}
H800 = {"gpu": "h800", "batch": 96, "context": 4989, "kv": "fp8"}
GB200 = {"gpu": "gb200", "batch": 128, "context": 3000, "kv": "fp8", "weights": "fp4"}


def roofline(**options):
    return planner.roofline("deepseek-v3", **ARTICLE | options)


@pytest.mark.parametrize("constants", [ARTICLE, {"active_parameters": None}], ids=["its", "ours"])
@pytest.mark.parametrize(
    ("point", "expected"),
    [
        (H800, (4.797, 16.068, 3.193, 1850)),
        (H20 | {"batch": 32}, (30.638, 12.704, 1.419, 598)),
        (H20 | {"batch": 48}, (45.958, 14.431, 2.129, 598)),
        (GB200 | {"dispatch_scale": 0.25}, (1.139, 3.999, 0.237, 9911)),
        (ASCEND | {"batch": 96}, (12.060, 28.833, 3.258, 1753)),
        (ASCEND | {"batch": 8}, (1.005, 13.002, 0.272, 324)),
    ],
)
def test_the_table(point, expected, constants):
    r = roofline(**point, **constants)
    ours = (r.compute_ms, r.memory_ms, r.network_ms, r.tokens_per_s_per_gpu)
    assert ours == pytest.approx(expected, rel=0.003 if constants is ARTICLE else 0.01)
    assert r.tpot_ms == pytest.approx(1000 * point["batch"] / r.tokens_per_s_per_gpu)


def test_the_gate_fails_on_the_worst_row_of_a_platform():
    score = planner.score_roofline("deepseek-v3", POINTS, **ARTICLE)
    worst = {platform.gpu: platform.worst_error for platform in score.platforms}
    assert score.eta == pytest.approx(0.30965, rel=0.001)
    assert worst == pytest.approx({"h20": -0.162, "gb200": -0.02, "ascend-910c": -0.398}, abs=0.002)
    assert [platform.passes for platform in score.platforms] == [True, True, False]
    assert not score.passes
    assert score.rows[-1].margin_points == pytest.approx(-7.96, abs=0.02)


@pytest.mark.parametrize(("batch", "eta", "worst"), [(80, 0.3522, 0.315), (128, 0.2564, 0.501)])
def test_another_h800_batch_moves_everything(edited, batch, eta, worst):
    points = edited(POINTS, "h800,96", f"h800,{batch}", name="points.csv")
    score = planner.score_roofline("deepseek-v3", points, **ARTICLE)
    assert score.eta == pytest.approx(eta, rel=0.002)
    assert max(abs(p.worst_error) for p in score.platforms) == pytest.approx(worst, abs=0.002)


def test_prefill_fitted_on_h800_predicts_602_on_h20():
    prefill = {"role": "prefill", "batch": 4, "context": 4096}
    anchor = "gpu=h800,batch=4,context=4096,measured=4026"
    fitted = roofline(gpu="h20", anchor=anchor, **prefill)
    assert (fitted.eta, fitted.tokens_per_s_per_gpu) == pytest.approx((0.1713, 602), rel=0.002)
    assert roofline(gpu="h20", **prefill).tokens_per_s_per_gpu == pytest.approx(602, rel=0.002)


def test_an_anchor_at_the_point_itself_is_met_exactly():
    assert roofline(**H800, anchor=2000).tokens_per_s_per_gpu == pytest.approx(2000)


@pytest.mark.parametrize(("weight_bytes", "predicted"), [("23GB", 8689), ("37GB", 6280)])
def test_heavier_weights_on_gb200(weight_bytes, predicted):
    answer = roofline(**GB200, weight_bytes=weight_bytes)
    assert answer.tokens_per_s_per_gpu == pytest.approx(predicted, rel=0.002)


def test_distinct_experts_read_all_that_a_gpu_holds_at_a_large_batch():
    more = roofline(**H800, distinct_experts=16).memory_ms - roofline(**H800).memory_ms
    assert more / 1000 * 3352e9 == pytest.approx(58 * (16 - 8) * 3 * 7168 * 2048)


def test_remote_traffic_and_latency_add_to_the_network_time():
    answer = roofline(**H800, remote_share=0.5, link_latency="40us")
    expected = 58 * 40e-6 + 96 * 13.304e6 * (0.5 / 400e9 + 0.5 / 100e9)
    assert answer.network_ms == pytest.approx(expected * 1000, rel=0.001)


def test_a_misspelt_column_is_not_passed_over(edited):
    with pytest.raises(planner.InputError, match='Did you mean "positions"'):
        planner.score_roofline("deepseek-v3", edited(POINTS, "positions", "position", name="p.csv"))


def test_the_dtype_columns_of_our_own_output_are_read_and_others_are_listed(cli, edited):
    names = (
        "kv,weights,dispatch_scale,measured",
        "kv_dtype,weight_dtype,dispatch_scale,measured,by",
    )
    points = edited(POINTS, *names, name="p.csv")
    score = planner.score_roofline("deepseek-v3", points, **ARTICLE)
    assert score.eta == pytest.approx(0.30965, rel=0.001)
    assert "Columns that were not read: by." in score.assumptions
    assert "gb200 fp4 fp8" in " ".join(
        cli(f"roofline deepseek-v3 --points {points}").stdout.split()
    )


def test_a_gpu_reads_at_least_one_whole_expert():
    less = roofline(**H800).memory_ms - roofline(**H800, distinct_experts=4096).memory_ms
    assert less / 1000 * 3352e9 == pytest.approx(58 * (8 - 1) * 3 * 7168 * 2048)


@pytest.mark.parametrize("zero", [0, "0", "0us", "0.0 ms"])
def test_a_link_latency_of_zero_is_the_default(zero):
    assert roofline(**H800, link_latency=zero).network_ms == pytest.approx(3.193, rel=0.003)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distinct_experts": 4096, "active_parameters": "1B"}, "at least the 20.4 B"),
        ({"link_latency": "40"}, 'Write "40us"'),
        ({"link_latency": "0.5"}, "has no unit"),
        ({"role": "prefill", "positions": 3, "accepted": 2}, "prefill verifies no drafts"),
        ({"anchor": "gpu=h20,batch=1,context=9m,measured=1"}, "takes at most"),
    ],
)
def test_a_point_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(planner.InputError, match=message):
        roofline(**H800, **options)


def test_a_row_beyond_the_models_context_is_refused(edited):
    with pytest.raises(planner.InputError, match=r"h800 at batch 96, context: .* at most"):
        planner.score_roofline("deepseek-v3", edited(POINTS, "4989", "4989000", name="p.csv"))


def test_a_speed_per_user_given_as_a_throughput_is_questioned(edited):
    assert "per user" in roofline(**H800, anchor=20).caution
    assert planner.score_roofline("deepseek-v3", edited(POINTS, "1850", "20", name="p.csv")).caution
    assert roofline(**H800, anchor=1850).caution is None
