"""`medprep rle`: mask files to a table of run-length encodings."""

from medprep.tasks.rle.command import rle

__all__ = ["rle"]
