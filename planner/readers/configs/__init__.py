"""Hugging Face configs into models, by their structure. What cannot be modelled is refused."""

from planner.readers.configs.hub import fetch_model, hub_id
from planner.readers.configs.reading import read_model

__all__ = ["fetch_model", "hub_id", "read_model"]
