"""How long work reports itself."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""Told the steps that are done, and the steps in all."""
