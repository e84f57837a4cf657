"""Drops the pools that provably cannot be in an optimum. It only makes the model smaller."""
