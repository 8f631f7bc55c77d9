"""Users' tables, the manifest, and the one join between them. pandas loads with the first table."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
