"""`medprep masks`: from labels in any format to mask files and `masks.csv`."""

from medprep.labels.masks.command import masks

__all__ = ["masks"]
