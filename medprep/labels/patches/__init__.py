"""Patches: small images, each centred on a point or a box of a table."""
