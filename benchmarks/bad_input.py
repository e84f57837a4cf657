"""Whole `planner` processes on bad files: each must exit 2 within 5 s, in 1 GB, with no traceback.

python benchmarks/bad_input.py [WORD]    # only the cases whose name has the word
"""

import gzip
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread

MOST_SECONDS, MOST_BYTES, MIB = 5.0, 10**9, 2**20
PLANNER = [sys.executable, "-m", "planner"]
KEPT = "An earlier report.\n"

SMALL = "qwen3-8b --gpu h100 --role both --engine vllm"
# Each format's file, a command that reads it, and how a good one begins.
FORMATS = {
    "scenario": ("in.toml", "plan {} --html out.html", b"[[service]]\n"),
    "config": ("in.json", "show {}", b'{"a": '),
    "plan": ("in.json", "replay {}", b'{"pools": '),
    "hourly": ("in.csv", f"schedule {SMALL} --hourly {{}}", b"hour,rate\n"),
    "prices": ("in.csv", "plan qwen3-8b --prices {} --html out.html", b"gpu,price\n"),
    "trace": ("in.csv", f"plan {SMALL} --trace {{}} --html out.html", b"timestamp,input,output\n"),
    "results": ("in.json", "calibrate {} --model qwen3-8b --gpu h100 --engine vllm", b""),
    "script": ("in.sh", "audit {} --gpu h100", b"#!/bin/sh\n"),
    "manifest": ("in.yaml", "audit {} --gpu h100", b"apiVersion: v1\nitems: ["),
    "metrics": ("in.txt", "audit 'vllm serve Qwen/Qwen3-8B' --gpu h100 --metrics {}", b"vllm:a{"),
    "litellm": ("in.json", f"plan {SMALL} --rate 1 --api-price {{}}:big", b'{"big": '),
}
ENDLESS, NO_WRITER, FOLDER = "a pipe that never ends", "a pipe with no writer", "a folder"


def cases(plan):
    """A format, what is wrong, and the file's content if it has any."""
    bomb = gzip.compress(b"\n" * 16 * MIB) * 64
    for kind, (_, _, start) in FORMATS.items():
        yield from ((kind, fault, None) for fault in (ENDLESS, NO_WRITER, FOLDER))
        yield kind, "a gzip bomb", gzip.compress(start) + bomb
        yield kind, "one long line", start + b"," * 3 * MIB + b"x"
    service = b'[[service]]\nmodel = "qwen3-8b"\n'
    yield "scenario", "NaN", service + b"rate = nan"
    yield "scenario", "1,001 services", service * 1001
    yield "scenario", "a long dotted key", b"a." * 400_000 + b"a = 1"
    yield "scenario", "many values", b"a = [" + b"1," * 500_000 + b"]"
    yield "scenario", "many wrong names", service + b"engine = [" + b'"x",' * 90_000 + b"]"
    yield "config", "deep nesting", b"[" * MIB
    yield "config", "a saved plan", plan
    yield "plan", "cut off", plan[: len(plan) // 2]
    yield "plan", "infinity", plan.replace(b'"rate": 5.0', b'"rate": Infinity')
    yield "plan", "many values", b'{"pools": [' + b"{}," * 5_000_000 + b"{}]}"
    yield "plan", "many wrong types", b'{"pools": [], "assumptions": [' + b"1," * 490_000 + b"1]}"
    yield "hourly", "many rows", b"hour,rate\n" + b"1,1\n" * 1_000_000
    yield "prices", "a bad last row", b"gpu,price\n" + b"h100,3.2\n" * 49_000 + b"h100,-1"
    yield "prices", "many lines", b"\n" * 60 * MIB
    yield "results", "many values", b"[" + b"{}," * 80_000_000 + b"{}]"
    yield "results", "many numbers", b"[" + b"1.5," * 60_000_000 + b"1]"
    yield "results", "many lines of text", b"Successful requests: 1\n" * 1_000_000
    yield "script", "many commands", b"a\n" * 500_000
    yield "script", "open quotes", b"a \"$( '{ " * 100_000
    yield "script", "endless loops", b"for a in {1..9999}; do " * 3 + b"a; " + b"done; " * 3
    yield "script", "a doubling array", b"a=(x)\n" + b'a+=("${a[@]}")\n' * 99
    manifest = b"apiVersion: v1\na0: &a0 {a: 1}\n"
    merges = (f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n".encode() for n in range(99))
    yield "manifest", "aliases", manifest + b"".join(merges)
    yield "manifest", "deep nesting", manifest + b"b:\n" + b"- " * MIB
    yield "manifest", "many values", manifest + b"b:\n" + b"- 1\n" * 3 * MIB
    yield "manifest", "many lines", b"\n" * 15 * MIB + manifest
    yield "metrics", "many series", b"vllm:a 1\n" * 190_000
    yield "metrics", "long series", (b'vllm:a{b="' + b"c" * 700 + b'"} 1\n') * 19_000
    yield (
        "metrics",
        "many models",
        b"".join(b'vllm:a{model_name="%d"} 1\n' % n for n in range(19_000)),
    )
    yield "litellm", "many values", b'{"big": [' + b"{}," * 5_000_000 + b"{}]}"


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))


def pour(path, start):
    with suppress(BrokenPipeError), path.open("wb", buffering=0) as pipe:
        pipe.write(start)
        while True:
            pipe.write(b"\n" * MIB)


def run(folder, kind, fault, content):
    """The seconds taken, and the message or what went wrong."""
    name, command, start = FORMATS[kind]
    path, report = folder / name, folder / "out.html"
    report.write_text(KEPT, encoding="utf-8")
    if content is not None:
        path.write_bytes(content)
    elif fault == FOLDER:
        path.mkdir()
    else:
        os.mkfifo(path)
    # BLAS reserves address space for each core, which the cap would count.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    began = time.perf_counter()
    process = subprocess.Popen(
        [*PLANNER, *shlex.split(command.replace("out.html", str(report)).format(path))],
        env=environment,
        preexec_fn=cap_memory,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    if fault == ENDLESS:
        Thread(target=pour, args=(path, start), daemon=True).start()
    try:
        said = process.communicate(timeout=2 * MOST_SECONDS)[1]
    except subprocess.TimeoutExpired:
        process.kill()
        said = process.communicate()[1]
    seconds = time.perf_counter() - began
    faults = {
        f"exit {process.returncode}": process.returncode != 2,
        "no message about the file": str(path) not in said,
        "a traceback": "Traceback" in said,
        "too slow": seconds > MOST_SECONDS,
        "its output was harmed": report.read_text(encoding="utf-8") != KEPT,
    }
    return seconds, [what for what, happened in faults.items() if happened], said[-200:].strip()


def main(word):
    plan = subprocess.check_output([*PLANNER, "plan", *SMALL.split(), "--rate", "5", "--json"])
    times, failures = {}, 0
    for kind, fault, content in cases(plan):
        if word not in (name := f"{kind}, {fault}"):
            continue
        with tempfile.TemporaryDirectory() as folder:
            times[name], faults, said = run(Path(folder), kind, fault, content)
        if faults:
            failures += 1
            print(f"{name}: {', '.join(faults)} ({times[name]:.1f} s). {said}", flush=True)
    slowest = max(times, key=times.get)
    print(f"{len(times)} cases, {failures} failed. Slowest: {slowest}, {times[slowest]:.1f} s.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1] if len(sys.argv) > 1 else ""))
