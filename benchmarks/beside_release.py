"""Whole processes of this checkout and of an earlier one, in turn, by the wall clock.

git worktree add ../released cd9324c
pip install ../released && pip install -e .  # for the dependencies of both
python benchmarks/beside_release.py ../released [PAIRS]
"""

import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from traces import FORMATS, write

HERE = Path(__file__).resolve().parents[1]
COMMANDS = [
    "plan deepseek-v3 --speed 20",
    "frontier deepseek-v3",
    "plan deepseek-v3 --speed 500 --max-gpus 2",
    "schedule office-hours",
]
LOG_ROWS = 1_000_000


def seconds(checkout, arguments):
    """`python -m` finds the package in the working directory first."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "planner", *arguments], cwd=checkout, capture_output=True
    )
    if done.returncode > 1 or not done.stdout:
        sys.exit(done.stderr.decode())
    return time.perf_counter() - start


def print_row(label, arguments, released, pairs):
    # The first pair fills the caches of both.
    _, *timed = ([seconds(at, arguments) for at in (HERE, released)] for _ in range(pairs + 1))
    now, then = (statistics.median(times) for times in zip(*timed, strict=True))
    ratio = statistics.median(ours / theirs for ours, theirs in timed)
    print(f"| {label} | {now:.2f} | {then:.2f} | {ratio:.2f} |", flush=True)


def main(released, pairs):
    for checkout in (HERE, released):
        compileall.compile_dir(checkout / "planner", quiet=1)
    print("| Command | Now, s | Released, s | Ratio |\n|---|---|---|---|")
    for command in COMMANDS:
        print_row(f"`{command}`", command.split(), released, pairs)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        for name, (header, line) in FORMATS.items():
            write(log, LOG_ROWS, header, line)
            print_row(f"`show`, a million rows: {name}", ["show", str(log)], released, pairs)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if len(sys.argv) > 2 else 3)
