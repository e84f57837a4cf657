"""From a question to its cheapest plan. Start at `solver.py`, which goes through:

1. `space.py`: the layouts that may be chosen.
2. `presolve/`: numpy drops the pools that provably cannot be in an optimum.
3. `model.py`, `constraints.py`, `objectives.py`: CP-SAT chooses among the rest.
4. `check.py`: the plan is evaluated again, by code that shares nothing with the model.
5. `explain/`: the alternatives to the plan, or why there is none.
"""
