"""Frozen types for everything that goes in and comes out, and the catalogue."""
