"""`medprep rle`: mask files to a table of run-length encodings."""

from medprep.labels.rle.command import rle

__all__ = ["rle"]
