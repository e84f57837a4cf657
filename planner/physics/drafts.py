"""How many tokens a step of speculative decoding yields."""

import numpy as np

from planner.physics.arrays import Number
from planner.physics.coefficients import Coefficients
from planner.spec import catalogue
from planner.spec.model import Model


def expected_yield(draft_tokens: Number, acceptance: Number) -> Number:
    """Tokens that a step yields, if each draft is accepted only after all those before it."""
    most = int(np.max(draft_tokens))
    return 1 + sum((draft_tokens >= k) * acceptance**k for k in range(1, most + 1))


def acceptance_for(draft_tokens: int, step_yield: float) -> float:
    """The inverse of `expected_yield`: the one positive root of its polynomial."""
    roots = np.roots([*[1.0] * draft_tokens, 1 - step_yield])
    return min(float(roots[np.abs(roots.imag) < 1e-9].real.max()), 1.0)


def usual_yield(model: Model, draft_tokens: Number, coefficients: Coefficients) -> Number:
    """The measured yield of the model's draft, or else that of the fitted acceptance rate."""
    if curve := measured_yields(model):
        return np.asarray(np.interp(draft_tokens, range(len(curve) + 1), [1, *curve]))
    return expected_yield(draft_tokens, coefficients["draft_acceptance"])


def measured_yields(model: Model) -> tuple[float, ...]:
    """A checkpoint of a catalogue model has that model's, if it has the same draft."""
    if model.accepted:
        return model.accepted
    known = catalogue.same_shape(model)
    if known and (known.eagle and known.eagle.source) == (model.eagle and model.eagle.source):
        return known.accepted
    return ()
