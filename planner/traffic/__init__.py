"""Requests one by one: traces, their replay through a plan, and sizing for their tail."""
