"""The equations, as pure functions over arrays of layouts, in bytes, seconds and FLOPs.

The solver relies on one law of everything here: no time falls as the batch grows.
"""
