"""The ways back: from a model's files to runs, DICOM SEG and NIfTI on the source's pixels."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
