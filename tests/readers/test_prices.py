import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planner import InputError
from planner.readers.prices import read_prices
from planner.spec import catalogue

SKY = "InstanceType,AcceleratorName,AcceleratorCount,Price,SpotPrice,Region\n"


def read(*paths, **how):
    return read_prices({path.name: path for path in paths}, catalogue.gpus().values(), **how)


def table(prices):
    return {
        gpu: {size: listing.usd_per_hour for size, listing in sizes.items()}
        for gpu, sizes in prices.cheapest.items()
    }


@pytest.fixture
def csv(tmp_path):
    def write(text, name="prices.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def sample(shared_data):
    return lambda cloud: shared_data / "samples" / f"skypilot_{cloud}.csv"


def test_aws_on_demand(sample):
    assert table(read(sample("aws"))) == {
        "a10g": {1: 1.624, 8: 16.288},
        "a100-40gb": {8: 21.95764},
        "a100": {8: 27.44705},
        "h100": {8: 55.04},
    }


def test_aws_spot_is_the_cheapest_zone_of_the_region(sample):
    assert table(read(sample("aws"), spot=True))["h100"] == {8: 10.2397}
    assert table(read(sample("aws"), spot=True, regions=("ap-south-1",)))["h100"] == {8: 18.8933}


def test_lambda(sample):
    prices = read(sample("lambda"))
    assert table(prices) == {
        "h100": {8: 31.92},
        "b200": {1: 6.99, 2: 13.78, 8: 53.52},
        "gh200": {1: 2.29},
        "rtx-a6000": {1: 1.09, 2: 2.18, 4: 4.36},
        "v100": {8: 6.32},
    }


def test_runpods_pcie_a100_does_not_price_the_sxm_card(sample):
    assert table(read(sample("runpod"), sample("aws")))["a100"] == {8: 27.44705}


@pytest.mark.parametrize(
    ("instance", "accelerator", "gpu"),
    [
        ("p4d.24xlarge", "A100", "a100-40gb"),
        ("gpu_1x_a100_sxm4", "A100", "a100-40gb"),
        ("gpu_1x_a100", "A100", None),
        ("1x-A100_PCIE-32-65536", "A100", None),
        ("gpu_8x_a100_80gb_sxm4", "A100-80GB", "a100"),
        ("1x_A100-80GB-SXM_SECURE", "A100-80GB-SXM", "a100"),
        ("gpu_1x_h100_pcie", "H100", "h100-pcie"),
        ("gpu_1x_h100_sxm5", "H100", "h100"),
        ("1x_H100_SECURE", "H100", "h100-pcie"),
        ("1x_H100-SXM_SECURE", "H100-SXM", "h100"),
        ("1x_H100-NVL_SECURE", "H100-NVL", "h100-nvl"),
        ("1x-H100_NVL-32-65536", "H100", None),
        ("Standard_NC40ads_H100_v5", "H100", None),
        ("somebody_H100", "H100", None),
        ("1x-H200_NVL-32-65536", "H200", None),
        ("gpu_1x_gh200", "GH200", "gh200"),
        ("gpu_1x_a10", "A10", None),
        ("1x_L40_SECURE", "L40", None),
        ("1x_RTXPRO6000-WK_SECURE", "RTXPRO6000-WK", None),
    ],
)
def test_a_cloud_name_never_gets_another_cards_figures(csv, instance, accelerator, gpu):
    prices = read(csv(f"{SKY}{instance},{accelerator},1,2,,r\nsmall,L4,1,1,,r\n"))
    assert prices.cheapest.keys() - {"l4"} == ({gpu} if gpu else set())


def test_skipped_rows_are_counted_by_cause(csv):
    rows = """cpu,,,0.2,,r
a,L4,1.0,0.9,,r
b,L4,1.0,0.8,,r
c,L4,0.25,0.1,,r
d,L4,3.0,0.3,,r
e,L4,16.0,0.3,,r
f,L4,2.0,,,r
g,L4,2.0,0.00,,r
,L4,4,0.5,,r
h,P4,1,0.1,,r
"""
    prices = read(csv(SKY + rows))
    assert table(prices) == {"l4": {1: 0.8}}
    assert prices.skipped().split("; ") == [
        "1 row with a fraction of a GPU (L4)",
        "2 rows of sizes that do not tile a node (16 × L4 and 3 × L4)",
        "2 rows with no price (L4)",
        "1 row pricing a GPU without its machine (L4)",
        "1 row of GPUs not in the catalogue (P4)",
    ]


@pytest.mark.parametrize(
    ("regions", "price"),
    [((), 1), (("US-East-1",), 3), (("us-east",), 2), (("us-east-1", "eu"), 1), (("TX",), 4)],
)
def test_a_region_is_whole_words_of_its_name(csv, regions, price):
    rows = 'a,L4,1,3,,us-east-1\na,L4,1,2,,us-east-10\na,L4,1,1,,eu-west-1\na,L4,1,4,,"Waco, TX"'
    assert table(read(csv(SKY + rows), regions=regions)) == {"l4": {1: price}}


def test_a_catalogue_of_several_megabytes_is_read(csv):
    info = "\"{'Gpus': [{'Name': 'L4', 'Count': 1}], " + "'Pad': 0, " * 20 + '}"'
    rows = [f"m{n}.large,,,0.1,0.05,r{n % 30},{'x' * 80}" for n in range(45_000)]
    rows += [f"g{n % 50},L4,1.0,{9 - n / 1000:.4f},0.5,r{n % 30},{info}" for n in range(5000)]
    path = csv(SKY.replace("\n", ",GpuInfo\n") + "\n".join(rows))
    assert path.stat().st_size > 6e6
    assert table(read(path)) == {"l4": {1: 4.001}}


@pytest.mark.parametrize(
    "text",
    [
        "gpu,price\nh100,2.5\n",
        "GPU Type,$/GPU-hr\nNVIDIA H100 SXM,$2.50\n",
        'Our prices\n\nAccelerator;Price (USD per hour)\nH100;"2,50 $"\n',
        "usd_per_hour\tcard\n2.5/hr\th100-sxm5\n",
        "gpu,OnDemandPrice\nh100,3\nh100,2.5\n",
    ],
)
def test_a_users_list_as_people_write_it(csv, text):
    assert table(read(csv(text))) == {"h100": {None: 2.5}}


def test_a_users_names_mean_what_the_gpu_option_means(csv):
    prices = read(csv("gpu,price\nA100,2\nA100 40GB,1\nH100 PCIe,3\nH100 CNX,4\n"))
    assert table(prices) == {"a100": {None: 2}, "a100-40gb": {None: 1}, "h100-pcie": {None: 3}}


def test_optional_columns(csv):
    path = csv(
        "GPU,Price,Spot price,In stock,GPUs per instance,Vendor\n"
        "h100,2.5,1.5,64,8,x\nh200,3,n/a,,,y\nl4,,0.2,,,z\n"
    )
    assert table(read(path)) == {"h100": {8: 20}, "h200": {None: 3}}
    spot = read(path, spot=True)
    assert (table(spot), spot.stock) == ({"h100": {8: 12}, "l4": {None: 0.2}}, {"h100": 64})
    assert spot.skipped() == '1 row with no spot price (h200); the column "vendor"'


@pytest.mark.parametrize(
    ("text", "how", "message"),
    [
        ("gpu,price per month\nh100,900", {}, 'prices.csv: has no column "price"'),
        ("gpu,price (€)\nh100,2", {}, 'has no column "price"'),
        ("gpu,price per instance\nh100,20", {}, 'has no column "price"'),
        ("gpu,price\nh100,€2", {}, "line 2, price: "),
        ("gpu;price\nh100;$1,105", {}, "line 2, price: .* a decimal or a thousands mark"),
        ('gpu,price\n"p\n100",2', {}, r"\(p 100\)"),
        ("gpu,price\nh100,0", {}, "line 2, price: must be above 0"),
        ("gpu,price,stock\nh100,2,8\nh100,3,16", {}, "h100 has a stock of 8 and of 16"),
        ("gpu,price\np100,2", {}, r"no row gives a price .* \(p100\)"),
        ("gpu,price\nh100,2", {"spot": True}, "no row gives a spot price"),
        ("gpu,price\nh100,2", {"regions": ("us",)}, "region: applies to SkyPilot's files"),
        (SKY + "a,L4,1,2,,us-east-1", {"regions": ("us-eest-1",)}, 'Did you mean "us-east-1"'),
        (SKY + "cpu,,,1,,r\na,L4,1,cheap,,r", {}, 'line 3, price: "cheap" is not a number'),
        (SKY + "a,L4,-1,2,,r", {}, "line 2, acceleratorcount"),
        ("AcceleratorName,AcceleratorCount,Price\nL4,1,2", {}, 'no column "instancetype"'),
    ],
)
def test_a_fault_is_named_with_its_place(csv, text, how, message):
    with pytest.raises(InputError, match=message):
        read(csv(text), **how)


CELLS = st.one_of(
    st.sampled_from(["", "h100", "L4", "1", "8.0", "0.5", "2,5", "1e999", "nan", "1e-9", "$", '"']),
    st.text(max_size=4),
)
ROWS = st.lists(st.lists(CELLS, max_size=6).map(",".join), max_size=3)
FILES = [("gpu,price,spot,stock,instance_gpus\n", "l4,1,1"), (SKY, "a,L4,1,1,1,r")]


@settings(max_examples=300)
@given(st.sampled_from(FILES), ROWS, st.integers(0, 5), CELLS, st.booleans())
def test_any_file_gives_sound_prices_or_an_input_error(tmp_path, file, rows, column, cell, spot):
    header, good = file
    spoilt = good.split(",")
    spoilt[column : column + 1] = [cell]
    path = tmp_path / "fuzz.csv"
    path.write_text(header + "\n".join([good, ",".join(spoilt), *rows]), encoding="utf-8")
    try:
        prices = read(path, spot=spot)
    except InputError as error:
        assert "fuzz.csv" in str(error)
    else:
        for sizes in prices.cheapest.values():
            assert all(1e-4 <= listing.per_gpu <= 1e5 for listing in sizes.values())
            assert sizes.keys() <= {None, 1, 2, 4, 8}
