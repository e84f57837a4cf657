"""The servers of a disaggregated service as one process, which has all of their GPUs."""

from dataclasses import replace
from typing import NamedTuple

from planner.engines.launching.parts import Site
from planner.engines.launching.words import THIS_MACHINE
from planner.features.launch import shell
from planner.features.launch.manifests.stack import ServiceContainers
from planner.features.launch.placement import visible_devices
from planner.spec.launch import Process, Router


class OneMachine(NamedTuple):
    servers: Process
    """One process that holds all files, the router's too, and exits when any server does."""
    ports: list[int]
    router: Router


def servers_and_router(service: ServiceContainers) -> OneMachine:
    sites = {pool.position: list(map(_in_container, pool.sites)) for pool in service.pools}
    # Only the router is reached from outside the pod.
    open_sites = {i: [replace(site, is_contained=True) for site in sites[i]] for i in sites}
    router = service.router(open_sites, 0)
    assert router is not None
    lines, ports, files = [], [], dict(router.files)
    for pool in service.pools:
        for site in sites[pool.position]:
            (process,) = pool.processes(site)
            env = shell.assignments(visible_devices(pool.server, site) | process.env, ())
            lines += shell.filled([*env, *shell.phrases(process.argv, ()), "&"])
            ports.append(site.port)
            files |= process.files
    # As process 1, bash would ignore the signal that ends the pod.
    script = ["trap 'kill $(jobs -p); wait; exit' TERM", *lines, "wait -n", "exit 1", ""]
    return OneMachine(Process(argv=("bash", "-c", "\n".join(script)), files=files), ports, router)


def _in_container(site: Site) -> Site:
    """Renumber a site's GPUs from 0, as a container sees them."""
    shared = site.shared_gpus
    return Site((0,), (THIS_MACHINE,), site.first_gpu - shared.start, range(len(shared)))
