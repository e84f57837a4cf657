"""A source's pools as `audit` reads them, without the timing and the advice that follow."""

from planner.features.audit.options import Parsed
from planner.features.audit.pooling import pools_of
from planner.features.audit.sources import servers_in
from planner.question.table import parsed


def pools_in(source, **options):
    return pools_of(*servers_in(source, options.get("gpu")), parsed(Parsed, options), None)


def counts_in(folder, text, **options):
    """Each pool as "replicas x GPUs of one", with any role, idle GPUs and other type than H100."""
    (source := folder / "source").write_text(text, encoding="utf-8")

    def shown(pool):
        parts = [f"{pool.replicas}x{pool.layouts.size[0]}", pool.deployment.role, pool.gpu.name]
        parts += [f"+{pool.idle_gpus}"] if pool.idle_gpus else []
        return " ".join(part for part in parts if part not in ("both", "h100"))

    return ", ".join(map(shown, pools_in(source, **{"gpu": "h100", **options})))
