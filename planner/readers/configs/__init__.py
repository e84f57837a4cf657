"""Hugging Face configs into models, by their structure. What cannot be modelled is refused."""

from planner.readers.configs.checkpoint import refuse_gguf
from planner.readers.configs.config import read_config
from planner.readers.configs.drafts import draft_of
from planner.readers.configs.hub import fetch_config, fetch_model, hub_id
from planner.readers.configs.reading import config_in, read_model

__all__ = [
    "config_in",
    "draft_of",
    "fetch_config",
    "fetch_model",
    "hub_id",
    "read_config",
    "read_model",
    "refuse_gguf",
]
