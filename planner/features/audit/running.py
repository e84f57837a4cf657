"""One pool as it is deployed, with its model, GPU and layout."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from planner import engines
from planner.engines.launching.arguments import Arguments, Settings, settings_of
from planner.engines.memory import budget_of
from planner.engines.rules import overlap_refusals, physical_refusals
from planner.features.audit.checkpoints import Served, served_by
from planner.features.audit.curve import Curve
from planner.features.audit.found import Found
from planner.features.audit.gpu_types import gpu_of
from planner.features.audit.options import Parsed
from planner.physics.arrays import one
from planner.physics.budget import CacheLoad
from planner.physics.cache import index_share
from planner.physics.datasheet import Datasheet
from planner.physics.layouts import Layouts
from planner.question.models import as_served
from planner.question.options import PlanOptions
from planner.question.scenario import Source
from planner.solve import check
from planner.solve.presolve.candidates import Candidates
from planner.solve.space import batch_limit, requests_on
from planner.spec import catalogue
from planner.spec.catalogue import Reference
from planner.spec.deployment import MAX_DRAFT_TOKENS, Deployment
from planner.spec.errors import InputError, listed, located
from planner.spec.files import from_options
from planner.spec.gpu import Gpu
from planner.spec.pool import Pool
from planner.spec.question import Question
from planner.spec.units import MAX_GPUS

_LEAST_CHUNK = 64


@dataclass(frozen=True)
class Running:
    """One pool as it is deployed. `deployment.batch` is the engine's maximum batch."""

    arguments: Arguments
    served: Served
    gpu: Gpu
    gpu_reference: Reference
    deployment: Deployment
    replicas: int
    copies: int
    """The replicas that one server runs."""
    idle_gpus: int
    """The GPUs that the pool requests from the cluster and does not use."""
    gpus_key: str
    memory_fraction: float | None
    max_length: int | None
    has_graphs: bool
    host_bytes: float
    warnings: tuple[str, ...]

    @cached_property
    def layouts(self) -> Layouts:
        return Layouts.of(self.served.model, [self.gpu], [self.deployment])

    def changed(self, **settings: object) -> "Running":
        return replace(self, deployment=self.deployment.model_copy(update=settings))

    def question(self, options: Mapping[str, Any]) -> Question:
        """`options` are those of `plan`."""
        asked = cast(PlanOptions, {"gpu": [self.gpu_reference], **options})
        return Source(self.served.reference, asked, self.served.model).question({})

    def part_of(self, whole: Question) -> Question:
        """This pool's question, with its own model and its own nodes."""
        offers = tuple(
            offer.model_copy(update={"gpu": self.gpu}) if offer.gpu.key == self.gpu.key else offer
            for offer in whole.offers
        )
        asked = whole.model_copy(update={"model": self.served.model, "offers": offers})
        return asked.of_pool(self.deployment.role)

    def timing(self, timing: Datasheet) -> Datasheet:
        return replace(timing, has_graphs=self.has_graphs)

    def largest_batch(self, question: Question) -> int:
        """The largest batch that the flags, the KV cache and the token budget allow, or 0."""
        load = CacheLoad.of(question.service.workload, self.deployment.cache_split)
        fits = one(budget_of(self.layouts, load, self.memory_fraction).largest_batch())
        steps = one(batch_limit(self.layouts, requests_on(self.layouts, question)))
        return int(min(self.deployment.batch, fits, steps))

    def longest_held(self, question: Question) -> int:
        """The most tokens of one request that its cache holds."""
        load = CacheLoad.of(question.service.workload, self.deployment.cache_split)

        def overflows(tokens: int) -> bool:
            budget = budget_of(self.layouts, replace(load, limit=tokens), self.memory_fraction)
            return not one(budget.largest_batch())

        most = self.served.model.max_context
        return bisect_left(range(1, most), True, key=overflows) if overflows(most) else most

    @property
    def promised_limit(self) -> int | None:
        """The context limit that must fit: the flag's, or on vLLM the model's by default."""
        insists = self.deployment.engine == "vllm" and not self.arguments.is_auto("max_length")
        return self.max_length or (self.served.model.max_context if insists else None)

    def context_limit(self, question: Question) -> int:
        most = self.served.model.max_context
        return min(self.promised_limit or self.longest_held(question) or most, most)

    def curve(self, question: Question, timing: Datasheet) -> Curve:
        asked = question.model_copy(update={"model": self.served.model})
        split = self.deployment.cache_split
        candidates = Candidates(asked, self.layouts, self.timing(timing), split)
        batches = np.arange(1, self.largest_batch(question) + 1)
        points = candidates.at(np.zeros_like(batches), batches)
        return Curve(points, self.deployment.dp, int(self.layouts.size[0]))

    def pool(self, question: Question, timing: Datasheet, batch: int, share: float = 1) -> Pool:
        deployment = self.deployment.model_copy(update={"batch": max(batch, 1)})
        sizing = check.Sizing(self.replicas, share=share)
        pool = check.pool_of(
            question, deployment, sizing, None, self.timing(timing), self.memory_fraction
        )
        return pool.model_copy(update={"batch_limit": pool.batch})


def running_of(found: Found, text: str, given: Parsed) -> Running:
    arguments = found.arguments
    served = served_by(arguments, text, found.folder, given["model"], given["weights"])
    reference, warnings = gpu_of(found, given["gpu"])
    with located(option="gpu"):
        gpu = catalogue.find_gpu(reference)
    settings = settings_of(arguments, served.model, gpu)
    served, settings = _with_draft(served, settings, arguments, warnings)
    deployment = _deployment(found, arguments, served, gpu, settings)
    gpu = _on_its_nodes(gpu, found.node_gpus, arguments.gpus // settings.copies, warnings)
    layouts = Layouts.of(served.model, [gpu], [deployment])
    if any(refusal.broken[0] for refusal in overlap_refusals(layouts)):
        warnings.append(f"Its {deployment.overlap} overlap has nothing to hide in this layout.")
        deployment = deployment.model_copy(update={"overlap": "none"})
        layouts = Layouts.of(served.model, [gpu], [deployment])
    if refusal := engines.first_refusal(layouts, deployment.role):
        rule = refusal.rule.removesuffix(".")
        # A missing NIC rate is a gap in our data, and does not stop the server.
        networked = gpu.model_copy(update={"nic_gb_s": gpu.nic_gb_s or 1})
        physical = physical_refusals(Layouts.of(served.model, [networked], [deployment]))
        if any(each.broken[0] for each in physical):
            raise InputError(f"cannot start: {rule}.")
        warnings.append(f"The planner would not plan this: {rule}. Its figures are less sure.")
    if layouts.uses_all_to_all[0] and not settings.has_all_to_all:
        warnings.append("Its flags name no all-to-all, so it may be slower than predicted.")
    size = int(layouts.size[0]) * settings.copies
    warnings += _doubts(found, arguments, deployment)
    replicas = found.count * settings.copies
    fraction = arguments.number("memory_fraction")
    if replicas * size > MAX_GPUS * settings.copies or not 0 < (fraction or 1) <= 1:
        raise InputError(f"needs a memory fraction of at most 1, and at most {MAX_GPUS:,} GPUs.")
    return Running(
        arguments=arguments,
        served=served,
        gpu=gpu,
        gpu_reference=reference,
        deployment=deployment,
        replicas=replicas,
        copies=settings.copies,
        idle_gpus=round(found.idle_gpus * found.count),
        gpus_key=found.holding.key if found.holding else "",
        memory_fraction=fraction,
        max_length=arguments.count("max_length") or None,
        has_graphs=not arguments.has("eager"),
        host_bytes=_host_bytes(settings, layouts, fraction),
        warnings=(*served.notes, *warnings),
    )


def _on_its_nodes(gpu: Gpu, each: int, size: int, warnings: list[str]) -> Gpu:
    """The GPU type with nodes of `each` GPUs, where a replica of `size` is spread that thinly."""
    if not 0 < each < min(size, gpu.gpus_per_node) or gpu.island > gpu.gpus_per_node:
        return gpu
    if not gpu.nic_gb_s:
        raise InputError(
            f"spans nodes, and the network between those of {gpu.title} is not known. Give --gpu "
            "a GPU file with nic_gb_s."
        )
    warnings.append(
        f"A replica spans nodes with {each} of its GPUs on each, so it is timed over a network of "
        f"{gpu.nic_gb_s:g} GB/s for each GPU. On a slower one it serves less."
    )
    nodes = {"gpus_per_node": each, "scale_up_domain": min(gpu.scale_up_domain, each)}
    return gpu.model_copy(update=nodes)


def _host_bytes(settings: Settings, layouts: Layouts, fraction: float | None) -> float:
    if settings.host_bytes or not settings.host_ratio:
        return settings.host_bytes / (1 - settings.host_omits_index * one(index_share(layouts)))
    idle = CacheLoad(settings.role, context=1, ending=1, longest=1)
    return max(settings.host_ratio * one(budget_of(layouts, idle, fraction).room), 0)


def _doubts(found: Found, arguments: Arguments, deployment: Deployment) -> Iterator[str]:
    yield from found.doubts
    if arguments.unmodelled:
        yield f"The effect of {listed(arguments.unmodelled)} is not counted."
    if deployment.role == "both" and transfers_kv(arguments):
        yield "It has a KV connector but no role. If it only prefills or only decodes, give --role."


def transfers_kv(arguments: Arguments) -> bool:
    connectors = [arguments.values.get(name) for name in ("connector", "connector_list")]
    return "nixl" in str(connectors).casefold()


def _deployment(
    found: Found, arguments: Arguments, served: Served, gpu: Gpu, settings: Settings
) -> Deployment:
    fields = {k: v for k, v in vars(settings).items() if k in Deployment.model_fields}
    fields |= {
        "role": found.role or settings.role,
        "batch": max(settings.batch, 1),
        "chunk_tokens": max(settings.chunk_tokens, _LEAST_CHUNK),
        "redundant_experts": settings.redundant_experts if settings.ep > 1 else 0,
        "cache_split": "fitted" if arguments.has("fitted_pools") else "default",
        "kv_dtype": arguments.kv_dtype(),
    }
    try:
        named = {"gpu": gpu.name, "engine": found.engine, "weight_dtype": served.weights}
        return from_options(Deployment, fields | named)
    except InputError as error:
        raise InputError(f"its {error.option} {error.cause}") from None


def _with_draft(
    served: Served, settings: Settings, arguments: Arguments, warnings: list[str]
) -> tuple[Served, Settings]:
    """Apply speculative decoding. A method that cannot be modelled is left out, with a warning."""
    model = as_served(served.model, None, arguments.has("text_only") and served.model.multimodal)
    method, source = (arguments.text("draft_method") or "").casefold(), arguments.text("draft")
    is_timed = settings.draft_tokens <= MAX_DRAFT_TOKENS
    if settings.draft_tokens and (method == "eagle3" or (source and not method)):
        try:
            model = as_served(model, source, None)
            is_timed &= bool(model.eagle)
        except InputError:
            is_timed = False
    elif settings.draft_tokens:
        is_timed &= bool(model.draft_layers) and (
            method in ("", "eagle", "nextn") or "mtp" in method
        )
        model = model.model_copy(update={"draft": None}) if model.eagle else model
    if not is_timed:
        warnings.append("Its method of speculative decoding is not modelled, and is not counted.")
        settings = replace(settings, draft_tokens=0)
    return served._replace(model=model), settings
