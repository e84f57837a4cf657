"""Small questions, as the page's form holds them."""

import shlex

from hypothesis import strategies as st

from planner.spec.invocation import as_typed

pick = st.sampled_from
_MOST = {"maximize": "rate", "budget": "20"}


@st.composite
def questions(draw):
    """Few models and GPUs, so that one question often finds the layouts of another."""
    optional = {
        "speed": pick(["15", "40", "90", "5000"]),
        "ttft": pick(["400ms", "3s"]),
        "input": pick(["900", "p50=800,p99=5k"]),
        "price": pick(["h100=1.1", "h100=9,l40s=0.7"]),
        "max_gpus": pick(["1", "12"]),
        "cloud": pick(["aws"]),
        "confidence": pick(["0.8"]),
    }
    always = {"model": pick(["qwen3-8b", "gpt-oss-20b"]), "gpu": st.just("h100,l40s")}
    demand = draw(pick([{}, {"rate": "3"}, {"rate": "2M/day"}, {"users": "150"}, _MOST]))
    return draw(st.fixed_dictionaries(always, optional=optional)) | demand


def command_line(command, question):
    options = dict(question)
    return shlex.join([command, options.pop("model"), *as_typed(options.items())])
