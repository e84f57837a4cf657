"""Wall time and peak memory of whole `planner` processes.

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

# Times are also given as multiples of importing the module of CP-SAT that the planner imports,
# which holds better from one machine to the next.
YARDSTICK = [sys.executable, "-c", "from ortools.sat.python import cp_model_helper"]

TEN_RATES = "20,40,60,80,100,120,140,160,180,200"
RANGES = "--range rate=20..200 --range input=1k..8k"
TEN_PRICES = "1,1.5,2,2.5,3,3.5,4,4.5,5,5.5"

CASES = [
    "--help",
    "plan deepseek-v3 --speed 20",
    "plan deepseek-v3 --speed 20 --layouts all",
    "plan deepseek-chat",
    "plan gpt-oss-120b --speed 50 --rate 1000",
    "plan llama-3.1-70b --speed 30 --users 500",
    "plan deepseek-v3 --speed 500 --max-gpus 2",
    "capacity --gpu l40s --gpus 4",
    "capacity --gpu h100 --gpus 8",
    "capacity --budget 3000/month --people 30",
    "schedule office-hours",
    "schedule support-desk",
    "frontier deepseek-v3",
    "frontier deepseek-chat",
    f"whatif deepseek-chat --vary rate={TEN_RATES} --vary price.h200={TEN_PRICES}",
    f"whatif deepseek-chat --gpu h200,b200 {RANGES} --examples 96",
]


@cache
def program():
    """The command, with its bytecode compiled as that of an installed wheel is."""
    compileall.compile_dir(find_spec("planner").submodule_search_locations[0], quiet=1)
    return [sys.executable, "-m", "planner"]


def run(arguments, output=subprocess.DEVNULL):
    """Seconds and peak megabytes of one process."""
    return timed([*program(), *arguments.split()], output)


def timed(command, output=subprocess.DEVNULL):
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE)
    errors = process.stderr.read()
    _, _, usage = os.wait4(process.pid, 0)
    if errors:
        sys.exit(errors.decode())
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 1e6


def main(runs):
    print("| Command | Median seconds | Multiple | Peak MB |\n|---|---|---|---|")
    for arguments in CASES:
        pairs = [(*run(arguments), timed(YARDSTICK)[0]) for _ in range(runs)]
        seconds = statistics.median(wall for wall, _, _ in pairs)
        multiple = statistics.median(wall / yardstick for wall, _, yardstick in pairs)
        peak = max(megabytes for _, megabytes, _ in pairs)
        print(f"| `{arguments}` | {seconds:.2f} | {multiple:.1f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
