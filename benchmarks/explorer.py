"""The explorer's server: a changed question beside the whole command, twenty clients at once, and
its memory over many questions. It needs Linux, for /proc.

python benchmarks/explorer.py [speed|clients|memory]
"""

import json
import random
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

from commands import program

from planner.spec.invocation import as_typed

QUESTIONS = [
    {"model": "qwen3-32b", "speed": "30", "rate": "10"},
    {"model": "llama-3.3-70b", "speed": "20", "rate": "10", "cloud": "aws"},
    {"model": "deepseek-v3", "speed": "20", "rate": "10"},
    {"model": "deepseek-v3", "speed": "20"},
]
CHANGES = {
    "rate": ["20", "30", "40"],
    "price": ["h100=2.1", "h100=1.8", "h100=1.5"],
    "speed": ["25", "40", "60"],
    "input": ["1k", "2k", "8k"],
}


@contextmanager
def server():
    command = [*program(), "explore", "--no-browser", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[2], process.pid
        finally:
            process.terminate()


def printed(question):
    options = as_typed((name, value) for name, value in question.items() if name != "model")
    command = [*program(), "plan", question["model"], *options, "--json"]
    return subprocess.run(command, capture_output=True, text=True).stdout


def served(url, question):
    with urlopen(f"{url}api/plan", json.dumps(question).encode()) as reply:
        return reply.read().decode()


def until_decision(url, question):
    """Seconds until the page has its decision. The frontier is then awaited, but not counted."""
    start = time.perf_counter()
    with urlopen(f"{url}page/page", json.dumps(question).encode()) as reply:
        return min(time.perf_counter() - start for line in reply if "html" in json.loads(line))


def timed(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def speed():
    """The page and the API have a server each, so that neither warms a question for the other."""
    print("| Question | Change | Command, s | Page's decision | API |\n|---|---|---|---|---|")
    shares = []
    with server() as (page, _), server() as (api, _):
        for base in QUESTIONS:
            for name, values in CHANGES.items():
                until_decision(page, base), served(api, base)
                rows = []
                for question in (base | {name: value} for value in values):
                    expected, whole = timed(printed, question)
                    answer, warm = timed(served, api, question)
                    if answer != expected:
                        sys.exit(f"The API and the command differ on {question}.")
                    rows.append((whole, until_decision(page, question) / whole, warm / whole))
                shares += rows
                medians = " | ".join(f"{statistics.median(c):.2f}" for c in zip(*rows, strict=True))
                print(f"| {' '.join(base.values())} | {name} | {medians} |", flush=True)
    for title, column in zip(("Page", "API"), list(zip(*shares, strict=True))[1:], strict=True):
        within = f"{sum(share <= 0.5 for share in column)} of {len(column)} within half"
        print(f"{title}: median {statistics.median(column):.2f}, worst {max(column):.2f}, {within}")


def drawn(count):
    """No two are alike. One in four has lengths that were not timed before."""
    draw = random.Random(0)
    for _ in range(count):
        yield {
            "model": draw.choice(["qwen3-8b", "qwen3-32b", "gpt-oss-20b", "llama-3.3-70b"]),
            "gpu": "h100,h200",
            "speed": f"{draw.uniform(10, 60):.2f}",
            "rate": f"{draw.uniform(1, 50):.2f}",
            "price": f"h100={draw.uniform(1, 5):.2f}",
            "input": str(draw.randrange(500, 8000) if draw.random() < 0.25 else 2000),
        }


def clients():
    questions = list(drawn(60))
    with ThreadPoolExecutor(2) as pool:
        expected = list(pool.map(printed, questions))
    with server() as (url, _), ThreadPoolExecutor(20) as pool:
        answers, seconds = timed(list, pool.map(lambda question: served(url, question), questions))
    right = sum(answer == text != "" for answer, text in zip(answers, expected, strict=True))
    print(f"20 clients: {right} of {len(questions)} answers are the command's, in {seconds:.1f} s")


def megabytes(pid):
    """Resident, with its workers."""
    process = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    children = (
        child for file in process.glob("task/*/children") for child in file.read_text().split()
    )
    return int(status.get("VmRSS", "0").split()[0]) / 1000 + sum(map(megabytes, children))


def memory():
    questions = list(drawn(1000))
    with server() as (url, pid), ThreadPoolExecutor(2) as pool:
        for start in range(0, len(questions), 100):
            list(pool.map(lambda question: served(url, question), questions[start : start + 100]))
            print(f"After {start + 100:,} questions: {megabytes(pid):.0f} MB", flush=True)


if __name__ == "__main__":
    for part in (speed, clients, memory):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
