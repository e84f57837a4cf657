"""Records what a release stores and documents, for the tests of every later one.

    python -m tests.released.record NAME

Run it from the root of a checkout of the release. It writes tests/released/NAME, which is then
never edited. A key or a kind of plan that is new goes into `inputs/` or the tables here.
"""

import contextlib
import json
import shutil
import sys
from pathlib import Path

from typer.testing import CliRunner

import planner
from planner.cli import app
from tests.released import documented

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SMALL = "qwen3-8b --gpu h100 --speed 30 --input 1000 --output 200"
ONE_POOL = f"{SMALL} --role both --kv bf16"
SIMPLE = "qwen3-8b --gpu h200 --speed 100 --rate 1 --input 1000 --output 200 --role both --kv bf16"
CALIBRATE = "calibrate data/benchmark.jsonl --model qwen3-8b --gpu h100 --engine vllm"

# Those named "simple" are far from every limit, so they must also launch and replay for good.
PLANS = {
    "simple-vllm": f"{SIMPLE} --engine vllm",
    "simple-sglang": f"{SIMPLE} --engine sglang",
    "simple-trtllm": f"{SIMPLE} --engine trtllm",
    "no-demand": ONE_POOL,
    "users": f"{SMALL} --users 200",
    "split": "qwen3-32b --gpu h100 --speed 30 --ttft 2s --rate 40 --role split",
    "decode-only": f"{SMALL} --role decode",
    "prefill-only": "qwen3-8b --gpu h100 --ttft 1s --rate 50 --role prefill",
    "mixed": "qwen3-32b --gpu h100,h200 --speed 30 --rate 16 --role both --mix --spares 1 "
    "--stock h100=16,h200=12 --owned h200=8 --owned-price h200=0.5 --prices data/prices.csv",
    "maximize": f"{ONE_POOL} --max-gpus 4 --maximize rate",
    "confidence": f"{ONE_POOL} --rate 50 --confidence 0.9",
    "calibrated": f"{ONE_POOL} --rate 50 --engine vllm --calibration calibration.toml",
    "custom-engine": "deepseek-v3 --gpu h800 --speed 20 --role decode --engine custom",
    "own-files": "models/every-key.toml --gpu gpus/card.toml --speed 20 --rate 5 --engine custom",
    "infeasible": "deepseek-v3 --gpu h200 --speed 20 --max-gpus 2",
    "deepseek": "deepseek-v3 --speed 20",
    "kimi-sglang": "kimi-k2.5 --gpu h200 --speed 20 --rate 100 --engine sglang",
    "gpt-oss-amd": "gpt-oss-120b --gpu mi355x --speed 40 --rate 5 --engine sglang",
    "trtllm-split": "gpt-oss-120b --gpu b200 --speed 50 --rate 100 --engine trtllm --role split",
    "maximize-users": f"{ONE_POOL} --max-gpus 2 --maximize users",
    "maximize-speed": "qwen3-8b --gpu h100 --role both --max-gpus 2 --users 50 --maximize speed",
    "api-price": f"{ONE_POOL} --rate 2M/day --api-price data/litellm.json:example/chat",
    "job-api-price": f"{ONE_POOL} --requests 1M --api-price 0.001,0.002,0.0005",
    "compact": "qwen3-32b --gpu h200 --speed 50 --within 0",
    "multi-node": "llama-3.1-405b --gpu h100 --weights bf16 --speed 10",
    "untested": "llama-3.1-70b --gpu h100 --speed 10 --rate 50 --output 50 --layouts all",
    "batch-for-hits": "qwen3-32b --gpu h100 --speed 30 --turns 200 --input 30k --role both",
    "instances": "qwen3-8b --speed 30 --rate 60 --role both --prices data/cloud.csv",
    "config": "data/checkpoint --gpu gpus/my-h100.toml --speed 30 --rate 5 --role both",
    "infeasible-together": "deepseek-v3 --gpu h200 --speed 2000 --rate 5 --max-gpus 2 --budget 1",
    "infeasible-weights": "llama-3.1-70b --gpu h100 --speed 20 --max-gpus 1",
    "infeasible-fleet": "scenarios/instances.toml --max-gpus 1",
}

# Users start their own files from the catalogue's.
COPIES = {
    "hardware/h100.toml": "gpus/my-h100.toml",
    "hardware/dgx-spark.toml": "gpus/dgx-spark.toml",
    "hardware/mi300x.toml": "gpus/mi300x.toml",
    "models/qwen3-8b.toml": "models/my-qwen.toml",
}
WRITTEN = {
    "written": "gpt-oss-20b",
    "written-vision": "gemma-4-26b-a4b",
    "written-config": "data/checkpoint",
}


def run(line):
    """What a command prints, with paths made relative to the current folder."""
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    if result.exit_code not in (0, 1):
        raise SystemExit(f"planner {line}: {result.stderr}")
    return result.stdout.replace(f"{Path.cwd()}/", "")


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def save_models_and_gpus():
    for source, copy in COPIES.items():
        shutil.copy(ROOT / source, copy)
    for name, model in WRITTEN.items():
        Path("models", f"{name}.toml").write_text(run(f"show {model} --toml"), encoding="utf-8")


def save_plans():
    scenarios = {f"scenario-{path.stem}": path for path in sorted(Path("scenarios").iterdir())}
    Path("plans").mkdir()
    unused = set(planner.Plan.model_fields)
    for name, question in (PLANS | scenarios).items():
        plan = json.loads(run(f"plan {question} --json"))
        if bool(plan["pools"]) == name.startswith("infeasible"):
            raise SystemExit(f"planner plan {question}: is {plan['status']}")
        Path("plans", f"{name}.json").write_text(compact(plan) + "\n", encoding="utf-8")
        unused -= {key for key, value in plan.items() if value}
    if unused:
        raise SystemExit(f"No plan has {', '.join(sorted(unused))}. Add one to PLANS.")


def save_catalogue():
    catalogue = planner.catalogue()
    names = {
        "models": [name for model in catalogue.models for name in (model.name, *model.aliases)],
        "gpus": [gpu.name for gpu in catalogue.gpus],
        "scenarios": catalogue.scenarios,
    }
    Path("catalogue.json").write_text(compact(names) + "\n", encoding="utf-8")


def save_docs():
    text = json.dumps(documented.promises(), indent=1, ensure_ascii=False)
    Path("docs.json").write_text(text + "\n", encoding="utf-8")


def record(name):
    folder = HERE / name
    if folder.exists():
        raise SystemExit(f"{name} is recorded already, and a record is never rewritten.")
    shutil.copytree(HERE / "inputs", folder)
    try:
        with contextlib.chdir(folder):
            run(f"{CALIBRATE} --out calibration.toml")
            save_models_and_gpus()
            save_plans()
            save_catalogue()
            save_docs()
    except BaseException:
        shutil.rmtree(folder)
        raise


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    record(sys.argv[1])
