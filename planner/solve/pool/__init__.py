"""One service in one pool: `screen` drops what cannot win, `model` and `constraints` are the CP-SAT
model, and `search` refines it until its answer is exact."""
