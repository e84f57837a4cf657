import pytest

import planner
from planner.spec import catalogue
from tests.api.solving import cheapest

L40S = {"gpu": "l40s", "gpus": 4}


def only_row(model, **options):
    (row,) = planner.capacity(model, **options).rows
    return row


@pytest.mark.parametrize(
    ("model", "gpus", "options"),
    [
        ("mixtral-8x7b", 4, {"gpu": "l40s", "speed": 20}),
        ("gpt-oss-120b", 4, {"gpu": "l40s", "speed": 20}),
        ("qwen3-8b", 4, {"gpu": "h100", "speed": 50, "ttft": 1, "role": "split", "weights": "fp8"}),
        ("qwen3-8b", 3, {"gpu": "h100", "speed": 30, "spares": 1, "weights": "bf16"}),
    ],
)
def test_each_row_agrees_with_plan(model, gpus, options):
    for row in planner.capacity(model, gpus=gpus, **options).rows:
        same = options | {"max_gpus": gpus, "weights": row.weight_dtype}
        plan = cheapest(model, users=row.users, **same)
        assert (plan.gpus, plan.speed, bool(plan.untested)) == (row.gpus, row.speed, row.untested)
        assert cheapest(model, users=row.users + 1, **same) is None
    assert planner.plan(model, maximize="users", **same).max_users == row.users
    assert row.tested_users == (0 if row.untested else row.users)
    assert cheapest(model, rate=row.rate, **same)
    assert cheapest(model, rate=row.rate * 1.011, **same) is None


@pytest.mark.parametrize(
    ("model", "options", "status", "fits"),
    [
        ("llama-3.1-405b", {"weights": "bf16"}, "does_not_fit", False),
        ("qwen3-8b", {"weights": "bf16", "speed": 5000}, "misses_target", True),
        ("qwen3-8b", {"weights": "bf16", "ttft": "1ms"}, "misses_target", True),
        ("deepseek-v4-flash", {}, "no_engine", False),
    ],
)
def test_a_row_with_no_users_says_why(model, options, status, fits):
    row = only_row(model, **L40S, **options)
    assert (row.status, row.fits, row.users, row.rate) == (status, fits, 0, 0)
    assert row.reason


def test_where_only_an_untested_layout_fits_the_row_says_so(cli):
    # The smallest tested prefill and decode pools on Hopper have two GPUs each.
    options = {"gpu": "h100", "gpus": 2, "role": "split", "weights": "bf16"}
    row = only_row("qwen3-30b-a3b", **options)
    assert (row.status, row.fits, row.users) == ("only_untested", True, 0)
    wide = only_row("qwen3-30b-a3b", layouts="all", **options)
    assert (wide.status, wide.untested, wide.tested_users) == ("serves", True, 0)
    line = "capacity qwen3-30b-a3b --gpu h100 --gpus 2 --role split --weights bf16"
    assert "needs --layouts all" in cli(line).stdout


def test_with_all_layouts_tested_users_are_those_of_the_default():
    asked = L40S | {"gpus": 8, "weights": "bf16"}
    wide = only_row("mixtral-8x7b", layouts="all", **asked)
    assert wide.untested
    assert wide.users > wide.tested_users == only_row("mixtral-8x7b", **asked).users


def test_one_model_that_refuses_an_option_leaves_the_others():
    rows = planner.capacity(
        ["mixtral-8x7b", "llama-3.1-8b"], input="60k", weights="int4", **L40S
    ).rows
    assert [row.status for row in rows] == ["refused", "serves"]


def test_a_gpu_needs_no_price_and_progress_is_told():
    gpu = next(name for name, gpu in catalogue.gpus().items() if "on-demand" not in gpu.prices)
    steps = []
    options = {"gpu": gpu, "gpus": 2, "weights": "bf16", "speed": 1}
    assert only_row("qwen3-8b", progress=lambda *step: steps.append(step), **options).users
    assert steps == [(0, 1), (1, 1)]


def test_the_report_marks_what_meets_the_demand_in_80_columns(cli):
    result = cli("capacity gpt-oss-120b llama-3.1-70b --gpu l40s --gpus 4 --users 50")
    lines = result.stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert [line.split()[1] for line in lines if line.startswith("  > ")] == ["gpt-oss-120b"]
    assert "20 tok/s for each user" in result.stdout
    assert cli("capacity gpt-oss-120b --gpu l40s --gpus 4 --rate 99").exit_code == 1


def test_the_highest_speed_has_a_plan_and_a_little_more_has_none():
    same = {"gpu": "h100", "max_gpus": 4, "users": 50}
    fastest = planner.plan("qwen3-32b", maximize="speed", **same)
    assert fastest.speed >= fastest.max_speed
    assert not planner.plan("qwen3-32b", speed=fastest.max_speed * 1.011, **same).pools


@pytest.mark.parametrize("aim", ["users", "speed"])
def test_maximizing_with_no_plan_says_why(aim):
    plan = planner.plan("llama-3.1-70b", gpu="l40s", max_gpus=1, maximize=aim)
    assert (plan.status, plan.max_users, plan.max_speed) == ("infeasible", None, None)
    assert "memory" in plan.conflict


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("capacity --gpu h100 --gpus 0", "--gpus"),
        ("capacity --gpu h100,h200 --gpus 2", "one GPU type"),
        ("capacity --gpu h1000 --gpus 2", "--gpu"),
        ("capacity --gpu h100 --gpus 2 --users 5 --rate 5", "not both"),
        ("capacity --gpu h100 --gpus 2 --role prefill", "no users"),
        ("capacity --gpu h100 --gpus 2 --tp 4", "more GPUs than"),
        ("capacity deepseek-chat --gpu h100 --gpus 2", "is a scenario"),
        ("plan qwen3-8b --maximize speed --speed 20", "leave out --speed"),
        ("plan qwen3-8b --maximize users", "needs a limit"),
        ("plan qwen3-8b --maximize users --max-gpus 2 --role prefill", "no users"),
    ],
)
def test_bad_input_is_refused(cli, line, message):
    result = cli(line)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_an_option_with_no_effect_is_refused():
    with pytest.raises(planner.InputError, match="no effect"):
        planner.capacity(budget=10, **L40S)
