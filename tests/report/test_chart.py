"""A chart in a terminal, read from its characters as a person would read it."""

import io
import math
import re
from dataclasses import replace

import pytest
from rich.cells import cell_len
from rich.console import Console

from planner.report import html
from planner.report.axes import near_points
from planner.report.blocks import Chart, Point, Section, Series, View
from planner.report.terminal import Printed

ENCODINGS = ["utf-8", "ascii"]


def chart(series, chosen=None, **settings):
    lines = [Series(name, [Point(*xy) for xy in points]) for name, points in series.items()]
    view = View("cost", lines, prefix="$", chosen=chosen and Point(*chosen))
    return Chart("speed", [view], **settings)


FRONTIER = chart(
    {
        "Alpha": [(10, 1), (20, 1.2), (30, 2), (50, 4), (60, 900)],
        "Beta": [(10, 2), (20, 3), (40, 8), (55, 2000)],
    },
    chosen=(30, 2),
    target=30,
    target_label="SLO 30 tok/s",
    focus="Near the SLO",
)
CROWD = chart(
    {f"GPU-{n:02}": [(10, 1 + n / 50), (30, 2 + n / 50), (80, 5 + n / 50)] for n in range(12)},
    chosen=(30, 2),
    target=30,
)


def printed(block, width=80, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(file=file, width=width, color_system=None, legacy_windows=False)
    console.print(Printed([Section("", [block])]), crop=False)
    file.seek(0)
    return file.read().splitlines()


class Seen:
    """The rows above the horizontal axis, and where the ticks are."""

    def __init__(self, *arguments, **settings):
        lines = printed(*arguments, **settings)
        axis = next(i for i, line in enumerate(lines) if re.match(r" +[└+][─┬+-]+$", line))
        self.rows, self.rule, self.numbers = lines[:axis], lines[axis], lines[axis + 1]
        self.left = len(self.rule) - len(self.rule.lstrip()) + 1
        self.plot, self.key = "\n".join(self.rows), " ".join(lines[axis + 3 :])

    def row(self, tick):
        return next(i for i, row in enumerate(self.rows) if row[: self.left - 1].strip() == tick)

    def column(self, tick):
        column = re.search(rf"(?<= ){tick}\b", self.numbers).start() + len(tick) // 2
        assert self.rule[column] in "┬+"
        return column

    def ink(self, without):
        rows = (row.replace(without, " " * len(without)) for row in self.rows)
        cells = ((x, y, glyph) for y, row in enumerate(rows) for x, glyph in enumerate(row))
        return {(x, y) for x, y, glyph in cells if x >= self.left and glyph != " "}


def is_one_piece(cells):
    left, edge = set(cells), [min(cells)]
    while edge:
        x, y = edge.pop()
        touching = left & {(x + i, y + j) for i in (-1, 0, 1) for j in (-1, 0, 1)}
        left -= touching
        edge += touching
    return not left


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("width", [60, 80, 200])
def test_a_line_is_unbroken_whether_flat_steep_or_falling(width, encoding):
    points = [(1, 1), (5, 1.1), (5, 9), (6, 100), (20, 3), (100, 30)]
    ink = Seen(chart({"Alpha": points}), width, encoding).ink(without="Alpha")
    assert is_one_piece(ink)
    assert len({x for x, _ in ink}) > 0.75 * width


def test_each_point_is_at_its_ticks():
    seen = Seen(chart({"A": [(1, 1), (100, 100)], "B": [(10, 50)]}))
    assert seen.rows[seen.row("$50")][seen.column("10")] == "■"
    assert seen.rows[seen.row("$100")][seen.column("100")] == "●"
    assert "● A   ■ B" in seen.key


@pytest.mark.parametrize(("encoding", "chosen", "rule"), [("utf-8", "●", "┊"), ("ascii", "o", ":")])
@pytest.mark.parametrize("width", [60, 120])
def test_the_target_and_the_chosen_plan_are_at_their_ticks(width, encoding, chosen, rule):
    seen = Seen(FRONTIER, width, encoding)
    column = seen.column("30")
    assert seen.rows[seen.row("$2")][column - 1 : column + 2] == f"[{chosen}]"
    assert "chosen: $2.00" in seen.plot
    assert seen.rows[1].index("SLO 30 tok/s") == column - 6
    assert sum(row[column : column + 1] == rule for row in seen.rows) > 10


@pytest.mark.parametrize(("target", "label"), [(9000, "SLO ->"), (0.01, "<- SLO")])
def test_a_far_target_is_pointed_to_and_does_not_squeeze_the_lines(target, label):
    lines = {"Alpha": [(10, 1), (50, 4)]}
    seen = Seen(chart(lines, target=target, target_label="SLO"))
    assert label in seen.rows[1]
    assert seen.numbers == Seen(chart(lines)).numbers


def test_an_absurd_point_does_not_flatten_the_rest():
    seen = Seen(FRONTIER)
    assert seen.row("$1") - seen.row("$5") >= 10
    assert "2 points lie beyond the axes" in seen.key


def test_a_line_that_leaves_is_cut_at_the_edge():
    # Cost is the square of speed on the last stretch, so $5 is at 10 x sqrt(5).
    block = chart({"A": [(5, 1), (10, 1), (1000, 10_000)], "B": [(60, 8)]}, focus="Near")
    seen = Seen(block)
    ink = seen.ink(without="B")
    ten, twenty = seen.column("10"), seen.column("20")
    crossing = min(x for x, y in ink if y == seen.row("$5") and x > twenty - 5)
    assert crossing == pytest.approx(ten + (twenty - ten) * math.log2(5**0.5), abs=2)
    top = next(i for i, row in enumerate(seen.rows) if row[seen.left - 1 :][:1] in ("│", "┤"))
    assert re.search("[⠁-⣿]", seen.rows[top])


def test_each_label_is_nearest_to_its_own_line():
    seen = Seen(chart({"Low": [(1, 1), (9, 1)], "Mid": [(1, 3), (9, 3)], "Top": [(1, 9), (9, 9)]}))
    for name, marker in [("Low", "●"), ("Mid", "■"), ("Top", "▲")]:
        [label], [line] = ([i for i, r in enumerate(seen.rows) if t in r] for t in (name, marker))
        assert abs(label - line) <= 1


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("width", [60, 80, 200])
def test_crowded_lines_are_all_named_and_hide_no_chosen_plan(width, encoding):
    seen = Seen(CROWD, width, encoding)
    assert sorted(re.findall(r"GPU-\d\d", seen.plot)) == [f"GPU-{n:02}" for n in range(12)]
    assert len(set(re.findall(r"(\S) GPU-", seen.key))) == 12
    assert re.search(r"\[[●o]\]", seen.plot)


def test_a_series_that_is_wholly_beyond_the_axes_is_named_so():
    seen = Seen(chart({"A": [(5, 1), (10, 2)], "B": [(90, 500)]}, focus="Near"))
    assert "● A   ■ B (off the chart)   1 point lies beyond the axes" in seen.key


def test_a_chart_of_one_point_has_both_axes():
    seen = Seen(chart({"A": [(7, 3)]}, focus="Near"))
    assert seen.rows[seen.row("$3")][seen.column("7")] == "●"


@pytest.mark.parametrize("width", [60, 61, 79, 80, 100, 101, 133, 200])
def test_a_chart_fills_the_width_and_no_more(width):
    names = ["显卡" * 30, "[bold]x[/] :smile:", "e\u0301\n\x1b[31m", ""]
    odd = chart({name: [(1, 1), (9, 9 + n)] for n, name in enumerate(names)})
    for block in (FRONTIER, CROWD, odd, replace(odd, scatter=True)):
        lines = printed(block, width)
        assert width - 12 <= max(map(cell_len, lines)) <= width
        assert len(lines) > width / 7
    assert "[bold]x[/] :smile:" in " ".join(lines)
    assert "\x1b" not in "".join(lines)


def test_wide_characters_keep_the_target_straight():
    seen = Seen(chart({"显卡": [(1, 1), (2, 9)]}, target=5))
    assert "显卡" in seen.plot
    assert len({cell_len(row.partition("┊")[0]) for row in seen.rows if "┊" in row}) == 1


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
@pytest.mark.parametrize("block", [FRONTIER, CROWD])
def test_an_encoding_without_braille_gets_ascii_and_loses_nothing(block, encoding):
    text = "".join(printed(block, encoding=encoding))
    assert text.isascii()
    assert "?" not in text


def test_a_scatter_joins_no_points_and_draws_where_x_equals_y():
    seen = Seen(chart({"runs": [(1, 100), (100, 1)]}, scatter=True))
    assert seen.plot.count("●") == 2
    assert (seen.column("10"), seen.row("$10")) in seen.ink(without="●")
    assert all(len(re.findall("[⠁-⣿]+", row)) <= 1 for row in seen.rows)


def near(*arguments, **settings):
    block = chart(*arguments, **settings)
    return {(point.x, point.y) for point in near_points(block, block.views[0])}


def test_near_a_target_is_3_times_the_speed_and_5_times_the_cost():
    inside = [(11, 2.1), (30, 10), (89, 49)]
    points = [(9, 3), (12, 1.9), *inside, (80, 51), (91, 20)]
    assert near({"A": points}, (30, 10), target=30, focus="Near") == set(inside)
    assert near({"A": points}, (30, 10), target=30) == set(points)


def test_with_no_target_any_speed_is_near_and_a_rival_may_cost_twice_as_much():
    series = {"A": [(1, 1), (500, 9), (600, 11)], "B": [(7, 18), (8, 19)], "C": [(7, 21)]}
    assert near(series, focus="Near") == {(1, 1), (500, 9), (7, 18)}


def test_a_notebook_shows_the_same_region():
    page = html.render_cell([FRONTIER])
    heights = [float(y) for y in re.findall(r"[ML][\d.]+ (-?[\d.]+)", page)]
    assert min(heights) == 10
    assert page.count('r="3.5"') == 7
    assert "2 points lie beyond the axes" in page
