"""A plan's servers in the format that was asked for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from planner.engines.launching.parts import Server
from planner.engines.launching.words import Variables, yaml_text
from planner.features.launch import front_door, notes, redundancy, script
from planner.features.launch.assembly import launch_of
from planner.features.launch.manifests import compose, kserve, kubernetes, nodes
from planner.features.launch.manifests.images import check_images
from planner.features.launch.manifests.stack import Document, Stack, check, stack_of
from planner.features.launch.servers import servers_of
from planner.features.launch.target import NO_PROMETHEUS, USUAL_PROMETHEUS, Target
from planner.features.schedule.answer import Schedule
from planner.question.effects import no_effect
from planner.report import renting
from planner.spec.choices import Format
from planner.spec.errors import InputError, listed
from planner.spec.launch import Launch
from planner.spec.plan import Plan

_NOT_RUN = "No manifest has run on GPUs, and the images' tags are unconfirmed."


class Manifest(Protocol):
    """What the module of each format provides."""

    USAGE: str
    BALANCES: bool
    """Whether the format load-balances replicas that have no router."""

    def refusals(self, stack: Stack) -> Iterator[str]:
        """Why the format cannot express this launch, if it cannot."""

    def documents(self, stack: Stack) -> Iterator[Document]: ...

    def notes(self, stack: Stack) -> Iterator[tuple[str, str]]:
        """Notes for the user, each with the name of the pool or service that it is about."""


_MANIFESTS: dict[Format, Manifest] = {
    "compose": compose,
    "kubernetes": kubernetes,
    "kserve": kserve,
}


def launch_as(
    target: Target,
    plan: Plan,
    checkpoints: Mapping[str, str],
    plan_notes: Sequence[str] = (),
    schedule: Schedule | None = None,
) -> Launch:
    """Write a plan's launch. `checkpoints` replace the published ones, by service. With a
    `schedule`, the plan is its peak, and the format must be one that scales."""
    variables = Variables()
    servers = servers_of(plan, checkpoints, variables)
    url = (target.prometheus or USUAL_PROMETHEUS) if schedule else NO_PROMETHEUS
    target = replace(target, prometheus=None if url == NO_PROMETHEUS else url)
    if target.prometheus:
        servers = [replace(server, is_scraped=True) for server in servers]
    unknown_weights = list(variables.meanings.values())
    launch = launch_of(plan, servers, checkpoints, variables, target.listen)
    if target.format == "script":
        all_notes = (
            *launch.notes,
            *front_door.notes(target.listen),
            *notes.shortfalls(plan),
            *plan_notes,
        )
        launch = launch.model_copy(update={"notes": all_notes})
        return launch.model_copy(update={"text": script.launch_script(launch)})
    if unknown_weights:
        cause = f"a manifest needs {unknown_weights[0]}. Give it, or use --format script."
        raise InputError(cause, option="checkpoint")
    check(servers, target)
    return _with_manifest(launch, servers, target, plan_notes, schedule)


def _with_manifest(
    launch: Launch,
    servers: Sequence[Server],
    target: Target,
    plan_notes: Sequence[str],
    schedule: Schedule | None,
) -> Launch:
    manifest, stack = _MANIFESTS[target.format], stack_of(launch, servers, target, schedule)
    if cause := next(manifest.refusals(stack), None):
        stacks = {
            name: stack_of(launch, servers, replace(target, format=name)) for name in _MANIFESTS
        }
        able = [name for name, other in _MANIFESTS.items() if not any(other.refusals(stacks[name]))]
        way_out = f"Use --format {listed([*able, 'script'], 'or')}."
        if schedule:
            way_out += " That cannot scale, so add --hold-peak."
        raise InputError(f"{cause} {way_out}", option="format")
    check_images(servers, target.images, can_be_script=not stack.schedule)
    documents = list(manifest.documents(stack))
    images = set(_images_in(documents))
    idle = (image for image in target.images.values() if image not in images)
    all_notes = (
        _NOT_RUN,
        *_machines(launch.plan, at_peak=bool(schedule)),
        manifest.USAGE,
        *front_door.notes(target.listen),
        *notes.merged([*manifest.notes(stack), *_common_notes(stack, manifest, launch)]),
        *notes.unpaid(stack.unpaid),
        *notes.shortfalls(launch.plan),
        *plan_notes,
        *_idle_resource(target, stack),
        *(no_effect("image", f"for {image}: no container here takes it") for image in idle),
    )
    launch = launch.model_copy(update={"notes": all_notes})
    comments = "\n".join([*script.heading(launch), "#", *script.remarks(launch)])
    return launch.model_copy(update={"text": f"{comments}\n{yaml_text(*documents)}"})


def _machines(plan: Plan, *, at_peak: bool) -> Iterator[str]:
    when = "At its peak it" if at_peak else "It"
    yield f"{when} needs {renting.briefly(plan, with_cloud=True)}, and creates no machines."


def _images_in(value: object) -> Iterator[str]:
    """The image of every container in a manifest."""
    if isinstance(value, dict):
        if "image" in value:
            yield value["image"]
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from _images_in(inner)


def _idle_resource(target: Target, stack: Stack) -> Iterator[str]:
    if target.rdma_resource and not any(map(nodes.needs_rdma, stack.pools)):
        yield no_effect("rdma_resource", "here: no pod crosses machines")


def _common_notes(stack: Stack, manifest: Manifest, launch: Launch) -> Iterator[tuple[str, str]]:
    balanced = {router.service for router in (*launch.routers, *launch.front_doors)}
    for pool in stack.pools:
        yield from ((pool.name, f"its image needs {software}.") for software in pool.server.needs)
        yield from ((pool.name, note) for note in notes.pool_notes(pool.server))
    for service in stack.services:
        servers = [pool.server for pool in service.pools]
        is_balanced = manifest.BALANCES or servers[0].pool.service in balanced
        routing = notes.routing_notes(servers, is_balanced=is_balanced)
        uncovered = redundancy.uncovered(servers, service.pools[0].lost)
        yield from ((service.name, note) for note in (*routing, *uncovered))
