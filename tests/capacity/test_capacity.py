import shlex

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
        ("capacity --people 30", "Or give --budget"),
        ("capacity --gpu h100 --gpus 2 --cloud aws", "Add --budget"),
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
        planner.capacity(power=10, **L40S)


def as_plan(cli, answer, row):
    """What the report's command gives for a row."""
    names = {"MODEL": row.model, "W": row.weight_dtype}
    words = [names.get(word, word) for word in answer.asked.arguments]
    return cli(f"plan {shlex.join(words)} --json").json


def test_people_on_given_gpus_are_the_most_that_plan_serves(cli):
    answer = planner.capacity(["gpt-oss-120b", "llama-3.1-70b"], people=50, **L40S)
    served = [row for row in answer.rows if row.status == "serves"]
    assert {row.meets for row in served} == {True, False}
    for row in served:
        plan = as_plan(cli, answer, row)
        assert (plan["max_people"], plan["gpus"]) == (row.people, row.gpus)
        assert row.meets == (row.people >= 50)
    assert not any(row.meets for row in answer.rows if row not in served)


def test_conversations_are_met_by_their_requests():
    asked = {"weights": "bf16", "turns": 4, **L40S}
    a_day = only_row("qwen3-8b", **asked).rate * 86_400 / 4
    for share in (0.95, 1.05):
        row = only_row("qwen3-8b", conversations=f"{a_day * share:.0f}/day", **asked)
        assert row.meets == (share < 1)


def test_given_gpus_fill_machines_so_a_spare_takes_a_whole_one():
    asked = {"gpu": "h100", "weights": "bf16", "speed": 30}
    alone = only_row("qwen3-8b", gpus=8, spares=1, **asked)
    assert (alone.users, alone.reason) == (0, "has no machine to spare")
    # Of machines of 8 and 8, or of 8 and 4, the larger may be lost.
    for gpus, left in [(16, 8), (12, 4)]:
        row = only_row("qwen3-8b", gpus=gpus, spares=1, **asked)
        assert row.users == only_row("qwen3-8b", gpus=left, **asked).users


@pytest.mark.parametrize(
    "options", [{"people": 30, "gpu": "l40s,mi300x"}, {"gpu": "l40s,h200", "cloud": "aws"}]
)
def test_each_row_within_a_budget_is_what_plan_gives(cli, options):
    answer = planner.capacity(["gpt-oss-20b", "deepseek-v3"], budget="3000/month", **options)
    small, large, _ = answer.rows
    plan = as_plan(cli, answer, small)
    assert small.cost_per_month == plan["cost_per_month"] <= 3000
    assert [line.model_dump() for line in small.rentals] == plan["rentals"]
    assert all(line.is_instance for line in small.rentals)
    assert (small.users, small.speed) == (plan["max_users"], plan["speed"])
    assert (large.status, large.weight_dtype) == ("over_budget", "fp8")
    same = {"weights": "fp8", "speed": 20, **options} | (
        {} if "people" in options else {"users": 1}
    )
    assert cheapest("deepseek-v3", **same).cost_per_month == large.cost_per_month > 3000


@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        ({"gpu": "h100", "speed": 5000}, "misses_target", "reaches only"),
        ({"gpu": "l4", "gpus": 2}, "does_not_fit", "GiB of weights"),
        ({"gpu": "h100", "gpus": 2, "people": 9000}, "misses_target", "needs more GPUs"),
        ({"gpu": "h100", "price": "h100=1000"}, "over_budget", "$730,000 a month"),
    ],
)
def test_a_row_that_a_budget_does_not_serve_says_what_is_in_the_way(options, status, said):
    row = only_row("qwen3-32b", **{"weights": "bf16", "budget": 100, "people": 1} | options)
    assert (row.status, row.meets, said in row.reason) == (status, False, True)


@pytest.mark.parametrize("demand", ["--people 30", ""])
def test_a_budgets_report_has_the_bills_and_the_command_in_80_columns(cli, demand):
    result = cli(f"capacity kimi-k2.5 gpt-oss-20b --budget 3000/month {demand}")
    lines = result.stdout.splitlines()
    assert max(map(len, lines)) <= 80
    first, *others = (line for line in lines if " fp4 " in line or " int4 " in line)
    assert "gpt-oss-20b" in first
    assert all("over" in line and "$" in line and "×" in line for line in others)
    assert "planner plan MODEL" in result.stdout
    assert cli(f"capacity kimi-k2.5 --gpu h200 --budget 3000/month {demand}").exit_code == 1
