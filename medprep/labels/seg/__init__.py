"""`medprep seg`: predictions back onto their source images, as DICOM SEG or NIfTI."""

from medprep.labels.seg.command import seg

__all__ = ["seg"]
