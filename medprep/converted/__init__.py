"""What `convert` left behind, as its readers see it. Open it with `Converted(manifest)`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
