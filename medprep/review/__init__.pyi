from .options import PreviewOptions as PreviewOptions
from .options import ReportOptions as ReportOptions
