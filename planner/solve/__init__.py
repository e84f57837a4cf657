"""From a question to a proven plan.

`space` lists the layouts, `screen` drops those that cannot win, `pool` and `constraints` are the
CP-SAT model, `search` refines it until its answer is exact, and `check` tests that answer.
"""
