"""The image of each server and router: the engine's own, or that of `--image`."""

from collections.abc import Mapping, Sequence

from planner.engines import TITLES
from planner.engines.launching.containers import containers
from planner.engines.launching.parts import Server
from planner.spec.errors import InputError, listed, unknown

_ROUTER, _FRONT_DOOR = "router", "front-door"


def images_of(
    servers: Sequence[Server], given: Mapping[str | None, str]
) -> tuple[list[str], list[str]]:
    """Each server's image, and the image of its router. `check_images` validates them."""
    known = dict.fromkeys(
        [*(key for server in servers for key in _keys(server)), _ROUTER, _FRONT_DOOR]
    )
    for key in given:
        if key is not None and key not in known:
            raise InputError(unknown("engine or GPU", key, known), option="image")
    unnamed = [server for server in servers if given.keys().isdisjoint(_keys(server))]
    if None in given and len({(s.pool.engine, s.gpu.vendor) for s in unnamed}) > 1:
        cause = (
            "the pools differ in engine or GPU vendor, so they cannot share one. Name an engine "
            f"or a GPU, as in {unnamed[0].pool.engine}={given[None]}."
        )
        raise InputError(cause, option="image")
    images = [_given(server, given) or _published(server) or "" for server in servers]
    routers = [
        given.get(_ROUTER) or containers().engines[server.pool.engine].router_image or image
        for server, image in zip(servers, images, strict=True)
    ]
    return images, routers


def front_door_image(given: Mapping[str | None, str]) -> str:
    return given.get(_FRONT_DOOR) or containers().front_door_image


def check_images(
    servers: Sequence[Server], given: Mapping[str | None, str], *, can_be_script: bool
) -> None:
    """Refuse to name a published image that cannot run a server's command."""
    for server in (server for server in servers if not _given(server, given)):
        engine, published = server.pool.engine, _published(server)
        way_out = f"as --image {engine}=IMAGE{', or use --format script' if can_be_script else ''}."
        if published is None:
            cause = f"no published image is known to run {TITLES[engine]} on {server.gpu.title}"
            raise InputError(f"{cause} with these flags. Give your own {way_out}", option="image")
        if server.needs:
            cause = f"{server.name} needs {listed(server.needs)}, which {published} lacks."
            raise InputError(f"{cause} Give an image that has it {way_out}", option="image")


def _keys(server: Server) -> tuple[str, str]:
    return server.gpu.name, server.pool.engine


def _given(server: Server, given: Mapping[str | None, str]) -> str | None:
    return next((given[key] for key in (*_keys(server), None) if key in given), None)


def _published(server: Server) -> str | None:
    return containers().engines[server.pool.engine].image_for(server.gpu)
