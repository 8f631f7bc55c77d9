"""Masks, boxes and points: from the formats they come in onto converted images, and back."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
