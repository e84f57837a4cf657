"""From a plan to commands. What is particular to an engine is in that engine's `launch` module."""
