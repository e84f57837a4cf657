import re
from pathlib import Path

import pytest

from planner import InputError
from planner.question.scenario import question_of
from planner.solve.explain.price_notes import price_notes

MODEL = "qwen3-8b"
SKY = """InstanceType,AcceleratorName,AcceleratorCount,Price,SpotPrice,Region
one,H200,1,4,2,east-1
eight,H200,8,28,,east-1
eight,H200,8,24,12,west-1
old,P100,1,1,1,east-1
"""
SERVICE = f'[[service]]\nmodel = "{MODEL}"\n'


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sky.csv").write_text(SKY)
    Path("own.csv").write_text("gpu,price,stock\nh100,2,32\nl40s,1,\n")
    Path("plans").mkdir()


def scenario(text, settings=""):
    Path("plans/s.toml").write_text(f"{settings}\n{SERVICE}{text}")
    return "plans/s.toml"


def offers(source=MODEL, **options):
    return {offer.gpu.name: offer for offer in question_of(source, options).offers}


def sizes(offer):
    return {instance.gpus: instance.usd_per_hour for instance in offer.instances}


def notes(source=MODEL, **options):
    question = question_of(source, options)
    return list(price_notes(question, question.offers))


def test_an_open_search_is_over_what_the_files_and_the_user_price():
    found = offers(prices="own.csv, sky.csv", price="b200=5")
    assert {n: o.price for n, o in found.items()} == {"h100": 2, "l40s": 1, "h200": 3, "b200": 5}
    assert sizes(found["h200"]) == {1: 4, 8: 24}
    assert sizes(found["h100"]) == {1: 2, 2: 4, 4: 8, 8: 16}
    assert found["h100"].stock == 32


def test_the_users_terms_override_the_files():
    found = offers(prices=[Path("own.csv"), "sky.csv"], price="h200=9", stock={"h100": 8})
    assert (sizes(found["h200"]), found["h100"].stock) == ({1: 9, 8: 72}, 8)


@pytest.mark.parametrize(
    ("price", "instances"),
    [(3.5, {1: 3.5, 2: 7, 4: 14, 8: 24}), (2.5, {1: 2.5, 2: 5, 4: 10, 8: 20})],
    ids=["dear", "cheap"],
)
def test_a_price_per_gpu_competes_with_instances_of_each_size(price, instances):
    Path("own.csv").write_text(f"gpu,price\nh200,{price}\n")
    offer = offers(prices="own.csv,sky.csv")["h200"]
    assert (offer.price, sizes(offer)) == (min(price, 3), instances)


def test_a_scenarios_file_is_beside_it_and_an_options_is_not():
    Path("plans/sky.csv").write_text(SKY.replace(",2,east", ",1,east"))
    file = scenario("", 'prices = "sky.csv"\nspot = true\nregion = "east"')
    assert sizes(offers(file)["h200"]) == {1: 1}
    assert sizes(offers(file, prices="sky.csv")["h200"]) == {1: 2}
    assert sizes(offers(file, spot=False)["h200"]) == {1: 4, 8: 28}


@pytest.mark.parametrize(
    ("terms", "options", "price"),
    [("price = 2", {}, 2), ("", {}, 4.47), ("", {"prices": "sky.csv", "region": "east"}, 3.5)],
)
def test_any_price_can_be_rented_in_whole_instances(terms, options, price):
    offer = offers(scenario(f"[gpu.h200]\ninstance_gpus = 8\n{terms}"), **options)["h200"]
    assert (offer.price, sizes(offer)) == (price, {8: pytest.approx(8 * price)})


def test_a_gpu_file_takes_cloud_prices_through_its_aliases(edited):
    mine = edited("hardware/l4.toml", '["L4"]', '["P100"]')
    assert sizes(offers(gpu=mine, prices="sky.csv")["mine"]) == {1: 1}


def test_owned_gpus_cost_the_catalogues_figure_unless_told():
    found = offers(owned="h200=16,h100=8", stock="h200=64", owned_price="h100=0")
    h200, h100 = found["h200"], found["h100"]
    assert (h200.price, h200.stock, h200.owned, h200.owned_price) == (4.47, 64, 16, 1.59)
    assert (h100.price, h100.stock, h100.owned, h100.owned_price) == (3.88, None, 8, 0)


@pytest.mark.parametrize("cost", [0, 0.5])
def test_what_cannot_be_rented_is_only_what_is_owned(cost):
    file = scenario(f"[gpu.h100]\n[gpu.h800]\nowned = 16\nowned_price = {cost}")
    offer = offers(file)["h800"]
    assert (offer.price, offer.stock, offer.owned, offer.owned_price) == (cost, 16, 16, cost)
    assert offers(owned="h800=16", owned_price={"h800": cost})["h800"] == offer


def test_notes_say_where_prices_came_from():
    assert notes(prices="sky.csv", spot=True, region="west") == [
        "Spot prices per GPU-hour from sky.csv, in west: H200 $1.50.",
        "Spot instances can be taken away at short notice, and their prices change.",
        "H200 is rented in whole instances: eight, 8 GPUs at $12.00 an hour in west-1.",
    ]
    assert "Skipped in sky.csv: 1 row of GPUs not in the catalogue (P100)." in notes(
        prices="sky.csv"
    )


def test_notes_say_what_is_owned():
    assert notes(prices="own.csv", owned="h100=8,h20=4", owned_price="h20=0") == [
        "Prices per GPU-hour from own.csv: H100 SXM $2.00, L40S $1.00.",
        "H100 SXM and L40S are rented in instances of 1, 2, 4 or 8 GPUs.",
        "In stock: 32 × H100 SXM and 4 × H20 96GB.",
        "Owned: 8 × H100 SXM at $1.55 per GPU-hour (the catalogue's cost of ownership); "
        "4 × H20 96GB at $0.00 per GPU-hour, and none to rent.",
    ]


def test_the_command_plans_at_a_files_spot_price(cli):
    Path("own.csv").write_text("gpu,price,spot\nh100,2,1.25\n")
    plan = cli(f"plan {MODEL} --rate 5 --prices own.csv --spot --json").json
    assert plan["cost_per_hour"] == 1.25 * plan["gpus"]
    assert "Spot prices per GPU-hour from own.csv: H100 SXM $1.25." in plan["assumptions"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--prices reservd", '--prices: unknown price basis "reservd". Did you mean "reserved"?'),
        ("--prices absent.csv", "absent.csv: cannot be read"),
        ("--prices reserved,own.csv", '--prices: "reserved" is a price basis'),
        ("--prices ,", "--prices: must not be empty"),
        ("--spot", "--spot: needs a price file"),
        ("--region east", "--region: needs a price file"),
        ("--prices own.csv --gpu h100,h200", "no price for h200 is in own.csv"),
        ("--stock h800=8", "no on-demand price is known for h800"),
        ("--stock 64", '--stock: "64" names no GPU. Write it like h200=64.'),
        ("--stock h200=1.5", "--stock: must be a whole number"),
        ("--owned h200=16 --stock h200=8", "--owned: 16 h200 are more than the stock of 8"),
        ("--owned h200=8 --gpu h100", "--owned: h200 is not among the GPUs to use"),
        ("--owned l4=8", "--owned: the cost of owning l4 is not known"),
        ("--owned-price h200=1", "--owned-price: needs the number of h200 that you own"),
        ("--owned h200=8 --owned-price h200=-1", "--owned-price: must be"),
    ],
)
def test_a_bad_option_is_named(cli, options, message):
    result = cli(f"plan {MODEL} {options}")
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("settings", "terms", "message"),
    [
        ("spot = true", "", "s.toml, spot: needs a price file"),
        ("prices = 3", "", "s.toml, prices: must be a price basis or"),
        ("", "owned = 9\nstock = 8", "s.toml, gpu, h200, owned: 9 h200 are more than"),
        ("", "instance_gpus = 3", "instance_gpus: an instance of h200 has 1, 2, 4 or 8 GPUs"),
        ('prices = "../sky.csv"', "instance_gpus = 4", "instances of 1 or 8 GPUs, not 4"),
    ],
)
def test_a_bad_key_is_named(settings, terms, message):
    with pytest.raises(InputError, match=re.escape(message)):
        offers(scenario(f"[gpu.h200]\n{terms}", settings))
