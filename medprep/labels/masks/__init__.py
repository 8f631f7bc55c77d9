"""`medprep masks`: a table of run-length encodings to mask files."""

from medprep.labels.masks.command import masks
from medprep.labels.masks.verify import verify_masks

__all__ = ["masks", "verify_masks"]
