"""Clouds by name: their instances, their prices and their terms."""

import csv

import pytest

import planner
from planner.question.scenario import question_of
from planner.spec import catalogue

SMALL = {"model": "qwen3-8b", "speed": 30, "rate": 1}


def lines(plan):
    return {(rental.cloud, rental.kind): rental.count for rental in plan.rentals}


def test_the_table_has_the_figures_of_its_source(shared_data):
    with (shared_data / "instances/instances.csv").open(encoding="utf-8") as file:
        rows = {(row["cloud"], row["instance"]): row for row in csv.DictReader(file)}
    shipped = [(c.name, *pair) for c in catalogue.clouds().values() for pair in c.instances.items()]
    assert len(shipped) > 150
    for cloud, name, instance in shipped:
        row = rows[cloud, name]
        prices = [row[key] and float(row[key]) for key in ("usd_per_hour", "usd_per_hour_1y")]
        assert (instance.gpu, instance.gpus) == (row["gpu"], int(row["gpus"]))
        assert [instance.price or "", instance.reserved_price or ""] == prices
        assert instance.by_reservation == (row["how_sold"] != "on-demand")
        assert instance.fabric in (None, row["fabric"].removeprefix("gpudirect-"))


def test_every_priced_instance_is_dated_and_of_a_known_gpu():
    for cloud in catalogue.clouds().values():
        assert cloud.sources
        for instance in cloud.instances.values():
            assert instance.gpu in catalogue.gpus()
            assert instance.date or not (instance.price or instance.reserved_price)


def test_the_bill_is_that_of_the_clouds_instances():
    # AWS lists p5.4xlarge, one H100, at $6.88, and p5.48xlarge, eight, at $55.04.
    one = planner.plan(cloud="aws", gpu="h100", **SMALL)
    assert (lines(one), one.cost_per_hour) == ({("aws", "p5.4xlarge"): 1}, 6.88)
    two = planner.plan("llama-3.1-70b", cloud="aws", gpu="h100", rate=0.1)
    assert (lines(two), two.cost_per_hour) == ({("aws", "p5.48xlarge"): 1}, 55.04)


def test_an_instance_names_its_cloud_and_is_the_only_size():
    plan = planner.plan(gpu="p5.48xlarge", **SMALL)
    assert (plan.gpus, lines(plan)) == (1, {("aws", "p5.48xlarge"): 1})


def test_a_what_if_varies_instances():
    cases = planner.whatif(vary={"gpu": ["p5.48xlarge", "p5.4xlarge"]}, **SMALL).cases
    assert [case.cost_per_hour for case in cases] == [55.04, 6.88]


def test_a_price_keeps_the_instances():
    plan = planner.plan(gpu="p5.48xlarge", price="h100=2", **SMALL)
    assert (lines(plan), plan.cost_per_hour) == ({("aws", "p5.48xlarge"): 1}, 16)


@pytest.mark.parametrize("mix", [None, True])
def test_a_service_stays_within_one_of_several_clouds(mix):
    asked = {"model": "qwen3-32b", "speed": 30, "rate": 9, "gpu": "h100,h200", "mix": mix}
    each = [planner.plan(cloud=cloud, **asked) for cloud in ("aws", "nebius", "coreweave")]
    either = planner.plan(cloud="aws,nebius,coreweave", **asked)
    assert len({rental.cloud for rental in either.rentals}) == 1
    assert either.cost_per_hour == pytest.approx(min(plan.cost_per_hour for plan in each))


def test_nothing_crosses_machines_on_a_cloud_with_no_fabric():
    asked = {"model": "llama-3.1-405b", "gpu": "h100", "rate": 0.1}
    assert planner.plan(cloud="runpod", **asked).conflict == ("memory",)
    assert planner.plan(cloud="nebius", **asked).gpus == 16


def test_a_rack_enters_only_when_named_and_then_with_its_minimum():
    with pytest.raises(planner.InputError, match=r"name the instance: --gpu p6e-gb200\.36xlarge"):
        planner.plan(cloud="aws", gpu="gb200", **SMALL)
    free = planner.plan(
        cloud="aws", price="gb200=0.001", **SMALL | {"gpu": "h100,p6e-gb200.36xlarge"}
    )
    # Capacity blocks have 36 or 72 GPUs, four to an instance.
    assert lines(free) == {("aws", "p6e-gb200.36xlarge"): 9}
    assert "gb200" not in {
        pool.gpu for pool in planner.frontier("qwen3-8b", cloud="aws").points[-1].pools
    }


@pytest.mark.parametrize("cloud", catalogue.clouds())
def test_an_open_search_takes_nothing_that_needs_a_contract(cloud):
    offers = question_of("qwen3-8b", {"cloud": cloud}).offers
    assert not {"gb200", "gb300"} & {offer.gpu.name for offer in offers}
    assert not any(instance.terms for offer in offers for instance in offer.instances)


def test_the_first_screen_gives_the_terms_of_a_named_instance(cli):
    screen = cli("plan qwen3-8b --rate 1 --gpu gb200-4x").stdout.split("next")[0]
    assert "at least 18 instances" in screen
    assert "the smallest that holds it has 72 GPUs" in screen


def test_owned_gpus_that_the_cloud_does_not_sell_are_called_owned():
    plan = planner.plan(cloud="aws", owned="mi300x=8", **SMALL)
    assert [rental.kind for rental in plan.rentals] == ["owned"]


def test_a_reserved_price_is_that_of_the_source_or_the_user(tmp_path):
    (prices := tmp_path / "own.csv").write_text("gpu,price\nh100,4\n")
    day = {"model": "qwen3-8b", "gpu": "h100", "speed": 30, "hourly": [1] * 24}

    def hourly(**source):
        return planner.schedule(**day, **source).cost_per_day / 24

    listed = catalogue.gpus()["h100"].prices
    assert hourly() == pytest.approx(listed["on-demand"].usd_per_hour)
    assert hourly(prices="reserved") == pytest.approx(listed["reserved"].usd_per_hour)
    assert hourly(prices=prices) == pytest.approx(4)
    assert hourly(prices=prices, reserved_price="h100=3") == pytest.approx(3)
    assert hourly(cloud="aws") == pytest.approx(6.88)
    # Google lists a3-highgpu-8g at $61.38 with a year's commitment.
    assert hourly(cloud="gcp", prices="reserved") == pytest.approx(61.38, abs=0.01)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cloud awz", 'unknown cloud "awz". Did you mean "aws"'),
        ("--cloud gcp --gpu p5.48xlarge", "p5.48xlarge is sold by AWS"),
        ("--cloud aws --spot", "the table of AWS has no spot prices"),
        ("--cloud aws --gpu mi300x", "no mi300x instance of AWS is known"),
        ("--cloud aws --price p5.48xlarge=30", "For p5.48xlarge, name h100"),
    ],
)
def test_a_slip_is_named(cli, flags, message):
    result = cli(f"plan qwen3-8b {flags}")
    assert result.exit_code == 2
    assert message in " ".join(result.stderr.split())


def test_list_and_show_name_the_clouds_and_their_instances(cli):
    assert all(name in cli("list").stdout for name in catalogue.clouds())
    assert "p5.48xlarge" in cli("show aws").stdout
