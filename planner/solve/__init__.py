"""From a question to a proven plan.

`space` lists the layouts and `tree` times their batches. `solver` puts a question to the `pool` or
the `fleet` model, `check` tests the answer apart from both, and `explain` adds the reasons.
"""
