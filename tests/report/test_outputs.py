import csv

import pytest


@pytest.mark.parametrize("output", ["mine.toml", ".", "new/", "--json"])
def test_a_report_takes_only_a_file_of_its_own(cli, edited, tmp_path, monkeypatch, output):
    scenario = edited("scenarios/support-bot.toml")
    before = scenario.read_bytes()
    monkeypatch.chdir(tmp_path)
    result = cli(f"plan mine.toml --markdown first.md --csv={output}")
    assert result.exit_code == 2
    assert (list(tmp_path.iterdir()), scenario.read_bytes()) == ([scenario], before)


def test_at_a_confidence_the_files_give_and_name_the_edge(cli, tmp_path):
    question = "qwen3-8b --gpu h200 --axis ttft --ttft 2s --rate 20 --confidence 0.9"
    cli(f"frontier {question} --csv {tmp_path}/rows.csv --markdown {tmp_path}/page.md")
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig") as file:
        (chosen,) = (row for row in csv.DictReader(file) if float(row["chosen"]))
    assert float(chosen["ttft_ms"]) < float(chosen["assured_ttft_ms"]) <= 2000
    assert "each TTFT, with 90% confidence" in (tmp_path / "page.md").read_text(encoding="utf-8")


def test_a_frontier_does_not_claim_that_nothing_binds_its_cheapest_point(cli, tmp_path):
    cli(f"frontier qwen3-8b --gpu h20 --markdown {tmp_path}/page.md")
    text = (tmp_path / "page.md").read_text(encoding="utf-8")
    assert "Inside the cheapest plan" in text
    assert "no limit" not in text
