"""Applying one model's manifest leaves another model's objects alone."""

from itertools import combinations

import pytest
import yaml

import planner


def names(model):
    text = planner.launch(model, gpu="b200", engine="vllm", rate=1, format="kubernetes").text
    return {document["metadata"]["name"] for document in yaml.safe_load_all(text)}


@pytest.mark.parametrize(
    "models",
    [
        ("llama-3.1-70b", "llama-3.3-70b", "meta-llama/Llama-3.1-70B"),
        ("deepseek-v3", "deepseek-r1", "deepseek-ai/DeepSeek-R1-0528"),
    ],
)
def test_models_of_one_shape_share_no_object(models):
    each = list(map(names, models))
    assert models[0].replace(".", "-") in each[0]
    for one, other in combinations(each, 2):
        assert not one & other
