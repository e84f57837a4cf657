"""Simulate a plan's servers request by request, to check its SLOs at a percentile."""
