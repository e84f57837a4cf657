"""Builds the model's columns, without the pools that provably cannot be in an optimum.

Start at `service.py`. For each of a service's phases (`phase.py`), `candidates.py` times layouts,
and `dominance.py` keeps the best batches. `pairing.py` and `mixing.py` then size whole pools.
"""
