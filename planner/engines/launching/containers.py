"""What `containers.toml` says of the engines' images, and of how a container gets its GPUs."""

import tomllib
from functools import cache
from importlib.resources import files

from pydantic import Field

from planner.spec.base import Spec
from planner.spec.choices import Engine
from planner.spec.gpu import Gpu


class Metrics(Spec):
    """The gauges of an engine's Prometheus page that count the requests which run or wait."""

    path: str = "/metrics"
    prefix: str
    requests: tuple[str, ...]
    of_decode: tuple[str, ...] = ()
    """A further queue of a decode server."""


class Packaging(Spec):
    """An engine's container images and cache folders."""

    images: dict[str, str]
    router_image: str | None = None
    """None where the router is in the engine's own image."""
    router_discovers_pods: bool = True
    router_liveness: str = "/liveness"
    router_readiness: str = "/readiness"
    """vllm-router's /health fails as soon as any one server is down, so it is no probe."""
    caches: dict[str, str]
    """Folders to keep over a restart, by the name of their volume."""
    start_timeout_variable: str | None = None
    metrics: Metrics

    def image_for(self, gpu: Gpu) -> str | None:
        return self.images.get(gpu.generation, self.images.get(gpu.vendor))


class Vendor(Spec):
    """How a container is given this vendor's GPUs."""

    resource: str
    docker_driver: str | None = None
    """Without a driver, a container sees all the host's GPUs, and a variable selects among them."""
    compose: dict[str, list[str]] = Field(default_factory=dict)
    rack_label: str | None = None
    """The label that is the same on the nodes of one scale-up domain."""


class Containers(Spec):
    front_door_image: str
    engines: dict[Engine, Packaging]
    vendors: dict[str, Vendor]


@cache
def containers() -> Containers:
    text = files("planner.engines.launching").joinpath("containers.toml").read_text("utf-8")
    return Containers.model_validate(tomllib.loads(text))
