"""Requests that arrive at random: the seats that they fill, and the wait before their prompt."""

import numpy as np

from planner.physics.arrays import FloatArray, Number


def seats_filled(rate: float, cycle: Number, headroom: float) -> Number:
    """Little's law, for the rate that leaves `headroom` of the capacity unused."""
    return rate / (1 - headroom) * cycle


def prompt_slot(prefill: Number, cycle: Number, batch: Number, pp: Number) -> FloatArray:
    """The time of a rank that one prompt takes from the next: stages and batches share it."""
    return np.asarray(np.minimum(prefill / pp, cycle / batch))


def waiting_time(rank_rate: Number, slot: Number, prefill: Number) -> FloatArray:
    """The mean wait in an M/D/1 queue (Pollaczek and Khinchine); endless from full use up."""
    use = np.asarray(rank_rate * slot)
    spare = 2 * (1 - use)
    waiting = np.full(use.shape, np.inf)
    np.divide(use * prefill, spare, out=waiting, where=spare > 0)
    return waiting


def rank_rate_within(wait: Number, slot: Number, prefill: Number) -> FloatArray:
    """The inverse of `waiting_time`: the most requests a second that wait no longer."""
    wait = np.maximum(wait, 0)
    return np.asarray(2 * wait / (prefill + 2 * wait) / slot)
