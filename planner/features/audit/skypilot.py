"""The servers of a SkyPilot task or service."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from planner.features.audit.commands import in_script
from planner.features.audit.documents import as_count, as_list, as_table, inside
from planner.features.audit.found import Found, Holding
from planner.features.audit.gpu_types import types_named
from planner.features.audit.holdings import PART_OF_A_GPU
from planner.spec import catalogue
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, listed, shortened


def servers(task: Mapping[str, Any], gpu: Reference | None) -> Iterator[Found]:
    """`gpu` is --gpu, which picks among the task's choices."""
    if not isinstance(task.get("run"), str) or not task.keys() & {"resources", "service", "envs"}:
        return
    name, each = _accelerator(as_table(task.get("resources")), gpu)
    nodes = max(as_count(task.get("num_nodes"), 1, "num_nodes"), 1)
    variables = {str(k): str(v) for k, v in as_table(task.get("envs")).items() if v is not None}
    variables |= {"SKYPILOT_NUM_NODES": str(nodes), "SKYPILOT_NODE_RANK": "0"}
    variables |= {"SKYPILOT_NUM_GPUS_PER_NODE": str(each)} if each else {}
    count, why = _replicas(task)
    holding = Holding(each * nodes, "accelerators", nodes, count)
    for server in in_script(task["run"], variables):
        placed = replace(server, place=f"run, {server.place}", count=count, gpu_name=name)
        yield replace(placed.held_by(holding).uncounted(why), machine=None)


def _replicas(task: Mapping[str, Any]) -> tuple[int, str]:
    """The count, and why it is not sure if it is not."""
    if "pool" in task:
        return 1, "it is a pool of workers"
    if not (policy := as_table(inside(task, "service", "replica_policy"))):
        return as_count(inside(task, "service", "replicas"), 1, "replicas"), ""
    least = as_count(policy.get("min_replicas"), 1, "min_replicas")
    if as_count(policy.get("max_replicas"), least, "max_replicas") != least:
        return 1, "it is autoscaled"
    return least + as_count(policy.get("num_overprovision"), 0, "num_overprovision"), ""


def _accelerator(resources: Mapping[str, Any], gpu: Reference | None) -> tuple[str, int]:
    """The type and the count on each node, or 0 where they are not stated."""
    options = as_list(resources.get("any_of")) + as_list(resources.get("ordered"))
    merged = [{**resources, **as_table(option)} for option in options or [{}]]
    choices = list(dict.fromkeys(choice for option in merged for choice in _choices(option)))
    if choices[1:]:
        wanted = gpu and catalogue.name_of(gpu)
        picked = [choice for choice in choices if wanted in types_named(choice[0], loosely=True)]
        if not picked or len({count for _, count in picked}) > 1:
            shown = listed((shortened(":".join(choice)) for choice in choices[:6]), "or")
            remedy = (
                "Leave only the one that runs." if picked else "Name the one that runs with --gpu."
            )
            raise InputError(f"may run on {shown}. {remedy}")
        choices = picked
    name, count = choices[0] if choices else ("", "0")
    if count.startswith("0."):
        raise InputError(f"asks for {shortened(count)} of a GPU, {PART_OF_A_GPU}")
    return name, as_count(count, 1, "a count of accelerators")


def _choices(resources: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    given = resources.get("accelerators")
    # In YAML, {L4:1, A100:2} is a table of two names with no values.
    entries = [f"{k}:{v}" if v else str(k) for k, v in as_table(given).items()]
    for entry in [given] if isinstance(given, str) else entries or as_list(given):
        name, _, count = str(entry).partition(":")
        yield name.strip(), count.strip() or "1"
    if not given and (name := str(resources.get("instance_type") or "")):
        if not (instance := catalogue.find_instance(name)):
            raise InputError(f"the GPUs of {shortened(name)} are not known. Add its accelerators.")
        yield instance.gpu, str(instance.gpus)
