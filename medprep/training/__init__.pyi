from .images import Images as Images
