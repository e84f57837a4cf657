"""Wall time and peak memory of `planner show` on long synthetic traces.

python benchmarks/traces.py [ROWS]
"""

import json
import random
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

from commands import run

MOST_MB = 1000
START = datetime(2024, 5, 10)

FORMATS = {
    "CSV, BurstGPT's columns": (
        "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n",
        lambda t, i, o: f"{t:.2f},chat,{i},{o},{i + o},API log\n",
    ),
    "CSV, Azure's dates": (
        "TIMESTAMP,ContextTokens,GeneratedTokens\n",
        lambda t, i, o: f"{START + timedelta(seconds=t)}+00:00,{i},{o}\n",
    ),
    "JSONL": ("", lambda t, i, o: f'{{"time_s": {t:.3f}, "input": {i}, "output": {o}}}\n'),
    # The most columns that are kept, and each must be sorted.
    "CSV, ids and cached tokens, newest first": (
        "time_s,request_id,model,status,input,output,cached_tokens\n",
        lambda t, i, o: f"{1e7 - t:.3f},req_{t:.9f},chat,200,{i},{o},{i // 2}\n",
    ),
}


def write(path, rows, header, line):
    draw, time = random.Random(0).random, 0.0
    with path.open("w", encoding="utf-8") as file:
        file.write(header)
        for _ in range(rows):
            time += draw() / 4
            file.write(line(time, 1 + int(draw() * 4000), 1 + int(draw() * 800)))


def main(rows):
    missed = False
    print("| Format | Rows | File MB | Seconds | Peak MB |\n|---|---|---|---|---|")
    for name, (header, line) in FORMATS.items():
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
            path = Path(folder, "trace")
            write(path, rows, header, line)
            seconds, peak = run(f"show {path} --json", output)
            output.seek(0)
            read, size = json.load(output)["requests"], path.stat().st_size / 1e6
        missed |= peak > MOST_MB or read != rows
        print(f"| {name} | {read:,} | {size:.0f} | {seconds:.0f} | {peak:.0f} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000))
