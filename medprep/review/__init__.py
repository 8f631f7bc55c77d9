"""Pictures and pages for people to check a data set by: `preview` and `report`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
