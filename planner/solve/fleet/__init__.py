"""Several pools: `columns` finds each kind of replica at its best batch, `menu` gathers them,
`model` and `purchases` are the CP-SAT model, and `allocate` solves it."""
