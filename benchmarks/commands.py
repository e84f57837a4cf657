"""Wall time and peak memory of whole `planner` processes, against their budgets.

python benchmarks/commands.py [RUNS]
"""

import compileall
import os
import statistics
import subprocess
import sys
import time
from functools import cache
from importlib.util import find_spec

PLAN_SECONDS, FRONTIER_SECONDS, HELP_SECONDS, PLAN_MB = 3.0, 6.0, 0.4, 300

TEN_RATES = "20,40,60,80,100,120,140,160,180,200"
RANGES = "--range rate=20..200 --range input=1k..8k"
TEN_PRICES = "1,1.5,2,2.5,3,3.5,4,4.5,5,5.5"

CASES = [
    ("--help", HELP_SECONDS, None),
    ("plan --help", HELP_SECONDS, None),
    ("plan deepseek-v3 --speed 20", PLAN_SECONDS, PLAN_MB),
    ("plan deepseek-chat", PLAN_SECONDS, PLAN_MB),
    ("plan gpt-oss-120b --speed 50 --rate 1000", PLAN_SECONDS, PLAN_MB),
    ("plan qwen3-30b-a3b --speed 50", PLAN_SECONDS, PLAN_MB),
    ("plan llama-3.1-70b --speed 30 --users 500", PLAN_SECONDS, PLAN_MB),
    ("plan deepseek-v3 --speed 500 --max-gpus 2", PLAN_SECONDS, PLAN_MB),
    ("frontier deepseek-v3 --gpu h100,h200,b200", FRONTIER_SECONDS, None),
    ("frontier deepseek-v3", FRONTIER_SECONDS, None),
    ("frontier deepseek-chat", FRONTIER_SECONDS, None),
    (f"whatif deepseek-chat --vary rate={TEN_RATES} --vary price.h200={TEN_PRICES}", 15, None),
    (
        f"whatif deepseek-chat --gpu h200,b200 {RANGES} --examples 96",
        15,
        None,
    ),
]


@cache
def program():
    """The command, with its bytecode compiled as that of an installed wheel is."""
    compileall.compile_dir(find_spec("planner").submodule_search_locations[0], quiet=1)
    return [sys.executable, "-m", "planner"]


def run(arguments, output=subprocess.DEVNULL):
    """Seconds and peak megabytes of one process."""
    command = [*program(), *arguments.split()]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE)
    errors = process.stderr.read()
    _, _, usage = os.wait4(process.pid, 0)
    if errors:
        sys.exit(errors.decode())
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 1e6


def main(runs):
    missed = False
    print("| Command | Median seconds | Peak MB | Budget |\n|---|---|---|---|")
    for arguments, most_seconds, most_mb in CASES:
        run(arguments)
        seconds, megabytes = zip(*(run(arguments) for _ in range(runs)), strict=True)
        median, peak = statistics.median(seconds), max(megabytes)
        over = median > most_seconds or (most_mb is not None and peak > most_mb)
        missed |= over
        budget = f"{most_seconds:g} s" + (f", {most_mb} MB" if most_mb else "")
        row = f"| `{arguments}` | {median:.2f} | {peak:.0f} | {budget}{': missed' * over} |"
        print(row, flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 5))
