from .export.codes import EXPORT_NOTES as EXPORT_NOTES
from .export.codes import EXPORT_REASONS as EXPORT_REASONS
from .images import Images as Images
