"""A script of `planner launch`, run for real: SGLang on the CPU, its benchmark, and `calibrate`.

python benchmarks/real_launch.py ENVIRONMENT [FOLDER]

ENVIRONMENT is a virtual environment that has SGLang; nothing is written to it. FOLDER keeps the
script, the server's log and the results. The model, 270 MB, comes from the Hugging Face Hub.

This shows that the three commands work together. It says nothing of accuracy on a GPU: the plan
is for a GPU file that describes a small CPU, and the times are a CPU's.
"""

import contextlib
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "--engine sglang --role both --kv bf16 --users 4 --input 64 --output 16"
LOOPBACK = "127.0.0.1"
START_SECONDS, ALL_SECONDS = 600, 1200

# Two cores of an AMD EPYC (Zen 4), as PyTorch finds them: the sum of a 512 MiB tensor, and a
# product of two 2,048 × 2,048 matrices in BF16. `calibrate` refuses a run that is 10 times off, so
# the cores must be idle, and a far larger CPU needs its own rates here.
CPU_FILE = """\
title = "Two CPU cores"
# Untrue of a CPU, but the engine's table gives commands only for an architecture that it lists.
vendor = "nvidia"
architecture = "ada"
memory_mib = 23000
hbm_gb_s = 26
tflops = { bf16 = 0.21 }
gpus_per_node = 1
# A file needs a link, and a single device never uses it.
scale_up_gb_s = 26
"""

# Each flag's value on a CPU, and why.
FLAGS = {
    "--max-total-tokens": ("16384", "or the cache takes its fraction of the host's memory"),
}

# SGLang imports its compiled CPU kernels even where it then computes in plain PyTorch, and their
# build is not in the usual wheels. A call raises, so no result can come from this stand-in.
NO_KERNELS = """\
def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def absent(*args, **kwargs):
        raise NotImplementedError(f"sgl_kernel.{name} is not installed")

    return absent
"""

SESSION = """\
source ./launch.sh >server.log 2>&1
server=$!
until python3 -c {probe} 2>/dev/null; do
    if ! kill -0 "$server" 2>/dev/null || ((SECONDS > {seconds})); then
        tail -n 40 server.log
        echo "The server did not start."
        exit 1
    fi
    sleep 3
done
echo "The server is healthy after $SECONDS s. Running {benchmarks}."
{benchmarks}
"""


def only(pattern, script):
    found = set(re.findall(pattern, script, re.MULTILINE))
    if len(found) != 1:
        sys.exit(f"Expected one match of {pattern} in the script, not {len(found)}:\n{script}")
    return found.pop()


def free_port(wanted):
    """The script's own port unless it is taken: the benchmark must not load another's server."""
    with socket.socket() as probe:
        try:
            probe.bind((LOOPBACK, wanted))
        except OSError:
            probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


def for_cpu(script):
    """The script as a CPU needs it, its port, and what was changed."""
    was = only(r"^[^#\n]*\bsglang serve\b(?:.*\\\n)*.*&$", script)
    planned = int(only(r"--port (\d+)", was))
    flags, port = dict(FLAGS), free_port(planned)
    if port != planned:
        flags["--port"] = (str(port), "as the script's is taken; also in the benchmark's URL")
    serve, changes = was, []
    for flag, (value, why) in flags.items():
        given = re.search(rf"{flag} \S+", serve)
        if not given:
            serve = serve.removesuffix("&") + f"\\\n  {flag} {value} &"
            changes.append(f"added {flag} {value}, {why}")
        elif given[0] != f"{flag} {value}":
            serve = serve.replace(given[0], f"{flag} {value}")
            changes.append(f"{given[0]} became {value}, {why}")
    script = script.replace(was, serve).replace(f"{LOOPBACK}:{planned}", f"{LOOPBACK}:{port}")
    return script, port, changes


def variables_for(environment, folder):
    """Each variable that the shell gets, and why."""
    variables = {
        "MODEL_FILE": (MODEL, "which the script may ask for"),
        "GPU_FILE": (str(folder / "cpu.toml"), "which its calibrate line asks for"),
        "SGLANG_USE_CPU_ENGINE": ("1", "to choose the CPU"),
        "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": (
            (folder / "rendezvous").as_uri(),
            "as PyTorch's rendezvous would listen on every address",
        ),
    }
    has_kernels = [environment / "bin" / "python", "-B", "-c", "import sgl_kernel"]
    if subprocess.run(has_kernels, capture_output=True).returncode:
        (folder / "overlay").mkdir()
        (folder / "overlay" / "sgl_kernel.py").write_text(NO_KERNELS, encoding="utf-8")
        why = "for a stand-in for sgl_kernel, which can be imported and not called"
        variables["PYTHONPATH"] = (str(folder / "overlay"), why)
    return variables


def this_planner(folder):
    """A `planner` program that runs this checkout, whatever else is installed."""
    program = folder / "bin" / "planner"
    program.parent.mkdir()
    words = shlex.join(["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "planner"])
    program.write_text(f'#!/bin/sh\nexec {words} "$@"\n', encoding="utf-8")
    program.chmod(0o755)
    return program


def run_and_stop(session, folder, env):
    """The shell's exit status. It has a process group of its own, which ends with it."""
    shell = subprocess.Popen(["bash", "-c", session], cwd=folder, env=env, start_new_session=True)
    try:
        return shell.wait(ALL_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()


def main(environment, folder):
    if not (environment / "bin" / "sglang").exists():
        sys.exit(f"{environment} has no bin/sglang.")
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        sys.exit(f"{folder} is not empty, and an old result could pass for a new one.")

    planner = this_planner(folder)
    (folder / "cpu.toml").write_text(CPU_FILE, encoding="utf-8")
    words = ["launch", MODEL, "--gpu", "cpu.toml", *QUESTION.split()]
    print(f"$ planner {shlex.join(words)}\n")
    printed = subprocess.run(
        [planner, *words], cwd=folder, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    script, port, changes = for_cpu(printed)
    (folder / "launch.sh").write_text(script, encoding="utf-8")
    variables = variables_for(environment, folder)
    print(printed, "Changes to the script:", *(f"- {change}" for change in changes), sep="\n")
    print(
        "Variables:", *(f"- {k}={value}, {why}" for k, (value, why) in variables.items()), sep="\n"
    )

    env = os.environ | {name: value for name, (value, _) in variables.items()}
    env["PATH"] = os.pathsep.join([str(planner.parent), str(environment / "bin"), env["PATH"]])
    env["no_proxy"] = ",".join(filter(None, [LOOPBACK, env.get("no_proxy", env.get("NO_PROXY"))]))
    env["PYTHONDONTWRITEBYTECODE"] = "1"
    probe = f"import urllib.request as r; r.urlopen('http://{LOOPBACK}:{port}/health', timeout=60)"
    if not (functions := re.findall(r"^(benchmark_\w+)\(\)", script, re.MULTILINE)):
        sys.exit("The script has no benchmark function.")
    benchmarks = " && ".join(functions)
    session = SESSION.format(probe=shlex.quote(probe), seconds=START_SECONDS, benchmarks=benchmarks)
    if status := run_and_stop(session, folder, env):
        sys.exit(f"Failed with exit status {status}. The server is stopped.")

    (written,) = folder.glob("*.calibration.toml")
    calibration = written.read_text(encoding="utf-8")
    print(f"\n{written.name}:\n{calibration}")
    if not tomllib.loads(calibration)["runs"]:
        sys.exit("calibrate used no run.")
    print("The server started, its benchmark ran, and calibrate fitted the result. It is stopped.")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    sys.stdout.reconfigure(line_buffering=True)
    # An exit, unlike the default action, passes through the code that stops the server.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), Path(*sys.argv[2:] or [scratch]).resolve())
