"""The servers of a script, with the resources that it asks of Slurm."""

import argparse
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from planner.features.audit.commands import in_script
from planner.features.audit.documents import as_count
from planner.features.audit.found import Found, Holding
from planner.features.audit.gpu_types import types_named
from planner.features.audit.holdings import ALONE, PART_OF_A_GPU
from planner.spec.errors import InputError, shortened

_OPTIONS = (
    *("--nodes -N", "--ntasks -n", "--ntasks-per-node", "--tasks-per-node", "--array -a"),
    *("--gres", "--gpus -G", "--gpus-per-node", "--gpus-per-task", "--gpus-per-socket"),
    "--constraint -C",
)
_GPUS = re.compile(r"(?:([\w.-]+):)?(\d{1,4})|([\w.-]+)")
_PART = re.compile(r"\dg\.\d+gb|^(mps|shard)\b")
_OTHER_SCHEDULER = re.compile(r"^#(PBS|BSUB|\$) +-", re.MULTILINE)
_STARTERS = ("srun", "sbatch", "salloc")


def servers(text: str) -> Iterator[Found]:
    job = _options(_directives(text))
    holding, gpu_name = _holding(job)
    variables = {}
    if job:
        nodes = str(holding.nodes)
        variables = {"SLURM_NNODES": nodes, "SLURM_JOB_NUM_NODES": nodes}
        variables["SLURM_NTASKS"] = str(_tasks(job))
    if holding.gpus:
        each = str(holding.gpus // holding.nodes)
        variables |= {"SLURM_GPUS_ON_NODE": each, "SLURM_GPUS_PER_NODE": each}
        variables["SLURM_GPUS"] = str(holding.gpus)
    unread = [
        f"Its #{name} lines are not read, so GPUs that it holds and does not use are left out."
        for name in _OTHER_SCHEDULER.findall(text)[:1]
    ]
    for server in in_script(text, variables):
        is_step = any(word in _STARTERS for word in server.launcher)
        step = _options(server.launcher) if is_step else {}
        if not job and not step:
            yield server.doubting(*unread)
            continue
        own, name = (holding, gpu_name) if job else _holding(step)
        server = replace(server, gpu_name=_constrained(name, {**job, **step}))
        # Each of a step's tasks runs the command, unless together they are one server.
        is_one = any(word.endswith("trtllm-llmapi-launch") for word in server.launcher)
        if "srun" in server.launcher and not is_one:
            tasks = _tasks(step if step.keys() & {"ntasks", "nodes"} else {**job, **step})
            if tasks > server.flags.nodes:
                server = server.uncounted(f"srun starts it as {tasks:,} tasks")
        yield server.held_by(own).uncounted("it is a job array" if "array" in job | step else "")


def _constrained(name: str, options: Mapping[str, str]) -> str:
    """The GPU type's name, or that of the one node feature that names a type."""
    if "|" in (constraint := options.get("constraint", "")):
        return name
    features = [feature for feature in re.split("[&,]", constraint) if types_named(feature)]
    return name or next(iter(features), "")


def _directives(text: str) -> list[str]:
    """Slurm reads the #SBATCH lines up to the first command."""
    words: list[str] = []
    for line in map(str.strip, text.split("\n")):
        if line.startswith("#SBATCH"):
            try:
                words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError:
                raise InputError("has an #SBATCH line with a quote that is never closed.") from None
        elif words and line and not line.startswith("#"):
            break
    if "hetjob" in words or "packjob" in words:
        raise InputError(f"is a heterogeneous job, which is not read. Instead, {ALONE}.")
    return words


def _options(words: Sequence[str]) -> dict[str, str]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for names in _OPTIONS:
        parser.add_argument(*names.split(), nargs="?")
    # What follows a container's runtime or an interpreter is no longer Slurm's.
    ends = (at for at, w in enumerate(words) if w in ("docker", "podman", "conda", "mpirun"))
    options = vars(parser.parse_known_args(words[: next(ends, None)])[0])
    return {name: value for name, value in options.items() if value}


def _count(options: Mapping[str, str], name: str, default: int) -> int:
    # Nodes may be a range, which is sure only where its ends are equal.
    value = options.get(name) and re.sub(r"^(\d+)-\1$", r"\1", options[name])
    return max(as_count(value, default, f"Slurm's --{name.replace('_', '-')}"), 1)


def _tasks_per_node(options: Mapping[str, str], default: int) -> int:
    return _count(options, "ntasks_per_node", _count(options, "tasks_per_node", default))


def _tasks(options: Mapping[str, str]) -> int:
    return _count(options, "ntasks", _count(options, "nodes", 1) * _tasks_per_node(options, 1))


def _nodes(options: Mapping[str, str]) -> int:
    """Without --nodes, Slurm gives as many as the tasks need."""
    tasks = _count(options, "ntasks", 1)
    return _count(options, "nodes", -(-tasks // _tasks_per_node(options, tasks)))


def _holding(options: Mapping[str, str]) -> tuple[Holding, str]:
    """What the options hold, and the GPU type that they name."""
    nodes = _nodes(options)
    generic = options.get("gres", "").removeprefix("gres/").split(",")
    gres = ",".join(r[4:] or "1" for r in generic if r.partition(":")[0] == "gpu")
    requests = {
        "--gpus": (options.get("gpus"), 1),
        "--gpus-per-node": (options.get("gpus_per_node"), nodes),
        "--gres": (gres, nodes),
        "--gpus-per-task": (options.get("gpus_per_task"), _tasks(options)),
    }
    for asked in filter(_PART.search, [*generic, *(text or "" for text, _ in requests.values())]):
        raise InputError(f"asks for {shortened(asked)}, {PART_OF_A_GPU}")
    for key, (text, times) in requests.items():
        if text and (found := _GPUS.fullmatch(text)):
            return Holding(int(found[2] or 1) * times, key, nodes), found[1] or found[3] or ""
        if text:
            raise InputError(f"its {key} is not one type and count of GPUs. Instead, {ALONE}.")
    if "gpus_per_socket" in options:
        raise InputError("asks for GPUs by the socket. Ask with --gpus-per-node.")
    return Holding(0, "--nodes", nodes), ""
