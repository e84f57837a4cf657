"""Small random models, GPUs and questions."""

from hypothesis import strategies as st

from planner.spec import layers
from planner.spec.choices import OVERLAPS
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.question import Instance, Offer, Question
from planner.spec.service import ServiceSummary, Targets
from planner.spec.workload import workload_of

pick = st.sampled_from

_LATENT = {"heads": 32, "q_rank": 768, "kv_rank": 512, "nope_dim": 128, "rope_dim": 64}
ATTENTIONS = [
    layers.GroupedQuery(heads=32, kv_heads=8, head_dim=128),
    layers.GroupedQuery(heads=16, kv_heads=2, head_dim=128, output_gate=True),
    layers.Sliding(heads=32, kv_heads=4, head_dim=64, window=512),
    layers.Latent(**_LATENT, value_dim=128),
    layers.SparseLatent(**_LATENT, value_dim=128, index_heads=16, index_dim=128, top_k=1024),
    layers.Linear(heads=32, key_heads=16, key_dim=128, value_dim=128),
]
FEED_FORWARDS = [
    layers.Experts(experts=64, top_k=6, width=1024, shared_width=1024),
    layers.Experts(experts=8, top_k=2, width=4096),
    layers.Dense(width=8192),
]


def maybe(values):
    return st.none() | values


@st.composite
def models(draw):
    group = st.builds(
        layers.LayerGroup,
        count=st.integers(3, 20),
        attention=pick(ATTENTIONS),
        feed_forward=pick(FEED_FORWARDS),
    )
    return Model(
        name="model",
        title="Model",
        architecture="deepseek_v3",
        hidden=draw(pick([2048, 4096])),
        vocabulary=32_000,
        max_context=100_000,
        draft_layers=1,
        weights={"dtype": draw(pick(["bf16", "fp8", "fp4"])), "group": 32},
        layers=draw(st.lists(group, min_size=1, max_size=2)),
    )


@st.composite
def gpus(draw, name="gpu", nic=None):
    node = draw(pick([2, 4]))
    tflops = draw(st.integers(50, 2000))
    # On each of these, vLLM has some layout for every generated model.
    vendor, architecture = draw(
        pick([("nvidia", "blackwell"), ("amd", "cdna4"), ("nvidia", "hopper")])
    )
    return Gpu(
        name=name,
        title=name,
        vendor=vendor,
        architecture=architecture,
        memory_mib=draw(st.integers(16, 96)) * 1024,
        hbm_gb_s=draw(st.integers(300, 8000)),
        tflops={"bf16": tflops, "fp8": draw(pick([2 * tflops, None]))},
        gpus_per_node=node,
        scale_up_domain=draw(pick([node, 1])),
        scale_up_gb_s=draw(pick([450, 32, 4])),
        scale_up_mesh=draw(st.booleans()),
        nic_gb_s=nic,
    )


@st.composite
def offers(draw, name):
    price = draw(pick([1.0, 2.0, 2.1, 4.2]) | st.integers(30, 900).map(lambda cents: cents / 100))
    return Offer(gpu=draw(gpus(name)), price=price, stock=draw(maybe(st.integers(1, 40))))


@st.composite
def questions(draw, roles=("both", "decode", "prefill")):
    """At most 64 GPUs in replicas of at most 4, so that brute force can try everything."""
    model, role = draw(models()), draw(pick(roles))
    demand = draw(pick(["rate", None] if role == "prefill" else ["rate", None, "users"]))
    targets = Targets(
        speed=None if role == "prefill" else draw(maybe(st.floats(10, 300))),
        ttft_ms=None if role == "decode" else draw(maybe(st.floats(50, 2000))),
        rate=draw(st.floats(0.1, 200)) if demand == "rate" else None,
        users=draw(st.integers(1, 2000)) if demand == "users" else None,
        max_gpus=draw(pick([64, 64, 12, 3])),
        budget=draw(maybe(st.floats(3, 200))),
        confidence=draw(pick([None, None, 0.9])),
        link_load=draw(pick([0.8, 0.3, 0.05])),
        headroom=draw(pick([0.15, 0.4])),
    )
    lengths = draw(pick([1000, 100, 4000, 20_000])), draw(pick([500, 20, 4000]))
    service = ServiceSummary(
        name="service",
        model=model.name,
        model_title=model.title,
        workload=workload_of(model, role, *lengths, None, draw(pick([0, 0, 0.6]))),
        targets=targets,
    )
    return Question(
        service=service,
        model=model,
        offers=[draw(offers(name)) for name in "ab"[: draw(pick([2, 1]))]],
        open_search=False,
        arrangements=(role,),
        draft_tokens=draw(pick([(0,), (0,), (0, 2)])),
        mix=False,
        basis="on-demand",
        engines=("vllm", *draw(pick([(), ("sglang",), ("trtllm",), ("custom",)]))),
        weight_dtypes=(model.weights.dtype,),
        kv_dtypes=draw(pick([("bf16",), ("bf16", "fp8")])),
        overlaps=draw(pick([OVERLAPS, ("none",)])),
    )


@st.composite
def instances(draw, price, node, has_nic):
    """Small ones may cost more for each GPU. A whole node may lack a fabric, or have a minimum."""
    small = [
        Instance(name=f"x{n}", gpus=n, usd_per_hour=n * price * draw(pick([1, 1.25])))
        for n in (1, 2, 4)
        if n <= node
    ]
    minimum, multiple = draw(pick([(1, 1), (1, 1), (1, 1), (2, 1), (2, 2)]))
    joined = Instance(
        name="joined",
        gpus=node,
        usd_per_hour=node * price * draw(pick([1, 1.5])),
        fabric="rdma",
        minimum=minimum,
        multiple=multiple,
    )
    sold = draw(st.lists(pick(small), unique=True))
    if has_nic and draw(pick([True, True, False])):
        return (*sold, joined)
    return tuple(sold) or (small[-1],)


@st.composite
def fleets(draw, services=(2, 1), sized=True, spares=(0,)):
    """Services that may split, on two GPU types of at most 12 GPUs each."""
    first = draw(questions(roles=["both"]))
    on_sale = []
    for name in "ab":
        offer = draw(offers(name))
        node, terms = offer.gpu.gpus_per_node, {"stock": draw(pick([12, 6, 4, 2]))}
        nic = draw(pick([50, 5, 50, None]))
        if draw(pick([False, False, False, True])):
            terms |= {"owned": 2, "owned_price": offer.price * draw(pick([0.5, 0]))}
        if draw(pick([True, False])):
            terms["instances"] = draw(instances(offer.price, node, has_nic=bool(nic)))
        figures = {"nic_gb_s": nic, "tdp_w": draw(pick([300, 700]))}
        figures |= {"memory_mib": draw(pick([96, 48])) * 1024, "cloud": draw(pick("xxxy"))}
        on_sale.append(
            offer.model_copy(update=terms | {"gpu": offer.gpu.model_copy(update=figures)})
        )
    shared = {
        "max_gpus": draw(pick([16, 16, 7])),
        "budget": draw(pick([None, None, 25])),
        "power_kw": draw(pick([None, None, 3])),
    }
    settings = {"offers": tuple(on_sale), "mix": draw(pick([True, True, False]))}
    settings |= {"overlaps": ("none",), "draft_tokens": (0,), "chunk_tokens": (8192,)}
    fleet = []
    for number in range(draw(pick(services))):
        model = draw(models())
        own = {
            "speed": draw(pick([None, 20, 60])),
            "ttft_ms": draw(pick([None, 4000, 800])),
            "rate": draw(pick([0.5, 2, 5, 12, 30])) * draw(st.floats(1, 2)) if sized else None,
            "users": None,
            "spares": draw(pick(spares)) * sized,
            "link_load": 0.8,
        }
        if sized and not draw(st.integers(0, 3)):
            own |= {"rate": None, "users": draw(st.integers(1, 300))}
        lengths = draw(pick([2000, 200, 8000])), draw(pick([300, 1500]))
        service = first.with_targets(**shared | own).service.model_copy(
            update={"name": f"s{number}", "workload": workload_of(model, "both", *lengths, None)}
        )
        arrangements = draw(pick([("both", "split"), ("split",)]))
        changes = {"service": service, "model": model, "arrangements": arrangements}
        changes["weight_dtypes"] = (model.weights.dtype,)
        fleet.append(first.model_copy(update=settings | changes))
    return fleet


@st.composite
def splits(draw):
    """One service in separate pools, each on one GPU type, with a first token to share."""
    (question,) = draw(fleets(services=[1]))
    question = with_offers(question, lambda offer: {"stock": 12})
    question = question.with_targets(
        ttft_ms=draw(st.floats(100, 2500)), max_gpus=24, budget=None, power_kw=None
    )
    return question.model_copy(update={"arrangements": ("split",), "one_type_a_phase": True})


def with_offers(question, change):
    offers = tuple(offer.model_copy(update=change(offer)) for offer in question.offers)
    return question.model_copy(update={"offers": offers})
