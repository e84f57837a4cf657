from collections import Counter
from datetime import datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

import planner
from planner.spec import catalogue

DAY = ",".join(["1"] * 8 + ["40"] * 8 + ["0"] * 8)
ASK = "schedule qwen3-8b --gpu h100 --engine vllm"
TABLE = "hour,rate\n" + "".join(f"{hour},{hour + 1}\n" for hour in range(24))


def test_the_report_fits_80_columns_and_gives_the_jsons_cost(cli):
    page, answer = cli("schedule office-hours").stdout, cli("schedule office-hours --json").json
    assert max(map(len, page.splitlines())) <= 80
    assert f"${sum(hour['cost'] for hour in answer['hours']):,.0f} a day" in page
    assert [hour["rate"] for hour in answer["hours"]][9:12] == [85, 100, 95]


def test_plan_sizes_a_day_for_its_peak_and_says_so():
    plan = planner.plan("office-hours")
    assert plan.services[0].targets.rate == 100
    assert any("day's peak" in line for line in plan.assumptions)


def test_a_rate_overrides_a_scenarios_day():
    plan = planner.plan("office-hours", rate=7)
    assert plan.services[0].targets.rate == 7
    assert not any("day's peak" in line for line in plan.assumptions)


def test_a_table_may_have_clock_times_decimal_commas_and_any_order(tmp_path):
    rows = "".join(f"{hour:02}:00;{hour},5\n" for hour in reversed(range(24)))
    (path := tmp_path / "day.csv").write_text(f"Hour;Req/s\n{rows}")
    found = planner.schedule("qwen3-8b", gpu="h100", hourly=path)
    assert found.rates == tuple(hour + 0.5 for hour in range(24))


def test_a_type_with_no_reserved_price_is_only_rented_until_it_gets_one(edited):
    options = {"hourly": DAY, "gpu": "l40s", "engine": "vllm"}
    found = planner.schedule("qwen3-8b", **options)
    assert (found.purchases[0].reserved, found.peak_reserved) == (0, None)
    assert found.hours[20].cost == 0
    path = edited("scenarios/office-hours.toml", "[gpu.h100]", "[gpu.l40s]\nreserved_price = 0.01")
    (purchase,) = planner.schedule(path, ttft="9s", speed=5, **options).purchases
    assert (purchase.reserved_price, purchase.most_rented) == (0.01, 0)


def test_no_plan_at_the_peak_exits_1_with_plans_diagnosis(cli):
    result = cli(f"{ASK} --hourly {DAY} --max-gpus 1 --json")
    plan = planner.plan("qwen3-8b", gpu="h100", engine="vllm", rate=40, max_gpus=1)
    assert (result.exit_code, result.json["status"]) == (1, "infeasible")
    assert result.json["no_plan"]["reason"] == plan.reason
    assert "No plan" in cli(f"{ASK} --hourly {DAY} --max-gpus 1").stdout


def test_the_budget_that_the_diagnosis_advises_gives_a_schedule(cli):
    relaxations = cli(f"{ASK} --hourly {DAY} --budget 1 --json").json["no_plan"]["relaxations"]
    (budget,) = (own["value"] for own in relaxations if own["constraint"] == "budget")
    assert cli(f"{ASK} --hourly {DAY} --budget {budget}").exit_code == 0
    assert cli(f"{ASK} --hourly {DAY} --budget {budget * 0.98}").exit_code == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--hourly: is needed"),
        ("--hourly 1,2,3", "--hourly: needs 24 rates, one for each hour from midnight, not 3"),
        ("--hourly 5", "not 1"),
        (f"--hourly {DAY.replace('40', '-4', 1)}", "hour 8: must be at least 0"),
        (f"--hourly {DAY.replace('40', 'nan', 1)}", 'hour 8: "nan" is not a number'),
        (f"--hourly {','.join('0' * 24)}", "no demand in any hour"),
        ("--hourly absent.csv", "absent.csv: cannot be read"),
        (f"--hourly {DAY} --reserved-price 2", '--reserved-price: "2" names no GPU'),
        (f"--hourly {DAY} --reserved-price h100=0", "--reserved-price: must be above 0"),
        (f"--hourly {DAY} --reserved-price h200=2", "h200 is not among the GPUs"),
        (f"--hourly {DAY} --prices owned", "no price for renting"),
        ("--hourly office", "--hourly: shapes a daily total"),
        ("--hourly ofice --rate 5", 'Did you mean "office"'),
        ("--rate 2M/day", "--hourly: is needed"),
        (f"--hourly {DAY} --timezone Europe/Pariss", 'Did you mean "Europe/Paris"'),
        (f"--hourly {DAY} --weekend -1", "--weekend: must be at least 0"),
        (f"--hourly {DAY} --percentile 95", "--percentile: needs an SLO"),
    ],
)
def test_a_bad_option_is_named(cli, options, message):
    result = cli(f"{ASK} {options}")
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n5,6\n", "\n", "no row for hour 5"),
        ("\n5,6\n", "\n4,6\n", "hour 4 more than once"),
        ("\n5,6\n", "\n24,6\n", 'line 7, hour: "24" is not an hour'),
        ("\n5,6\n", "\n5,many\n", "line 7, rate"),
        ("rate", "load", 'no column "rate"'),
    ],
)
def test_a_bad_table_is_named(tmp_path, old, new, message):
    (path := tmp_path / "day.csv").write_text(TABLE.replace(old, new))
    with pytest.raises(planner.InputError, match=f"day.csv.*{message}"):
        planner.schedule("qwen3-8b", hourly=path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("output = 500", "rate = 5", "give hourly or rate, not both"),
        ("4, 3, 2,", "", "hourly: needs 24 rates"),
    ],
)
def test_a_bad_scenario_is_named(edited, old, new, message):
    with pytest.raises(planner.InputError, match=message):
        planner.schedule(edited("scenarios/office-hours.toml", old, new))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 5}, "these hours or --rate"),
        ({"users": 5}, "not for a schedule"),
        ({"gpu": "h800"}, "needs an hourly price"),
    ],
)
def test_what_a_schedule_cannot_do_is_refused(options, message):
    with pytest.raises(planner.InputError, match=message):
        planner.schedule("qwen3-8b", hourly=DAY, **options)


def test_nothing_is_reserved_at_a_listed_price_unless_that_is_asked_for():
    sold = (pair for cloud in catalogue.clouds().values() for pair in cloud.instances.items())
    name, instance = next((n, i) for n, i in sold if i.reserved_price and not i.by_reservation)
    asked = {"hourly": [0.1] * 24, "gpu": name}
    assert planner.schedule("qwen3-8b", **asked).purchases[0].reserved == 0
    reserved = planner.schedule("qwen3-8b", prices="reserved", **asked)
    assert reserved.cost_per_day == pytest.approx(24 * instance.reserved_price)


def test_office_hours_keep_the_days_total_and_the_weekend_is_a_share_of_it(cli):
    ask = f"{ASK} --conversations 86400/day --turns 3 --hourly office --weekend 0.2"
    found = cli(f"{ask} --timezone europe/paris --json").json
    assert sum(found["rates"]) * 3600 == pytest.approx(3 * 86400)
    assert found["weekend_rates"] == pytest.approx([0.2 * rate for rate in found["rates"]])
    days = [sum(hour["cost"] for hour in found[key]) for key in ("hours", "weekend_hours")]
    assert found["cost_per_month"] == pytest.approx((5 * days[0] + 2 * days[1]) / 168 * 730)
    assert found["timezone"] == "Europe/Paris"
    assert "from 09:00 to 17:00" in " ".join(cli(ask).stdout.split())


def test_a_months_total_includes_its_weekends():
    found = planner.schedule("qwen3-8b", gpu="h100", rate="9M/month", hourly="office", weekend=0.2)
    week = (5 * sum(found.rates) + 2 * sum(found.weekend_rates)) * 3600
    assert week / 168 * 730 == pytest.approx(9e6)


def test_the_demand_that_the_diagnosis_advises_gives_a_schedule():
    asked = {"gpu": "h100", "max_gpus": 2, "rate": "1M/day", "hourly": "office", "weekend": 3}
    relaxations = planner.schedule("qwen3-8b", **asked).no_plan.relaxations
    (advice,) = (own.advice for own in relaxations if own.constraint == "demand")
    assert planner.schedule("qwen3-8b", **asked | advice.changes).status == "optimal"


def test_no_machine_is_given_back_as_the_load_rises():
    asked = {"cloud": "lambda", "gpu": "h100", "rate": "2M/day", "hourly": "office", "speed": 30}
    hours = sorted(planner.schedule("llama-3.1-8b", **asked).hours, key=lambda hour: hour.rate)
    held = [Counter({line.kind: line.rented for line in hour.instances}) for hour in hours]
    assert held[0] < held[-1] and all(less <= more for less, more in pairwise(held))


def test_the_support_desks_busiest_hour_passes_replay_with_a_machine_lost(cli, tmp_path):
    (saved := tmp_path / "day.json").write_text(cli("schedule support-desk --json").stdout)
    launch = planner.launch(peak := planner.load_plan(saved))
    fullest = max(Counter(command.node for command in launch.commands).values())
    assert fullest <= peak.lead.spare_replicas
    for seed in (0, 1):
        replayed = planner.replay(saved, seed=seed)
        assert (replayed.percentile, replayed.passes) == (95, True)
        assert replayed.ttft_ms.judged <= 1500


def log(tmp_path, start, counts):
    """So many requests in each hour from `start`, evenly spaced, and one that closes the last."""
    times = [start + timedelta(hours=h + i / n) for h, n in enumerate(counts) for i in range(n)]
    times.append(start + timedelta(hours=len(counts)))
    rows = "".join(f"{time:%Y-%m-%d %H:%M:%S},900,100\n" for time in times)
    (path := tmp_path / "log.csv").write_text(f"TIMESTAMP,ContextTokens,GeneratedTokens\n{rows}")
    return path


def test_each_hour_of_a_trace_takes_its_busiest_day_times_the_scale(tmp_path):
    counts = [36] * 48
    # From 06:00: 09:00 is busier on the first day, and 02:00 on the last.
    counts[3], counts[27], counts[44] = 360, 180, 72
    path = log(tmp_path, datetime(2026, 3, 2, 6), counts)
    found = planner.schedule("qwen3-8b", gpu="h100", trace=path, scale=100)
    assert found.rates == pytest.approx([{9: 10, 2: 2}.get(hour, 1) for hour in range(24)])
    assert found.service.workload.input == 900
    assert [line for line in found.assumptions if "log.csv" in line] == [
        "Lengths are the means of log.csv, in every hour."
    ]


def test_a_logs_weekend_is_counted_apart_on_its_own_clock(tmp_path):
    # The sixth of March 2026 is a Friday.
    path = log(tmp_path, datetime(2026, 3, 6), [72] * 24 + [18] * 24)
    path.write_text(path.read_text().replace(",900,", "+02:00,900,"))
    found = planner.schedule("qwen3-8b", gpu="h100", trace=path, scale=100)
    assert (found.rates, found.weekend_rates) == ((2,) * 24, (0.5,) * 24)
    assert ZoneInfo(found.timezone).utcoffset(datetime(2026, 3, 6)) == timedelta(hours=2)
    assert planner.schedule("qwen3-8b", gpu="h100", trace=path, weekend=1).weekend_rates == ()


def test_an_hour_that_was_silent_in_the_log_keeps_a_replica(tmp_path):
    path = log(tmp_path, datetime(2026, 3, 2), [36] * 3 + [0] + [36] * 20)
    assert planner.schedule("qwen3-8b", gpu="h100", trace=path).hours[3].pools[0].replicas == 1


@pytest.mark.parametrize(("mark", "busiest"), [("Z", 9), ("+01:00", 8), ("", 14)])
def test_a_logs_hours_are_converted_to_the_zone_if_it_names_its_own(tmp_path, mark, busiest):
    path = log(tmp_path, datetime(2026, 1, 5), [36] * 14 + [360] + [36] * 9)
    path.write_text(path.read_text().replace(",900,", f"{mark},900,"))
    found = planner.schedule("qwen3-8b", gpu="h100", trace=path, timezone="America/New_York")
    assert found.rates.index(max(found.rates)) == busiest


def test_a_burst_in_a_traces_first_seconds_is_not_that_hours_rate(tmp_path):
    path = log(tmp_path, datetime(2026, 3, 2, 5, 59, 59), [36] * 25)
    found = planner.schedule("qwen3-8b", gpu="h100", trace=path)
    assert max(found.rates) == pytest.approx(0.01, rel=0.01)


def test_a_trace_of_less_than_a_day_is_refused_at_any_scale(tmp_path):
    path = log(tmp_path, datetime(2026, 3, 2), [36] * 12)
    with pytest.raises(planner.InputError, match=r"log\.csv: covers 12 hours"):
        planner.schedule("qwen3-8b", trace=path, scale=0.1)
