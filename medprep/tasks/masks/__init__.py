"""`medprep masks`: a table of run-length encodings to mask files."""

from medprep.tasks.masks.command import masks
from medprep.tasks.masks.verify import verify_masks

__all__ = ["masks", "verify_masks"]
