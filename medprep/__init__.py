"""Turn trees of DICOM files into training data.

>>> import medprep
>>> medprep.convert("sample_data/train_images", window="brain", format="png", out="out").failed
0
"""

import lazy_loader

# The names in `__init__.pyi` load on first use, so `--help` and workers import only what they need.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
