"""Runs the fenced blocks of the manual, for today's pages and for those of each release.

A page's blocks run in order, outside the checkout, in a folder that holds the files that they name.
A command exits 0 unless its comment says "exits 1" or 2. Printed output may end early, with a line
of three dots. A TOML block whose first line is "# NAME.toml" is saved under that name.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import planner
from tests.audit.test_metrics import page as metrics_page
from tests.measure.conftest import PaperBench

ROOT = Path(__file__).resolve().parents[1]
USER_PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [
    *USER_PAGES,
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "benchmarks/README.md",
]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
FAILURE = re.compile(r"^(?:No plan|Misses)\b", re.MULTILINE)

RUN_BY_CI = "python3 -m venv .venv && .venv/bin/pip install "

SKYPILOT = "InstanceType,AcceleratorName,AcceleratorCount,Price,SpotPrice,Region\n"
RESULT = {
    "tokenizer_id": "qwen",
    "request_rate": "inf",
    "max_concurrency": 8,
    "duration": 50,
    "completed": 200,
    "total_input_tokens": 60_000,
    "total_output_tokens": 20_200,
    "median_ttft_ms": 90,
    "median_tpot_ms": 18,
}
FULL_BATCH = {
    "max_concurrency": 42,
    "total_input_tokens": 400_000,
    "total_output_tokens": 60_000,
    "median_ttft_ms": 500,
    "median_tpot_ms": 31,
}
FILES = {
    "served/before.txt": metrics_page(52_000, tpot=0.0125),
    "served/after.txt": metrics_page(52_600, tpot=0.0125),
    "served/result.json": json.dumps(RESULT | FULL_BATCH),
    "aws.csv": SKYPILOT + "p5.48xlarge,H100,8,50,20,us-east-1\n",
    "lambda.csv": SKYPILOT + "gpu_1x_h100_sxm5,H100,1,3,2,us-east-1\n",
    "results/8.json": json.dumps(RESULT),
    "runs.csv": "model,gpu,engine,weight_dtype,input_tokens,output_tokens,concurrency,tpot_ms\n"
    "qwen3-8b,h100,vllm,bf16,1000,200,8,9\n",
}
# What needs GPUs, a server or minutes. Each does to the folder what the real program would.
STAND_INS = f"""
planner() {{ {shlex.quote(sys.executable)} -m planner "$@"; }}
vllm() {{ [ "$1" = serve ] || cp served/result.json "${{@: -1}}"; }}
vllm-router() {{ :; }}
curl() {{ cp "served/$2" "$2"; }}
sleep() {{ :; }}
export -f vllm vllm-router
"""


def enter_folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    # `planner explore` checks its question and takes its port, and then would serve for ever.
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: None)
    monkeypatch.setattr("webbrowser.open", lambda url: None)
    monkeypatch.setattr("planner.features.measure.api.open_bench", lambda device: PaperBench())


def expanded(words):
    """As the shell would."""
    return [
        own
        for word in words
        for own in map(str, sorted(Path().glob(word)) if "*" in word else [word])
    ]


def run_planner(cli, line):
    command, _, comment = line.partition(" # ")
    command, _, target = command.partition(" > ")
    result = cli(shlex.join(expanded(shlex.split(command)[1:])))
    assert result.exit_code == int(comment.partition("exits ")[2][:1] or 0), (line, result.stderr)
    assert result.stdout or result.exit_code == 2
    if target:
        Path(target.strip()).write_text(result.stdout, encoding="utf-8")
    return result.stdout


def run_commands(cli, block):
    if "--kernels" in block and "planner measure" not in block:
        planner.measure("deepseek-v3", out="kernels", context=5000)
    lines = [line for line in block.splitlines() if not line.startswith(RUN_BY_CI)]
    for is_ours, own in groupby(lines, lambda line: line.startswith("planner ")):
        if is_ours:
            for line in own:
                run_planner(cli, line)
            continue
        script, variables = STAND_INS + "\n".join(own), os.environ | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(["bash", "-ec", script], capture_output=True, env=variables)
        assert (done.returncode, done.stderr) == (0, b"")


def command_of(block):
    """A `console` block's command, with the exit status that its output stands for."""
    command, output = block.removeprefix("$ ").split("\n", 1)
    return f"{command}  # exits 1" if FAILURE.search(output) else command


def compare_output(cli, block):
    printed, output = run_planner(cli, command_of(block)), block.partition("\n")[2]
    if output.endswith("\n...\n"):
        output = output.removesuffix("...\n")
        printed = printed[: len(output)]
    assert printed == output


def read_toml(cli, block):
    named = re.match(r"# (\w+\.toml)\n", block)
    path = Path(named[1] if named else "example.toml")
    path.write_text(block, encoding="utf-8")
    if "[whatif]" in block:
        assert planner.whatif(path, examples=2).passes
    elif "[[service]]" in block:
        assert planner.plan(path).status == "optimal"
    else:
        assert planner.show(path).name == "example"


def read_prices(cli, block):
    Path("prices.csv").write_text(block, encoding="utf-8")
    assert planner.plan("qwen3-8b", rate=1, prices="prices.csv").status == "optimal"


RUNNERS = {
    "sh": run_commands,
    "console": compare_output,
    "python": lambda cli, block: exec(block, {}),
    "toml": read_toml,
    "csv": read_prices,
}


def blocks_of(page):
    """The language and the text of each block that can be run."""
    found = FENCE.findall(page.read_text("utf-8"))
    return [[language, block] for language, block in found if language in RUNNERS]


def without_output(blocks):
    return [
        ["sh", command_of(block) + "\n"] if language == "console" else [language, block]
        for language, block in blocks
    ]
