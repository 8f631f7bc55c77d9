"""Patches: small images, each centred on a point or a box of a table."""

from medprep.labels.patches.command import patches

__all__ = ["patches"]
