import csv
import errno
import html
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import planner

SMALL = "qwen3-8b --gpu h100,l40s"


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def body(path):
    return re.search("<main>.*?</main>", path.read_text("utf-8"), re.DOTALL)[0]


def text(path):
    return html.unescape(re.sub("</?span[^>]*>", "", body(path)))


def test_a_page_gives_the_decision_then_the_reasons_then_the_doubts(cli, tmp_path):
    plan = cli(f"plan {SMALL} --speed 50 --rate 1 --json --html {tmp_path}/p.html").json
    title = plan["pools"][0]["gpu_title"]
    order = [
        rf"Cheapest: {plan['gpus']} × {title}, \${plan['cost_per_hour']:.2f}",
        *("planner launch", 'class="chart"', "would win", "planner explore"),
        *("at each speed", "Inside", "GiB per GPU", "ms TPOT"),
        *(r"prices per GPU-hour, 20\d\d-", "Not modelled", "planner plan qwen3-8b"),
    ]
    assert re.search(".*".join(order), text(tmp_path / "p.html"), re.DOTALL)


def test_the_command_on_the_page_reproduces_the_page(cli, edited, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edited("models/qwen3-8b.toml", name="it's $mine.toml")
    cli("""plan "it's $mine.toml" --gpu h100 --gpu l40s --price 'h100=$2' --html 'a b.html'""")
    page = tmp_path / "a b.html"
    first = page.read_bytes()
    command = re.findall("<pre>(.*)</pre>", text(page))[-1]
    page.unlink()
    cli(command.removeprefix("planner "))
    assert page.read_bytes() == first
    assert "'h100=$2'" in command


def test_csv_has_every_point_of_the_json_unrounded(cli, tmp_path):
    frontier = cli(f"frontier {SMALL} --speed 50 --json --csv {tmp_path}/f.csv").json
    by_plan = {row["plan"]: row for row in rows(tmp_path / "f.csv")}
    table = list(by_plan.values())

    def pairs(plans):
        return [(float(plan["speed"]), float(plan["cost_per_million_tokens"])) for plan in plans]

    assert pairs(row for row in table if row["kind"] == "frontier") == pairs(frontier["points"])
    assert pairs(row for row in table if row["chosen"] == "1") == pairs([frontier["at_target"]])
    assert list(table[0])[-5::3] == ["cost_per_month", "cost_per_million_output_tokens"]
    assert float(table[0]["cost_per_month"]) == frontier["points"][0]["cost_per_month"]
    assert set(pairs(table)) >= {p for plans in frontier["series"].values() for p in pairs(plans)}


@pytest.mark.parametrize("command", ["plan", "frontier"])
def test_hostile_names_stay_text(cli, tmp_path, command, hostile, hostile_name, hostile_title):
    files = f"--html {tmp_path}/r.html --csv {tmp_path}/r.csv --markdown {tmp_path}/r.md"
    assert hostile_name in cli(f"{command} {hostile} {files}").stdout.replace("\n", " ")

    cells = {(row["service"], row["gpu_title"]) for row in rows(tmp_path / "r.csv")}
    assert cells == {(f"'{hostile_name}", f"'{hostile_title}")}

    rendered = MarkdownIt().enable("table").render((tmp_path / "r.md").read_text("utf-8"))
    for page in (body(tmp_path / "r.html"), rendered):
        assert not re.search("<(script|img|a) ?", page)
        page = re.sub("</?span[^>]*>", "", page)
        assert hostile_name in html.unescape(re.search("<h1>(.*)</h1>", page)[1])
        assert hostile_title in html.unescape(re.search("<(h2|strong).*</", page)[0])


@pytest.mark.parametrize(
    ("line", "status", "says", "has_chart"),
    [
        ("plan rag-prefill --gpu h200", 0, "per million input tokens", False),
        ("plan deepseek-v3 --gpu h200 --max-gpus 2", 1, "--max-gpus 8", False),
        ("frontier deepseek-v3 --gpu h200 --max-gpus 2", 1, "--max-gpus 8", False),
        (f"plan {SMALL} --speed 5000", 1, "No plan: ", True),
        ("frontier rag-prefill --gpu h200 --axis ttft", 0, "each TTFT", True),
        (f"frontier {SMALL}", 0, "Fastest, at ", True),
        ("plan qwen3-8b --gpu h20 --rate 50 --confidence 0.9", 0, "GPU-hours per million", True),
    ],
)
def test_every_kind_of_answer_has_a_report(cli, tmp_path, line, status, says, has_chart):
    files = f"--html {tmp_path}/r.html --csv {tmp_path}/r.csv --markdown {tmp_path}/r.md"
    assert cli(f"{line} {files}").exit_code == status
    page = text(tmp_path / "r.html")
    for report in (page, (tmp_path / "r.md").read_text("utf-8")):
        assert says in report
        assert "None" not in report
    assert ('class="chart"' in page) == has_chart
    assert bool(rows(tmp_path / "r.csv")[0]["reason"]) == bool(status)


@pytest.mark.parametrize("name", ["absent/r.csv", ".", "x" * 300], ids=["absent", "folder", "long"])
def test_an_unwritable_path_is_bad_input(cli, tmp_path, name):
    result = cli(f"plan {SMALL} --json --csv {tmp_path / name}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"{tmp_path / name}: cannot be written" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe_is_not_replaced_by_a_file(cli, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert cli(f"plan {SMALL} --csv {tmp_path}/pipe").exit_code == 2
    assert (tmp_path / "pipe").is_fifo()


def test_two_formats_cannot_share_a_file(cli, tmp_path):
    result = cli(f"plan {SMALL} --csv {tmp_path}/r --html {tmp_path}/./r")
    assert result.exit_code == 2
    assert "--csv: is also the file of --html" in result.stderr


def test_a_full_disk_leaves_the_old_report(cli, tmp_path, monkeypatch):
    def write_half(path, text, **_):
        path.write_bytes(text[: len(text) // 2].encode())
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "r.md").write_text("old")
    monkeypatch.setattr(Path, "write_text", write_half)
    assert "No space left" in cli(f"plan {SMALL} --markdown {tmp_path}/r.md").stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_python_writes_what_the_command_does(cli, tmp_path):
    cli(f"plan {SMALL} --csv {tmp_path}/cli.csv --html {tmp_path}/cli.html")
    plan = planner.plan("qwen3-8b", gpu="h100,l40s")
    planner.save_report(tmp_path / "api.CSV", plan=plan)
    assert (tmp_path / "api.CSV").read_bytes() == (tmp_path / "cli.csv").read_bytes()
    frontier = planner.frontier("qwen3-8b", gpu="h100,l40s")
    command = f"planner plan {SMALL} --html cli.html"
    planner.save_report(tmp_path / "api.html", plan=plan, frontier=frontier, command=command)
    assert body(tmp_path / "api.html") == body(tmp_path / "cli.html")
    with pytest.raises(planner.InputError, match="no known format"):
        planner.save_report(tmp_path / "api.pdf", plan=plan)
    with pytest.raises(planner.InputError, match="needs a plan"):
        planner.save_report(tmp_path / "api.md")


def test_a_plain_plan_imports_neither_plotly_nor_jinja():
    command = [sys.executable, "-X", "importtime", "-m", "planner", "plan", *shlex.split(SMALL)]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "ortools" in imports
    assert not re.search("plotly|jinja2", imports)
