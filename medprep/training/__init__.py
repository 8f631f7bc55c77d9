"""Samples, and the ways to hand them to a trainer: `Dataset` and `export`."""
