"""Tables as spreadsheets in several languages, and pandas, save them."""

import pytest

from planner import InputError
from planner.readers.kernels import KINDS, read_tables
from planner.readers.table import read_rows
from planner.spec.base import Spec


class Row(Spec):
    a: float
    b: float = 0
    on: bool = False


@pytest.fixture
def read(tmp_path):
    def rows(text):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return read_rows(tmp_path / "t.csv", Row)

    return rows


@pytest.mark.parametrize(
    ("text", "a"),
    [
        ("a,b\n1.850,2", 1.85),
        ("a;b\n1.850;0.047", 1.85),
        ("a;b\n1.850;0,047", 1850),
        ("a;b\n1,850;2,5", 1.85),
        ("a;b\n1.850;1.234.567", 1850),
        ("a;b\n1.8500;2", 1.85),
        ("a;b\n1.850,5;2", 1850.5),
    ],
)
def test_the_other_numbers_settle_the_decimal_mark(read, text, a):
    assert read(text)[0].a == a


@pytest.mark.parametrize(
    "text",
    [
        "a;b\n1.850;2",
        "a\tb\n1.850\t2",
        "a;b\n1,850;2",
        "a;version\n1.850;0.4",
        "a;b\n1.850;0,5\n1;0.5",
    ],
)
def test_a_mark_that_nothing_settles_is_refused(read, text):
    with pytest.raises(InputError, match=r'line 2, a: "1[.,]850" .* Write 1850 or 1[.,]8500'):
        read(text)


def test_a_column_of_counts_settles_the_mark(tmp_path):
    class Shape(Spec):
        n: int
        time: float

    (tmp_path / "t.csv").write_text("n;time\n2.112;1,850", encoding="utf-8")
    assert read_rows(tmp_path / "t.csv", Shape) == [Shape(n=2112, time=1.85)]


def test_a_row_with_only_an_index_is_empty(read):
    assert read(",a,b\n0,,\n1,2,3\n2,a,b") == [Row(a=2, b=3)]


def test_booleans_in_german_and_french(read):
    rows = read("a;on\n1;WAHR\n1;FALSCH\n1;VRAI\n1;FAUX")
    assert [row.on for row in rows] == [True, False, True, False]


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("gpu", ["H800", "H20"])
def test_the_published_tables_read_the_same_with_semicolons(shared_data, tmp_path, gpu, mark):
    for name in (f"{gpu}_{kind}.csv" for kind in KINDS):
        text = (shared_data / "kernels" / name).read_text(encoding="utf-8")
        (tmp_path / name).write_text(text.replace(",", ";").replace(".", mark), encoding="utf-8")
    assert read_tables(tmp_path, gpu.lower()) == read_tables(shared_data / "kernels", gpu.lower())
