import json

import pytest

import planner

# The shape of Llama-3.1-8B.
PLAIN = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 14336,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "tie_word_embeddings": False,
}


@pytest.fixture(scope="session")
def plain():
    return dict(PLAIN)


@pytest.fixture
def saved(tmp_path):
    """Writes a plain config with some keys changed, and gives its folder. None removes a key."""

    def write(base=PLAIN, **changes):
        folder = tmp_path / "Mine"
        folder.mkdir(exist_ok=True)
        config = {key: value for key, value in (base | changes).items() if value is not None}
        (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
        return folder

    return write


@pytest.fixture
def read(saved):
    return lambda base=PLAIN, **changes: planner.show(saved(base, **changes))
