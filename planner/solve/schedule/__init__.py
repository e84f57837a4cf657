"""A schedule: the model of one plan for each hour, joined by one layout and one set of machines."""
