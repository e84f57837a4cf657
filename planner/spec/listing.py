"""Catalogue entries with the figures that follow from them."""

from planner.spec.base import Spec
from planner.spec.gpu import Gpu
from planner.spec.model import Model


class ModelFacts(Model):
    """A model with its sizes. Cache figures are 16-bit and unsharded."""

    parameters: int
    active_parameters: int
    weights_gib: float
    kv_bytes_per_token: int
    """What each token of a long context adds."""
    fixed_bytes_per_sequence: int
    """Sliding windows and recurrent state, which do not grow with the context."""


class Catalogue(Spec):
    """Everything that ships with the planner."""

    models: tuple[ModelFacts, ...]
    gpus: tuple[Gpu, ...]
    scenarios: tuple[str, ...]
