"""Converted images with their labels and folds, for a training loop or another tool."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
