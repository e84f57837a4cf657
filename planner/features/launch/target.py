"""Where a launch is to run: its format, images, namespace, RDMA resource and addresses."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Annotated, Self

from planner.question.table import Option
from planner.spec.base import one_of
from planner.spec.choices import Format
from planner.spec.errors import InputError, shortened

Images = str | Sequence[str] | Mapping[str, str]
"""One image; or "FOR=IMAGE" each, or a table, where FOR is an engine, a GPU, "router" or
"front-door"."""

_FORMAT = Option(kind=Annotated[Format, one_of("format", Format)])
_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_./:@-]*")
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w.~%/-]*)?", re.ASCII)
_RESOURCE = re.compile(
    r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?/[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII
)

USUAL_PROMETHEUS = "http://prometheus-operated.monitoring.svc:9090"
"""The Service that the Prometheus Operator makes, in the namespace that kube-prometheus uses."""
NO_PROMETHEUS = "none"


@dataclass(frozen=True)
class Target:
    format: Format
    images: Mapping[str | None, str]
    """Images by engine, GPU or component. The key None is for all other servers."""
    namespace: str | None
    rdma_resource: str | None
    listen: str | None
    """The IP address of the front door, if there is to be one."""
    prometheus: str | None = None
    """The URL at which KEDA asks for the servers' load."""

    @classmethod
    def of(
        cls,
        format: str | None,
        image: Images | None,
        namespace: str | None,
        rdma_resource: str | None,
        listen: str | None,
        prometheus: str | None,
    ) -> Self:
        chosen: Format = "script" if format is None else _FORMAT.parse("format", format)
        images = _images(image)
        if images and chosen == "script":
            cause = "a script starts no containers. Add --format compose, kubernetes or kserve."
            raise InputError(cause, option="image")
        if namespace is not None and chosen in ("script", "compose"):
            raise InputError("needs --format kubernetes or kserve.", option="namespace")
        if namespace is not None and not _is_a(_NAMESPACE, namespace):
            cause = (
                f'"{shortened(namespace)}" is not a namespace: at most 63 small letters and '
                "digits, with hyphens between."
            )
            raise InputError(cause, option="namespace")
        if rdma_resource is not None and chosen != "kubernetes":
            raise InputError("needs --format kubernetes.", option="rdma_resource")
        if rdma_resource is not None and not _is_a(_RESOURCE, rdma_resource):
            cause = f'"{shortened(rdma_resource)}" is not a resource, such as rdma/roce_gdr.'
            raise InputError(cause, option="rdma_resource")
        address = None if listen is None else _address(listen, chosen)
        if prometheus is not None:
            _check_prometheus(prometheus, chosen)
        return cls(chosen, images, namespace, rdma_resource, address, prometheus)


def _check_prometheus(url: str, format: Format) -> None:
    # The URL is not shown, since one that is refused may hold a login.
    if url != NO_PROMETHEUS and not _is_a(_URL, url):
        cause = "takes a URL with no login or query, such as http://prometheus.monitoring:9090."
    elif format != "kubernetes":
        cause = "needs --format kubernetes."
    else:
        return
    raise InputError(cause, option="prometheus")


def _address(given: str, format: Format) -> str:
    try:
        # Refuse an IPv6 zone, which may hold any text.
        address = ip_address(str(given).replace("%", "?"))
    except ValueError:
        cause = f'"{shortened(given)}" is not an IP address, such as 10.0.0.5, or 0.0.0.0 for all.'
        raise InputError(cause, option="listen") from None
    if address.is_loopback and format == "kubernetes":
        cause = f"a load balancer cannot take {address}. Give its address, or 0.0.0.0 for any."
        raise InputError(cause, option="listen")
    return str(address)


def _images(given: Images | None) -> dict[str | None, str]:
    pairs: list[tuple[str | None, str]]
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        texts = given if isinstance(given, list | tuple) else [] if given is None else [given]
        parts = (str(text).rpartition("=") for text in texts)
        pairs = [(key.casefold() if has_key else None, image) for key, has_key, image in parts]
    images: dict[str | None, str] = {}
    for key, image in pairs:
        if not _is_a(_IMAGE, image):
            cause = f'"{shortened(image)}" is not an image, such as team/vllm:v1.'
            raise InputError(cause, option="image")
        if images.setdefault(key, image) != image:
            cause = f"two are given for {shortened(key or 'the servers')}. Keep one."
            raise InputError(cause, option="image")
    return images


def _is_a(pattern: re.Pattern[str], value: object) -> bool:
    return isinstance(value, str) and pattern.fullmatch(value) is not None
